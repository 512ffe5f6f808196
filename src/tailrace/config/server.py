"""Settings of the HTTP ports."""

from dataclasses import dataclass

from tailrace.config.setting import setting


@dataclass(frozen=True)
class ServerSettings:
    host: str = setting("host", "127.0.0.1", "The address to listen on.")
    ksql_port: int = setting("ksql.port", 8088, "ksqlDB's API and the console.", minimum=0)
    clickhouse_port: int = setting("clickhouse.port", 8123, "ClickHouse's HTTP API.", minimum=0)
