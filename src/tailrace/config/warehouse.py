"""Settings of ClickHouse SQL."""

from dataclasses import dataclass

from tailrace.config.setting import setting


@dataclass(frozen=True)
class WarehouseSettings:
    max_execution_time: int = setting(
        "clickhouse.max_execution_time", 600, "Seconds that a query may run.", minimum=1
    )
