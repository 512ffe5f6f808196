"""Settings of ClickHouse SQL: its limits, and what the SQL guard lets through."""

from dataclasses import dataclass

from tailrace.config.setting import setting


@dataclass(frozen=True)
class WarehouseSettings:
    max_execution_time: int = setting(
        "clickhouse.max_execution_time", 600, "Seconds that a query may run.", minimum=1
    )
    max_memory_usage: int = setting(
        "clickhouse.max_memory_usage", 4 << 30, "Bytes of memory that a query may use.", minimum=1
    )
    max_query_size: int = setting(
        "clickhouse.max_query_size",
        1 << 20,
        "Characters in a statement, not counting an INSERT's data.",
        minimum=1,
    )
    max_concurrent_queries: int = setting(
        "clickhouse.max_concurrent_queries", 100, "Statements that may run at once.", minimum=1
    )
    max_sessions: int = setting(
        "clickhouse.max_sessions", 1000, "Open sessions of the HTTP API.", minimum=0
    )
    allowed_folders: tuple[str, ...] = setting(
        "clickhouse.allow.folders",
        (),
        "Folders whose files SQL may read and write. A relative path in SQL is in the first.",
    )
    allowed_hosts: tuple[str, ...] = setting(
        "clickhouse.allow.hosts", (), "Each `host` or `host:port` that SQL may reach over HTTP."
    )
