"""Built-in functions, one family a file."""
