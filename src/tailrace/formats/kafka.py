"""The KAFKA and NONE formats, and Kafka Streams' framing of a windowed key.

KAFKA is one primitive as Kafka's own serializers write it. A windowed key, in any format, is the
key's bytes followed by the window's bounds.
"""

from collections.abc import Iterator, Sequence
from itertools import starmap
from struct import Struct
from struct import error as StructError
from typing import Any

from tailrace.errors import BadRecord
from tailrace.formats.codec import Codec, Failures, Misfit, Side
from tailrace.formats.values import misfit
from tailrace.schema import BIGINT, BYTES, DOUBLE, INTEGER, STRING, KeyWindow, Row, SqlType

_NUMBERS: dict[SqlType, Struct] = {
    INTEGER: Struct(">i"),
    BIGINT: Struct(">q"),
    DOUBLE: Struct(">d"),
}
KAFKA_TYPES = (*_NUMBERS, STRING, BYTES)

_START = Struct(">q")
_END_AND_START = Struct(">qq")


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


def join_window(key: bytes | None, start: int, end: int, session: bool) -> bytes:
    """Only a session stores its end; other windows have a size that readers know."""
    return (key or b"") + (_END_AND_START.pack(end, start) if session else _START.pack(start))


def join_windows(
    keys: Sequence[bytes | None], rows: Sequence[Row | None], session: bool
) -> list[bytes | None]:
    """The same for many. Each row ends with its window's start, and a session's then its end."""
    pairs = zip(keys, rows, strict=True)
    if session:
        return [join_window(key, row[-2], row[-1], True) if row else None for key, row in pairs]
    pack = _START.pack
    return [(key or b"") + pack(row[-1]) if row else None for key, row in pairs]


def split_window(data: bytes, window: KeyWindow) -> tuple[bytes, int, int]:
    """The key's own bytes, the window's start and its end."""
    bounds = _END_AND_START if window.kind == "SESSION" else _START
    cut = len(data) - bounds.size
    if cut < 0:
        raise BadRecord(f"a key of {len(data)} bytes is too short to hold a {window.kind} window")
    if window.kind == "SESSION":
        end, start = bounds.unpack_from(data, cut)
    else:
        (start,) = bounds.unpack_from(data, cut)
        end = window.end_of(start)
    return data[:cut], start, end
