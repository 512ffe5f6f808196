"""Finds the range of keys that a WHERE allows, and where a cache keeps that range."""

from typing import Any, NamedTuple

from tailrace.plan import expressions as ir
from tailrace.plan.transient import Selection
from tailrace.schema import BIGINT, INTEGER, STRING, SqlType

_BITS: dict[SqlType, int] = {INTEGER: 32, BIGINT: 64}


class KeyRange(NamedTuple):
    """Both ends are included, and None is no end. The WHERE still judges each row in it."""

    low: Any = None
    high: Any = None


EVERY_KEY = KeyRange()


def key_range(selection: Selection) -> KeyRange:
    """A cache is ordered by keys as they are written, and only KAFKA writes them in order."""
    source = selection.source
    if selection.predicate is None or source.key_format.name != "KAFKA":
        return EVERY_KEY
    for index, column in enumerate(source.columns):
        if column.role == "key" and column.type in (*_BITS, STRING):
            return _allowed(selection.predicate, ir.ColumnAt(index, column.type))
    return EVERY_KEY


def written_ranges(keys: KeyRange, kind: SqlType) -> list[tuple[bytes, bytes]]:
    """The first and last written key of each stretch that the range takes, in order."""
    if kind == STRING:
        # No byte of UTF-8 is 0xFF.
        return [((keys.low or "").encode(), b"\xff" if keys.high is None else keys.high.encode())]
    size, limit = _BITS[kind] // 8, 1 << _BITS[kind] - 1
    low = -limit if keys.low is None else max(keys.low, -limit)
    high = limit - 1 if keys.high is None else min(keys.high, limit - 1)
    # In two's complement, the negative numbers follow the others.
    return [
        (first.to_bytes(size, signed=True), last.to_bytes(size, signed=True))
        for first, last in ((max(low, 0), high), (low, min(high, -1)))
        if first <= last
    ]


def _allowed(predicate: ir.Expression, key: ir.ColumnAt) -> KeyRange:
    match predicate:
        case ir.Logical(operator, operands):
            lows, highs = zip(*(_allowed(operand, key) for operand in operands), strict=True)
            if operator == "OR":
                return KeyRange(
                    None if None in lows else min(lows), None if None in highs else max(highs)
                )
            return KeyRange(
                max((low for low in lows if low is not None), default=None),
                min((high for high in highs if high is not None), default=None),
            )
        case ir.Compare("=", left, right) if key in (left, right):
            bound = _bound(right if left == key else left, key.type)
            return KeyRange(bound, bound)
        case ir.Compare("<" | "<=", less, more) | ir.Compare(">" | ">=", more, less):
            if less == key:
                return KeyRange(high=_bound(more, key.type))
            if more == key:
                return KeyRange(low=_bound(less, key.type))
    return EVERY_KEY


def _bound(limit: ir.Expression, kind: SqlType) -> Any:
    if not isinstance(limit, ir.Constant) or limit.value is None:
        return None
    if kind == STRING:
        # Below the surrogates, UTF-8 and UTF-16 put characters in the same order.
        is_plain = limit.type == STRING and max(limit.value, default="") < "\ud800"
        return limit.value if is_plain else None
    return limit.value if limit.type in _BITS else None
