"""ClickHouse's HTTP API, as its own clients expect it."""
