"""What every API shares: reading requests, streaming rows, and writing values and errors."""
