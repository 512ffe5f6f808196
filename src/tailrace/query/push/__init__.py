"""Push queries, which send each change until they are stopped."""
