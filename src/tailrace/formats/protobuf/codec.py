"""The PROTOBUF_NOSR format: unframed messages whose field numbers are the columns' positions."""

from collections.abc import Iterator, Sequence
from typing import Any

from tailrace.formats.codec import Codec, Side
from tailrace.formats.protobuf.reader import to_row, unframed, with_native
from tailrace.formats.protobuf.schema import describe, load
from tailrace.formats.protobuf.writer import message_writer
from tailrace.formats.schema_rules import Reader
from tailrace.schema import Row


class UnframedProtobufCodec(Codec):
    def __init__(self, side: Side, columns: Sequence[int] | None = None) -> None:
        super().__init__(side, columns)
        file = load([("", describe(side))])
        _, message = file.find(None)
        whole = to_row(file, message, side.fields, range(len(side.fields)))
        self._reader: Reader = unframed(message, whole)
        narrow = unframed(message, to_row(file, message, side.fields, self.columns))
        self._quick_reader = with_native(narrow, file, side.fields, self.columns, b"")
        self._writer = message_writer(file, message, side.fields)

    def _read(self, data: bytes) -> Row:
        return self._reader(data)

    def _write(self, row: Row) -> bytes:
        return self._writer(row)

    def _read_many(self, messages: Iterator[Any]) -> Iterator[Row]:
        return map(self._quick_reader, messages)

    def _write_many(self, rows: Iterator[Any]) -> Iterator[bytes]:
        return map(self._writer, rows)
