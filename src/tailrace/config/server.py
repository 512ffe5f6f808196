"""Settings of the HTTP ports."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tailrace.config.setting import family, setting


@dataclass(frozen=True)
class ServerSettings:
    host: str = setting("host", "127.0.0.1", "The address to listen on.")
    ksql_port: int = setting(
        "ksql.port", 8088, "ksqlDB's API and the console. 0 takes a free port.", minimum=0
    )
    clickhouse_port: int = setting(
        "clickhouse.port", 8123, "ClickHouse's HTTP API. 0 takes a free port.", minimum=0
    )
    users: dict[str, str] = family(
        "users",
        "For each user, `<name>.password` (from `tailrace hash-password`), `<name>.role`"
        " (`admin`, `writer` or `read-only`), and the lists `<name>.read` and `<name>.write`.",
        secret=True,
    )
    allow_anonymous: bool = setting(
        "allow.anonymous", False, "Listen beyond loopback although there are no users."
    )
    allowed_hosts: tuple[str, ...] = setting(
        "allow.hosts", (), "More host names under which clients may reach this node."
    )
    allowed_origins: tuple[str, ...] = setting(
        "allow.origins", (), "Web origins, such as `https://app.example`, that may call this node."
    )
    tls_certificate: Path | None = setting(
        "tls.certificate", None, "A PEM certificate chain. Setting it turns on TLS on both ports."
    )
    tls_key: Path | None = setting("tls.key", None, "Its PEM private key, not encrypted.")
    idle_timeout_seconds: int = setting(
        "ksql.idle.connection.timeout.seconds",
        86400,
        "Ends a stream or a connection that has carried no bytes for this long.",
        minimum=1,
    )
    max_request_bytes: int = setting(
        "http.max_request_bytes",
        16 << 20,
        "Largest request body on the ksqlDB port, and largest row of `/inserts-stream`.",
        minimum=1024,
    )
    max_upload_bytes: int = setting(
        "http.max_upload_bytes",
        16 << 30,
        "Largest request body on the ClickHouse port, where inserts are streamed.",
        minimum=1024,
    )
    max_connections: int = setting(
        "http.max_connections", 8192, "Open connections on each port. More wait.", minimum=1
    )
    log_level: Literal["debug", "info", "warning", "error"] = setting(
        "log.level", "info", "The least severe messages that the node logs."
    )
