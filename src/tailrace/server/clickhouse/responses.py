"""Writes results and errors with ClickHouse's headers, status codes and wording."""

import json
import logging
import secrets
import time
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

from tailrace.errors import NotFound, TailraceError
from tailrace.server.clickhouse.compression import compressor
from tailrace.server.clickhouse.exchange import Exchange
from tailrace.server.http.errors import client_error, status_of
from tailrace.warehouse.execute.results import Result
from tailrace.warehouse.failures import code_of

TEXT = "text/plain; charset=UTF-8"
HELD_BYTES = 1 << 20
"""Of a result, before the status is sent. An error until then gets its proper status."""
SPOOLED_BYTES = 1 << 30
"""The same with `wait_end_of_query`, on disk."""

_MEDIA_TYPES = (
    (
        ("jsoneachrow", "jsonl", "ndjson", "jsonstringseachrow"),
        "application/x-ndjson; charset=UTF-8",
    ),
    (("json",), "application/json; charset=UTF-8"),
    (("csv",), "text/csv; charset=UTF-8"),
    (("tsv", "tabseparated"), "text/tab-separated-values; charset=UTF-8"),
    (("pretty", "vertical", "markdown", "values", "sqlinsert", "tskv", "null", "xml"), TEXT),
)
_STATUS_OF_CODE = {48: 501, 159: 408, 229: 413, 241: 500, 394: 500}


class CutShort(Exception):
    """Raised to the HTTP server, which breaks the stream: half a result must not look whole."""


# The client has been told the cause, so it is no fault of the node's for Granian to log.
logging.getLogger("_granian.utils").addFilter(
    lambda record: not record.getMessage().rstrip().rpartition("\n")[2].startswith("CutShort: ")
)


def error_text(error: TailraceError) -> bytes:
    code, name = code_of(error)
    return f"Code: {code}. DB::Exception: {error}. ({name})\n".encode(errors="replace")


def error_response(error: Exception) -> tuple[int, dict[str, str], bytes]:
    cause = client_error(error)
    code, _ = code_of(cause)
    headers = {"Content-Type": TEXT, "X-ClickHouse-Exception-Code": str(code)}
    status = 404 if isinstance(cause, NotFound) else _STATUS_OF_CODE.get(code)
    return status or status_of(cause), headers, error_text(cause)


class Response:
    def __init__(self, exchange: Exchange, timezone: str) -> None:
        self._exchange = exchange
        self._began = time.monotonic_ns()
        self._tag = secrets.token_hex(8)
        self._compressor = compressor(None)
        self._ending = b""
        self._whole: dict[str, str] | None = None
        """The headers of a small response, all of which is in `_ending`."""
        self.headers = {
            "X-ClickHouse-Timezone": timezone,
            "X-ClickHouse-Server-Display-Name": "tailrace",
            # Results are users' text, which a browser must never take for a page.
            "X-Content-Type-Options": "nosniff",
        }

    def send(self, result: Result, held_bytes: int, encoding: str | None, in_blocks: bool) -> None:
        """Sends all but the end, which `finish` sends once the session is free again."""
        with SpooledTemporaryFile(2 * HELD_BYTES) as held:
            while held.tell() < held_bytes and (chunk := result.fetch()):
                held.write(chunk)
            headers = self.headers | self._describe(result, held.tell())
            if held.tell():
                headers |= {"Content-Encoding": encoding} if encoding else {}
                self._compressor = compressor(encoding, in_blocks=in_blocks)
            is_small = held.tell() < HELD_BYTES
            held.seek(0)
            if is_small:
                self._ending = self._compressor.compress(held.read()) + self._compressor.flush()
                self._compressor = compressor(None)
                self._whole = headers | {"Content-Length": str(len(self._ending))}
                return
            self._exchange.start(200, headers)
            self._write(iter(lambda: held.read(HELD_BYTES), b""))
        self._write(iter(result))

    def finish(self) -> None:
        if self._whole:
            self._exchange.start(200, self._whole)
        self._exchange.write(self._ending + self._compressor.flush(), last=True)

    def fail(self, error: Exception) -> None:
        status, headers, text = error_response(error)
        if not self._exchange.started:
            self._exchange.start(
                status, self.headers | headers | {"Content-Length": str(len(text))}
            )
            self._exchange.write(text, last=True)
            return
        # The status has gone, so the error follows the rows in the frame that clients look for.
        text, tag = text[-15_000:], self._tag.encode()
        frame = b"\r\n__exception__\r\n%s\r\n%s%d %s\r\n__exception__\r\n" % (
            tag,
            text,
            len(text),
            tag,
        )
        self._exchange.write(self._compressor.compress(frame) + self._compressor.flush())
        raise CutShort(f"query {self.headers['X-ClickHouse-Query-Id']} failed after its first rows")

    def _write(self, chunks: Iterator[bytes]) -> None:
        for chunk in chunks:
            self._exchange.write(self._compressor.compress(chunk))

    def _describe(self, result: Result, size: int) -> dict[str, str]:
        summary = result.summary._asdict() | {
            "total_rows_to_read": result.summary.read_rows,
            "result_rows": result.summary.written_rows,
            "result_bytes": size,
            "elapsed_ns": time.monotonic_ns() - self._began,
        }
        quoted = {name: str(value) for name, value in summary.items()}
        headers = {
            "X-ClickHouse-Summary": json.dumps(quoted, separators=(",", ":")),
            "X-ClickHouse-Exception-Tag": self._tag,
            "Content-Type": _media_type(result.format) if result.format else TEXT,
        }
        return headers | ({"X-ClickHouse-Format": result.format} if result.format else {})


def _media_type(format: str) -> str:
    known = (type for starts, type in _MEDIA_TYPES if format.lower().startswith(starts))
    return next(known, "application/octet-stream")
