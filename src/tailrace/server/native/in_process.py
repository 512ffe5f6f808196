"""Serves a connection from an engine in the same process, with no ports."""

import atexit
from collections.abc import Generator, Mapping
from contextlib import closing
from pathlib import Path
from threading import Event

from tailrace.client.connection import Connection
from tailrace.client.protocol import ProduceRequest, SqlRequest
from tailrace.config.loading import load
from tailrace.engine.core import Engine
from tailrace.engine.results import Result
from tailrace.engine.session import Session
from tailrace.server.native.producing import produce
from tailrace.server.native.script import Script, rows_line, start_line
from tailrace.server.users import ANONYMOUS


def open_directory(directory: str | Path, settings: Mapping[str, object] | None) -> Connection:
    return Connection(InProcess(Engine.open(load({**(settings or {}), "data.dir": directory}))))


class InProcess:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # Its threads must have left chDB and RocksDB before Python ends them.
        atexit.register(self.close)

    def run(self, request: SqlRequest) -> Generator[bytes, None, None]:
        with closing(Script(self._engine, request, ANONYMOUS)) as script:
            while result := script.advance():
                yield start_line(result)
                yield from _rows(result)
                yield script.end_line(result)

    def produce(self, request: ProduceRequest) -> None:
        produce(self._engine, request, Session(user=ANONYMOUS.name))

    def close_query(self, query_id: str) -> None:
        self._engine.close_query(query_id, Session(user=ANONYMOUS.name))

    def close(self) -> None:
        atexit.unregister(self.close)
        self._engine.close()


def _rows(result: Result) -> Generator[bytes, None, None]:
    if result.cursor is None:
        return
    ready = Event()
    result.cursor.watch(ready.set)
    while (rows := result.cursor.fetch()) is not None:
        if rows:
            yield rows_line(result, rows)
        else:
            ready.wait()
            ready.clear()
