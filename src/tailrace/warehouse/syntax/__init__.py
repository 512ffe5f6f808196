"""ClickHouse SQL as text and as trees."""
