"""The command log, and the ClickHouse statements that travel in it."""
