"""Columnar tables and ClickHouse SQL, on chDB."""
