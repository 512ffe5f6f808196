"""One module for each kind of join."""
