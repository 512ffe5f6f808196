"""The HTTP client of a node."""
