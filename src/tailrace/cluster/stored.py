"""The format version of what the cluster keeps in topics, in ZooKeeper and on a node's disk."""

from hashlib import sha256
from typing import Any, TypeVar

import msgspec

from tailrace.errors import UnknownVersion

T = TypeVar("T")

VERSION = 1


def pack(value: object) -> bytes:
    return bytes([VERSION]) + msgspec.msgpack.encode(value)


def unpack(data: bytes | None, kind: type[T] | Any, what: str) -> T:
    if not data or data[0] != VERSION:
        raise UnknownVersion(what, data[0] if data else None, VERSION)
    value: T = msgspec.msgpack.decode(memoryview(data)[1:], type=kind)
    return value


def digest(*values: object) -> str:
    """A short name for plain values, which is legal in a topic's name and in a znode's."""
    return sha256(ascii(values).encode()).hexdigest()[:24]
