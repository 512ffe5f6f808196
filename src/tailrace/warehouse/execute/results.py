"""What a statement gives back: bytes in one of ClickHouse's formats, as they are produced."""

import json
import os
import select
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from decimal import Decimal
from typing import Any, Self

from tailrace.warehouse.execute.running import Run
from tailrace.warehouse.names import literal, quote
from tailrace.warehouse.store import Summary

ROWS = "JSONCompactEachRowWithNamesAndTypes"
"""The format that `Rows` reads."""
ROWS_SETTINGS = {"output_format_json_quote_denormals": 1}
"""Infinities and NaN arrive as text, where they would be NULL."""

_CHUNK_BYTES = 1 << 18


class Result:
    """A result that is already whole."""

    def __init__(
        self, format: str | None = None, data: bytes = b"", summary: Summary | None = None
    ) -> None:
        self.format = format
        """None if the statement has no result set."""
        self.summary = summary or Summary()
        """Final only once the result has been read to its end."""
        self._data = data

    def fetch(self) -> bytes:
        """The next bytes, and none at the end. Raises if the query fails on the way."""
        data, self._data = self._data, b""
        return data

    def read(self) -> bytes:
        return b"".join(self)

    def close(self) -> None:
        """Cancels the query if it is still running. Any thread may call it."""

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.fetch, b"")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class PipedResult(Result):
    """A SELECT that writes into a pipe.

    chDB's own streaming makes each chunk a whole document. INTO OUTFILE gives one document in
    any format, and the pipe makes the query wait for a slow reader.
    """

    def __init__(self, run: Run, sql: str, format: str) -> None:
        """Takes over the run. Returns at the first bytes, so that most errors are raised here."""
        super().__init__(format)
        self._run = run
        self._error: Exception | None = None
        self._reading = threading.Lock()
        self.until_the_end = ExitStack()
        """Left, with the error if there was one, when the result has ended or is closed."""
        source, sink = os.pipe()
        self._pipe = open(source, "rb", buffering=0)  # noqa: SIM115
        run.outlast_statement(self.close)
        sql += f" INTO OUTFILE {literal(f'/dev/fd/{sink}')} APPEND FORMAT {quote(format)}"
        cleanup = run.cleanup.pop_all()
        # The end of the pipe tells the reader that the session is free again, so it comes last.
        run.cleanup.callback(os.close, sink)
        run.cleanup.push(cleanup)
        threading.Thread(target=self._produce, args=(sql,), name="query", daemon=True).start()
        self._data = self.fetch()

    def _produce(self, sql: str) -> None:
        with self._run.cleanup:
            try:
                self._run.check()
                self.summary = self._run.connection.execute(sql)
            except Exception as error:
                self._error = error

    def fetch(self) -> bytes:
        if data := super().fetch():
            return data
        with self._reading:
            if not self._pipe.closed and (data := self._pipe.read(_CHUNK_BYTES)):
                return data
            self._pipe.close()
        with self.until_the_end:
            self._run.check()
            if self._error:
                raise self._error
        return b""

    def close(self) -> None:
        with self.until_the_end:
            if not self._pipe.closed:
                self._cancel()

    def _cancel(self) -> None:
        self._run.cancelled = True
        while not self._run.ended.is_set():
            self._run.kill()
            if self._reading.acquire(timeout=0.05):
                try:
                    self._discard()
                finally:
                    self._reading.release()
        with self._reading:
            self._pipe.close()

    def _discard(self) -> None:
        """A query that waits to write cannot notice that it was killed."""
        if self._pipe.closed:
            return
        poll = select.poll()
        poll.register(self._pipe, select.POLLIN)
        for _ in range(256):
            if not poll.poll(20) or not self._pipe.read(_CHUNK_BYTES):
                return


class Rows:
    """A result in the format `ROWS`, as Python values."""

    def __init__(self, result: Result) -> None:
        self._result = result
        self._partial: list[bytes] = []
        lines: list[bytes] = []
        while len(lines) < 2 and (more := self._lines()):
            lines += more
        self.names: list[str] = json.loads(lines[0].decode(errors="replace")) if lines else []
        self.types: list[str] = json.loads(lines[1].decode(errors="replace")) if lines else []
        self._first = lines[2:]
        self._exact = any("Decimal" in type for type in self.types)

    def fetch(self) -> list[list[Any]] | None:
        """The next rows, or None at the end. Bytes that are not UTF-8 read as U+FFFD."""
        lines, self._first = self._first or self._lines(), []
        if not lines:
            return None
        text = (b"[" + b",".join(lines) + b"]").decode(errors="replace")
        rows: list[list[Any]] = json.loads(text, parse_float=Decimal if self._exact else None)
        if self._exact:
            floats = [at for at, type in enumerate(self.types) if "Decimal" not in type]
            for row in rows:
                for at in floats:
                    row[at] = _with_floats(row[at])
        return rows

    def close(self) -> None:
        self._result.close()

    def __iter__(self) -> Iterator[list[Any]]:
        while batch := self.fetch():
            yield from batch

    def _lines(self) -> list[bytes]:
        for chunk in self._result:
            whole, newline, rest = chunk.rpartition(b"\n")
            if newline:
                lines = b"".join([*self._partial, whole]).split(b"\n")
                self._partial = [rest]
                return lines
            self._partial.append(rest)
        return []


def _with_floats(value: Any) -> Any:
    match value:
        case Decimal():
            return float(value)
        case list():
            return [_with_floats(item) for item in value]
        case dict():
            return {key: _with_floats(item) for key, item in value.items()}
    return value
