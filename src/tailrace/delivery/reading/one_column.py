"""Reads the formats that fill one String column: RawBLOB, LineAsString and JSONAsString."""

from collections.abc import Iterable, Sequence

import msgspec

from tailrace.delivery.reading.json_rows import UNCLEAN, documents, elements
from tailrace.delivery.reading.reader import Payload, ValueReader, falsy, raising, text_of
from tailrace.errors import BadRecord
from tailrace.schema import BYTES
from tailrace.warehouse.values import ROWS_FORMAT, encode_columns


class BlobReader(ValueReader):
    """Each message is one row. A payload is that row, or a list of several."""

    format = ROWS_FORMAT
    blank = b""

    def __init__(self, column: str, delimiter: str) -> None:
        self._column = column
        self._delimiter = delimiter

    def pack(self, payloads: Sequence[Payload]) -> bytes:
        if list in set(map(type, payloads)):
            payloads = [
                row for each in payloads for row in (each if type(each) is list else [each])
            ]
        return encode_columns([self._column], [BYTES], [payloads])

    def _join(self, rows: Sequence[bytes]) -> Payload:
        return rows[0] if len(rows) == 1 else rows

    def _suspects(self, values: list[bytes | None]) -> Iterable[int]:
        return falsy(values)

    def _rewrite(self, value: bytes) -> list[bytes]:
        return [value]


class LineReader(BlobReader):
    def _suspects(self, values: list[bytes | None]) -> Iterable[int]:
        return range(len(values))

    def _rewrite(self, value: bytes) -> list[bytes]:
        value = value.removeprefix(b"\xef\xbb\xbf").removesuffix(self._delimiter.encode())
        return [line.removesuffix(b"\r") for line in value.removesuffix(b"\n").split(b"\n")]


class _AnyObject(msgspec.Struct, gc=False):
    pass


class JsonTextReader(BlobReader):
    """Each JSON object is a row, as it was written."""

    _check = msgspec.json.Decoder(_AnyObject).decode

    def _trim(self, values: list[bytes | None]) -> Iterable[bytes | None]:
        return [value and value.strip(b" \t\r\n") for value in values]

    def _suspects(self, values: list[bytes | None]) -> Iterable[int]:
        return {*raising(self._check, values, UNCLEAN), *raising(bytes.decode, values, UNCLEAN)}

    def _rewrite(self, value: bytes) -> list[bytes]:
        rows = []
        for text, document in documents(text_of(value), self._delimiter):
            rows += elements(text) if isinstance(document, list) else [text]
        if not all(row.startswith("{") for row in rows):
            raise BadRecord("a row must be a JSON object")
        return [row.encode() for row in rows]
