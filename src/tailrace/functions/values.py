"""How values are ordered, told apart and limited in size."""

from collections.abc import Callable, Hashable
from typing import Any

from tailrace.functions.casts import unchanged
from tailrace.schema import BYTES, DOUBLE, SqlType

MAX_ITEMS = 1_000_000
"""The longest array that a function makes from short arguments."""
MAX_LENGTH = 16 * 1024 * 1024
"""Likewise for a STRING or BYTES."""

_SIGNED = bytes(byte ^ 0x80 for byte in range(256))


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"the result would have a length of {size}, and the limit is {limit}")


def signed(data: bytes) -> bytes:
    """Orders as Java does, whose bytes run from -128 to 127."""
    return data.translate(_SIGNED)


def sort_key(type: SqlType | None) -> Callable[[Any], Any]:
    if type == DOUBLE:
        return lambda value: (value != value, value)  # NaN is the greatest.
    return signed if type == BYTES else unchanged


def hashable(value: Any) -> Hashable:
    """Equal for values that are the same. As in Java's collections, NaN is the same as NaN."""
    if isinstance(value, list):
        return tuple(map(hashable, value))
    if isinstance(value, dict):
        return frozenset((key, hashable(each)) for key, each in value.items())
    same: Hashable = value if value == value else "NaN"
    return same
