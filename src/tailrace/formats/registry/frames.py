"""How a message names its schema: by an id or a GUID, before its payload or in a header."""

from collections.abc import Sequence
from uuid import UUID

from tailrace.errors import BadRecord
from tailrace.formats.registry.interface import SchemaId
from tailrace.log import Headers

FRAME_SIZE = 5
"""A zero byte and an id. The other frame is a byte of one and a GUID."""
KEY_HEADER = "__key_schema_id"
VALUE_HEADER = "__value_schema_id"

_SIZES = {b"\0": FRAME_SIZE, b"\1": 17}


def frame(schema_id: int) -> bytes:
    """What stands before the payload of a message that was written with a registered schema."""
    return b"\0" + schema_id.to_bytes(4, "big")


def frame_size(data: bytes) -> int:
    """0 if the message does not start as a frame does."""
    return _SIZES.get(data[:1], 0)


def split_frame(data: bytes) -> tuple[SchemaId, bytes]:
    """A message's schema id and its payload."""
    if not 0 < (size := frame_size(data)) <= len(data):
        raise BadRecord("it does not start with a zero byte and a schema id")
    name = data[1:size]
    return int.from_bytes(name, "big") if size == FRAME_SIZE else UUID(bytes=name), data[size:]


def with_frame(data: bytes | None, headers: Headers, name: str) -> bytes | None:
    """The message as it would be if the header of this name stood before it."""
    return data if data is None else (dict(headers).get(name) or b"") + data


def with_frames(
    messages: list[bytes | None], headers: Sequence[Headers], name: str
) -> list[bytes | None]:
    if not any(headers):
        return messages
    return [with_frame(data, own, name) for data, own in zip(messages, headers, strict=True)]
