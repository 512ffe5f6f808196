"""Turns values into bytes that sort as the values do. None of them is a prefix of another."""

from collections.abc import Callable, Sequence
from struct import Struct
from typing import Any

from tailrace.functions.values import signed
from tailrace.plan.logical.nodes import Sort
from tailrace.runtime.code import define
from tailrace.schema import BYTES, DOUBLE, STRING, DecimalType, SqlType

_SIGN = 1 << 63
_INVERTED = bytes(range(255, -1, -1))
_pack_double = Struct(">d").pack


def inverted(data: bytes) -> bytes:
    return data.translate(_INVERTED)


def _of_integer(value: int) -> bytes:
    return (value + _SIGN).to_bytes(8)


def _of_double(value: float) -> bytes:
    if value != value:
        return b"\xff" * 8  # NaN is the greatest.
    bits = _pack_double(value + 0.0)
    return inverted(bits) if value < 0 else bytes([bits[0] | 0x80]) + bits[1:]


def _terminated(data: bytes) -> bytes:
    return data.replace(b"\0", b"\0\1") + b"\0\0"


def sortable(of: SqlType | None) -> Callable[[Any], bytes]:
    """For values that are not NULL."""
    if isinstance(of, DecimalType):
        size, unit = of.precision // 2 + 10, 10**of.scale

        def of_decimal(value: Any) -> bytes:
            numerator, denominator = value.as_integer_ratio()
            return int(numerator * unit // denominator + (1 << 8 * size - 1)).to_bytes(size)

        return of_decimal
    if of == STRING:
        return lambda value: _terminated(value.encode(errors="surrogatepass"))
    if of == BYTES:
        return lambda value: _terminated(signed(value))
    return _of_double if of == DOUBLE else _of_integer


def sort_key(order: Sequence[Sort], start: int) -> Callable[[Sequence[Any]], bytes]:
    """For a row that has the values to sort by from the place `start` on."""
    parts = [
        (
            place,
            sortable(sort.expression.type),
            sort.descending,
            b"\0" if sort.nulls_first else b"\2",
        )
        for place, sort in enumerate(order, start)
    ]

    def key(row: Sequence[Any]) -> bytes:
        result = b""
        for place, convert, descending, null in parts:
            if (value := row[place]) is None:
                result += null
            else:
                result += b"\1" + (inverted(convert(value)) if descending else convert(value))
        return result

    if not all(convert is _of_integer for _, convert, _, _ in parts):
        return key
    # Integers and times, the commonest case, give the same bytes in one call.
    terms = (
        f"1, {_SIGN - 1} - row[{place}]" if descending else f"1, {_SIGN} + row[{place}]"
        for place, _, descending, _ in parts
    )
    body = [f"try: return pack({', '.join(terms)})", "except TypeError: return with_nulls(row)"]
    namespace = {"pack": Struct(">" + "BQ" * len(parts)).pack, "with_nulls": key}
    quick: Callable[[Sequence[Any]], bytes] = define(namespace, "key", "row", body)
    return quick
