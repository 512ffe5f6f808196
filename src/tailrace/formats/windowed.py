"""Kafka Streams' framing of a windowed key: the key's bytes, then the window's bounds."""

from collections.abc import Sequence
from struct import Struct

from tailrace.errors import BadRecord
from tailrace.schema import KeyWindow, Row

_START = Struct(">q")
_END_AND_START = Struct(">qq")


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
        end = start + (window.size_ms or 0)
    return data[:cut], start, end
