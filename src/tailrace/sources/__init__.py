"""Records to rows, for every reader: keys, times, and the reasons for rejecting a record."""
