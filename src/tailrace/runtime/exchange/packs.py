"""The records of internal topics. Each packs many rows, from one task for one partition."""

from collections.abc import Iterator
from secrets import token_bytes
from struct import Struct
from typing import Any, NamedTuple

from tailrace.errors import UnknownVersion
from tailrace.runtime.queries import PIECE_BYTES, WHOLE_BYTES
from tailrace.runtime.state import Store
from tailrace.runtime.values import decoder_of, encode

PACK_VERSION = 2
MAX_ROWS = 1024
MAX_BYTES = 512 * 1024

_LABEL = Struct(">BHIqqqq?")
# The format's version with its top bit set, the pack's name, the piece's number and their count.
_PIECE = Struct(">B16sII")
_PIECE_MARK = 0x80 | PACK_VERSION
_NO_ROWS = encode(((), ()))
# A tuple is one allocation, and a list is two.
_decode = decoder_of(tuple[list[tuple[Any, ...]], list[int]])


class Label(NamedTuple):
    """Who sent a pack and, for a stage that merges by time, how far the sender has come."""

    channel: int
    sender: int
    clock: int = -1
    """No later row from this sender sorts before this time."""
    watermark: int = -1
    """The sender's, after these rows."""
    ceiling: int = -1
    """While these rows are taken, the watermark follows their clocks up to here."""
    position: int = -1
    """Every source record before this offset has been sent, or -1 if that is not known.

    A sender that merges several partitions gives the sum of their offsets.
    """
    idle: bool = False
    """The sender had nothing more to read."""


def pack(label: Label, rows: list[Any], clocks: list[int]) -> Iterator[bytes]:
    """One record, or as many as the size needs. `clocks` is empty or has a time for each row."""
    body = encode((rows, clocks)) if len(rows) <= MAX_ROWS else None
    if body is not None and (len(body) <= MAX_BYTES or len(rows) == 1):
        yield _LABEL.pack(PACK_VERSION, *label) + body
        return
    half = len(rows) // 2
    clock = clocks[half - 1] if clocks else -1
    early = Label(label.channel, label.sender, clock, min(clock, label.ceiling), label.ceiling)
    yield from pack(early, rows[:half], clocks[:half])
    yield from pack(label, rows[half:], clocks[half:])


def read_label(data: bytes) -> Label:
    if data[0] != PACK_VERSION:
        raise UnknownVersion("a record of an internal topic", data[0], PACK_VERSION)
    return Label(*_LABEL.unpack_from(data)[1:])


def without_position(data: bytes) -> bytes:
    """A record for a query whose sources have been copied, and so have other offsets."""
    start = _PIECE.size if data[0] == _PIECE_MARK else 0
    if start and _PIECE.unpack_from(data)[2]:
        return data
    label = read_label(data[start : start + _LABEL.size])._replace(position=-1)
    return data[:start] + _LABEL.pack(PACK_VERSION, *label) + data[start + _LABEL.size :]


def has_rows(data: bytes) -> bool:
    return len(data) > _LABEL.size + len(_NO_ROWS)


def read_rows(data: bytes) -> tuple[list[Any], list[int]]:
    rows, clocks = _decode(memoryview(data)[_LABEL.size :])
    return rows, clocks


def as_records(data: bytes) -> list[bytes]:
    """The pack, in pieces if it has a row that is too large for one record."""
    if len(data) <= WHOLE_BYTES:
        return [data]
    name, starts = token_bytes(16), range(0, len(data), PIECE_BYTES)
    return [
        _PIECE.pack(_PIECE_MARK, name, number, len(starts)) + data[start : start + PIECE_BYTES]
        for number, start in enumerate(starts)
    ]


def from_records(records: list[bytes], store: Store) -> Iterator[bytes]:
    """The whole packs. Pieces wait in `store`, since a commit may come between them."""
    for data in records:
        if data[0] != _PIECE_MARK:
            yield data
            continue
        _, name, number, count = _PIECE.unpack_from(data)
        keys = [b"pack" + name + each.to_bytes(4) for each in range(count)]
        store.put(keys[number], data[_PIECE.size :])
        if number == count - 1:
            whole = b"".join(map(store.get, keys))
            for key in keys:
                store.delete(key)
            yield whole
