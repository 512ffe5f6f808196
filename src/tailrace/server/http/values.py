"""Formats rows as ksqlDB's JSON does: times as text, decimals with their scale, bytes as base64."""

import math
from collections.abc import Callable, Sequence
from datetime import date, time
from decimal import Decimal
from functools import lru_cache
from typing import Any

from msgspec import Raw

from tailrace.days import DAY_MS
from tailrace.schema import ArrayType, Column, DecimalType, MapType, Row, SqlType, StructType

Formatter = Callable[[Any], Any]
RowsFormatter = Callable[[Sequence[Row]], Sequence[Sequence[Any]]]

_EPOCH = date(1970, 1, 1).toordinal()
_DAYS_IN_400_YEARS = 146_097


@lru_cache(maxsize=1024)
def row_formatter(columns: tuple[Column, ...]) -> RowsFormatter:
    """A function that makes rows of these columns ready for `asgi.encode`."""
    formatters = [
        (i, formatter) for i, column in enumerate(columns) if (formatter := _formatter(column.type))
    ]

    def format_row(row: Row) -> list[Any]:
        values = list(row)
        for index, formatter in formatters:
            if values[index] is not None:
                values[index] = formatter(values[index])
        return values

    if not formatters:
        return lambda rows: rows
    return lambda rows: list(map(format_row, rows))


def _formatter(kind: SqlType) -> Formatter | None:
    """None where the encoder's own text is right."""
    match kind:
        case DecimalType():
            return _decimal
        case ArrayType():
            item = _nullable(kind.item)
            return lambda items: list(map(item, items))
        case MapType():
            value = _nullable(kind.value)
            key = _nullable(kind.key)
            return lambda pairs: {_name(key(k)): value(v) for k, v in pairs.items()}
        case StructType():
            fields = {field.name: _nullable(field.type) for field in kind.fields}
            return lambda struct: {
                name: formatter(struct[name]) for name, formatter in fields.items()
            }
    return _PRIMITIVES.get(kind.name)


def _nullable(kind: SqlType) -> Formatter:
    formatter = _formatter(kind)
    return lambda value: value if value is None or formatter is None else formatter(value)


def _name(key: object) -> object:
    match key:
        case Raw():
            return bytes(key).decode()
        case None:
            return "null"
        case bool():
            return str(key).lower()
    return key if isinstance(key, str | bytes) else str(key)


def _decimal(value: Decimal) -> Raw:
    return Raw(format(value, "f"))


def _double(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _date(days: int) -> str:
    # The calendar repeats every 400 years, which reaches the years that `date` cannot hold.
    cycles, day = divmod(days, _DAYS_IN_400_YEARS)
    near = date.fromordinal(_EPOCH + day)
    year = near.year + 400 * cycles
    sign = "-" if year < 0 else "+" if year > 9999 else ""
    return f"{sign}{abs(year):04}-{near.month:02}-{near.day:02}"


def _clock(ms: int) -> str:
    seconds, ms = divmod(ms % DAY_MS, 1000)
    clock = time(seconds // 3600, seconds // 60 % 60, seconds % 60, ms * 1000)
    return clock.isoformat("milliseconds")


_PRIMITIVES: dict[str, Formatter] = {
    "DOUBLE": _double,
    "DATE": _date,
    "TIME": lambda ms: _clock(ms).removesuffix(".000"),
    "TIMESTAMP": lambda ms: f"{_date(ms // DAY_MS)}T{_clock(ms)}",
}
