"""Reads stored JSON that carries its format's version."""

from typing import TypeVar

import msgspec

from tailrace.errors import UnknownVersion

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    version: int


def decode_versioned(data: bytes, kind: type[T], known: int, what: str) -> T:
    """The version is read alone first: another one may have any shape, and is not damage."""
    if (found := msgspec.json.decode(data, type=_Versioned).version) != known:
        raise UnknownVersion(what, found, known)
    return msgspec.json.decode(data, type=kind)
