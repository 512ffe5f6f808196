"""How values are ordered, told apart and limited in size and in the work that they cost."""

import math
import threading
from collections.abc import Callable, Hashable
from hashlib import blake2b
from typing import Any

import msgspec

from tailrace.functions.casts import unchanged
from tailrace.schema import BYTES, DOUBLE, SqlType

MAX_ITEMS = 1_000_000
"""The longest array that a function makes from short arguments."""
MAX_LENGTH = 16 * 1024 * 1024
"""Likewise for a STRING or BYTES."""

_SIGNED = bytes(byte ^ 0x80 for byte in range(256))
_encode = msgspec.msgpack.Encoder().encode

MAX_SPENT = 5_000_000
"""Items visited, generated or returned."""
CHARACTERS_AN_ITEM = 16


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


def digest(value: Any, size: int) -> bytes:
    """Like `hashable`, as so many bytes that are the same in every process."""
    return blake2b(_encode(_canonical(value)), digest_size=size).digest()


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return [[key, _canonical(value[key])] for key in sorted(value, key=str)]
    if isinstance(value, float):
        return value + 0.0 if value == value else math.nan  # Adding drops the sign of a zero.
    return list(map(_canonical, value)) if isinstance(value, list) else value


class _Budget(threading.local):
    """Bounds what lambdas may do for one value, since nesting them multiplies their work.

    The outermost call of a function that takes a lambda opens a budget, which all inside it share.
    It counts items rather than time, so a row gives the same result on any machine.
    """

    _depth = 0
    _left = 0

    def __enter__(self) -> None:
        if not self._depth:
            self._left = MAX_SPENT
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        # A lambda's body may have turned the budget's error into NULL, so raise it again.
        self._require(0)

    def spend(self, items: int) -> None:
        """Raises once the budget is gone. Outside a lambda it does nothing."""
        if self._depth:
            self._require(items)
            self._left -= items

    def kept(self, value: Any) -> Any:
        """The value, once it has been paid for."""
        if isinstance(value, str | bytes | list | dict):
            self.spend(self.weight(value))
        return value

    def weight(self, value: Any) -> int:
        """A value's size in items. It raises as soon as that is more than is left."""
        total, pending = 0, [value]
        while pending:
            each = pending.pop()
            if isinstance(each, str | bytes):
                total += len(each) // CHARACTERS_AN_ITEM
            elif isinstance(each, list | dict):
                total += len(each)
                pending += [*each, *each.values()] if isinstance(each, dict) else each
            else:
                continue
            self._require(total)
        return total

    def _require(self, items: int) -> None:
        if items > self._left:
            self._left = -1
            raise ValueError(f"lambdas may handle at most {MAX_SPENT:,} items for one value")


budget = _Budget()
