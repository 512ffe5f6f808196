"""Which nodes exist, which are alive, and which of them leads."""
