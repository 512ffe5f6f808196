"""The KAFKA and NONE formats: one primitive as Kafka's own serializers write it, or nothing."""

from collections.abc import Iterator, Sequence
from itertools import starmap
from struct import Struct
from struct import error as StructError
from typing import Any

from tailrace.formats.codec import Codec, Failures, Misfit, Side
from tailrace.formats.values import misfit
from tailrace.schema import BIGINT, BYTES, DOUBLE, INTEGER, STRING, Row, SqlType

_NUMBERS: dict[SqlType, Struct] = {
    INTEGER: Struct(">i"),
    BIGINT: Struct(">q"),
    DOUBLE: Struct(">d"),
}
KAFKA_TYPES = (*_NUMBERS, STRING, BYTES)


class KafkaCodec(Codec):
    def __init__(self, side: Side, columns: Sequence[int] | None = None) -> None:
        super().__init__(side, columns)
        (self._field,) = side.fields
        self._number = _NUMBERS.get(self._field.type)
        self._is_text = self._field.type == STRING

    def _read(self, data: bytes) -> Row:
        if not self._number:
            return (data.decode() if self._is_text else data,)
        if len(data) != self._number.size:
            reason = f"{self._field.type} takes {self._number.size} bytes, not {len(data)}"
            raise Misfit(reason).inside(self._field.name)
        return self._number.unpack(data)

    def _write(self, row: Row) -> bytes | None:
        (value,) = row
        if value is None or not self._number:
            written: bytes | None = value.encode() if isinstance(value, str) else value
            return written
        try:
            return self._number.pack(value)
        except StructError:
            raise misfit(value, self._field.type).inside(self._field.name) from None

    def _read_many(self, messages: Iterator[Any]) -> Iterator[Row]:
        if self._number:
            return self._narrowed(map(self._number.unpack, messages))
        return self._narrowed(zip(map(bytes.decode if self._is_text else bytes, messages)))

    def _write_many(self, rows: Iterator[Any]) -> Iterator[bytes]:
        if self._number:
            return starmap(self._number.pack, rows)
        return starmap(str.encode if self._is_text else bytes, rows)


class EmptyCodec(Codec):
    """For a side with no columns. What a message holds is ignored."""

    def _read(self, data: bytes) -> Row:
        return ()

    def _write(self, row: Row) -> None:
        return None

    def decode_batch(self, messages: Sequence[bytes | None]) -> tuple[list[Row | None], Failures]:
        return [None if data is None else () for data in messages], {}

    def encode_batch(self, rows: Sequence[Row | None]) -> tuple[list[bytes | None], Failures]:
        return [None] * len(rows), {}
