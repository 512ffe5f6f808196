"""The ways in which ksqlDB lays a query's header, rows and end out in a response."""

from collections.abc import Sequence
from typing import NamedTuple

from tailrace.query.cursor import Cursor, Tombstone
from tailrace.schema import Column, Row
from tailrace.server.http.asgi import JSON, encode
from tailrace.server.http.values import RowsFormatter, row_formatter

DELIMITED = b"application/vnd.ksqlapi.delimited.v1"
KSQL_V1 = b"application/vnd.ksql.v1+json"

_ROW = b'{"row":{"columns":%b}}'
_DELETED_ROW = b'{"row":{"columns":%b,"tombstone":true}}'


class _Shape(NamedTuple):
    columns: tuple[Column, ...]
    listed: bytes
    schema: bytes
    formatter: RowsFormatter


_MAX_SHAPES = 256
_shapes: dict[int, _Shape] = {}
"""By the identity of the columns, which repeated lookups share. Hashing them costs more."""


def _describe(columns: tuple[Column, ...]) -> _Shape:
    if len(_shapes) >= _MAX_SHAPES:
        _shapes.clear()
    names, types = [each.name for each in columns], [str(each.type) for each in columns]
    listed = b'"columnNames":%b,"columnTypes":%b' % (encode(names), encode(types))
    schema = encode(", ".join(map(str, columns)))
    shape = _shapes[id(columns)] = _Shape(columns, listed, schema, row_formatter(columns))
    return shape


class Delimited:
    """`/query-stream`: a header object, then an array for each row, a line each."""

    media_type = DELIMITED

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        shape = _shapes.get(id(cursor.columns)) or _describe(cursor.columns)
        _, self._listed, self._schema, self._formatter = shape

    def head(self) -> bytes:
        return self._header() + b"\n"

    def rows(self, rows: Sequence[Row]) -> list[bytes]:
        return [encode(row) + b"\n" for row in self._live(rows)]

    def tail(self) -> bytes:
        return b""

    def failure(self, error: object) -> bytes:
        return encode(error) + b"\n"

    def _header(self) -> bytes:
        return b'{"queryId":%b,%b}' % (encode(self._cursor.query_id), self._listed)

    def _live(self, rows: Sequence[Row]) -> Sequence[object]:
        # This shape has no way to mark a deletion, so ksqlDB leaves it out.
        if self._cursor.endless:
            rows = [row for row in rows if type(row) is not Tombstone]
        return self._formatter(rows)


class Array(Delimited):
    """The same items in one JSON array."""

    media_type = JSON

    def head(self) -> bytes:
        return b"[" + self._header()

    def rows(self, rows: Sequence[Row]) -> list[bytes]:
        return [b"," + encode(row) for row in self._live(rows)]

    def tail(self) -> bytes:
        return b"]"

    def failure(self, error: object) -> bytes:
        return b"," + encode(error) + b"]"


class Streamed(Delimited):
    """`/query`: a JSON array of objects, a line each.

    Clients read it by lines, so a push query's comma and line break go out with the row before.
    """

    media_type = JSON

    def __init__(self, cursor: Cursor) -> None:
        super().__init__(cursor)
        self._before, self._after = (b"", b",\n") if cursor.endless else (b",\n", b"")

    def head(self) -> bytes:
        query_id = encode(self._cursor.query_id)
        return b'[{"header":{"queryId":%b,"schema":%b}}%b' % (query_id, self._schema, self._after)

    def rows(self, rows: Sequence[Row]) -> list[bytes]:
        return [self._before + row + self._after for row in streamed_rows(rows, self._formatter)]

    def tail(self) -> bytes:
        if message := self._cursor.final_message or (self._cursor.endless and "Query Completed"):
            warning = {"warning": text} if (text := self._cursor.warning) else {}
            return self._before + encode({"finalMessage": message, **warning}) + b"]"
        return b"]"

    def failure(self, error: object) -> bytes:
        return self._before + encode({"errorMessage": error}) + b"]"


class Printed(Delimited):
    """PRINT: lines of plain text."""

    media_type = b"text/plain; charset=utf-8"

    def head(self) -> bytes:
        return b""

    def rows(self, rows: Sequence[Row]) -> list[bytes]:
        return [f"{row[0]}\n".encode() for row in rows]


def streamed_rows(rows: Sequence[Row], formatter: RowsFormatter) -> list[bytes]:
    return [
        (_DELETED_ROW if type(row) is Tombstone else _ROW) % encode(values)
        for row, values in zip(rows, formatter(rows), strict=True)
    ]
