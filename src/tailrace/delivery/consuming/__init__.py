"""The threads of a running feed, which poll messages into blocks and stage them as parts."""
