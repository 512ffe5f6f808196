"""How one node's answer to another is framed, so that it can fail, or be slow, half way."""

from enum import IntEnum

from tailrace import errors
from tailrace.cluster.stored import pack, unpack
from tailrace.errors import TailraceError

PATH = "/internal/v1/"
"""On the ksqlDB port. A route's name follows."""
KEEPALIVE_SECONDS = 0.5

_HEADER_BYTES = 5
_ERRORS: dict[str, type[TailraceError]] = {
    "not found": errors.NotFound,
    "limit": errors.LimitExceeded,
    "denied": errors.Denied,
    "rejected": errors.Rejected,
    "unsupported": errors.Unsupported,
    "unavailable": errors.Unavailable,
}
"""The narrower kinds come first."""


class Kind(IntEnum):
    DATA = 1
    """An empty one is a keepalive, which tells a node that is busy from one that is frozen."""
    END = 2
    ERROR = 3


def frame(kind: Kind, data: bytes = b"") -> bytes:
    return bytes([kind]) + len(data).to_bytes(_HEADER_BYTES - 1) + data


def error_frame(error: TailraceError) -> bytes:
    kind = next((name for name, kind in _ERRORS.items() if isinstance(error, kind)), "")
    return frame(Kind.ERROR, pack((kind, error.message, error.hint)))


def read_error(data: bytes) -> TailraceError:
    fields: tuple[str, str, str | None] = unpack(data, tuple[str, str, str | None], "an error")
    kind, message, hint = fields
    return _ERRORS.get(kind, TailraceError)(message, hint=hint)


def take_frames(held: bytearray) -> list[tuple[int, bytes]]:
    """Removes the whole frames from the start of `held`."""
    frames = []
    while len(held) >= (end := _HEADER_BYTES + int.from_bytes(held[1:_HEADER_BYTES])):
        frames.append((held[0], bytes(held[_HEADER_BYTES:end])))
        del held[:end]
    return frames
