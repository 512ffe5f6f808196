"""Kafka Streams' framing of a windowed key: the key's bytes, then the window's bounds."""

from struct import Struct

from tailrace.errors import BadRecord
from tailrace.schema import KeyWindow

_START = Struct(">q")
_END_AND_START = Struct(">qq")


def join_window(key: bytes | None, start: int, end: int, session: bool) -> bytes:
    """Only a session stores its end; other windows have a size that readers know."""
    return (key or b"") + (_END_AND_START.pack(end, start) if session else _START.pack(start))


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
