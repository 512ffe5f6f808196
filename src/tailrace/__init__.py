"""Tailrace: a streaming SQL database for Kafka.

Every worker process imports this package, so nothing is loaded here until it is used.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tailrace.client.connection import Connection

__version__ = "0.1.0"


def connect(
    url: str = "http://127.0.0.1:8088",
    *,
    user: str | None = None,
    password: str | None = None,
    ca_file: str | Path | None = None,
) -> "Connection":
    """Connects to a node's ksqlDB port. `ca_file` replaces the system's trusted certificates."""
    from tailrace.client.connection import Connection
    from tailrace.client.http import HttpTransport

    return Connection(HttpTransport(url, user, password, ca_file))


def open(directory: str | Path, settings: Mapping[str, object] | None = None) -> "Connection":
    """Runs a node in this process, with no ports, until the connection is closed."""
    from tailrace.server.native.in_process import open_directory

    return open_directory(directory, settings)
