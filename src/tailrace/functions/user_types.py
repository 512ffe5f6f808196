"""What a Python annotation means in SQL, and how values cross between the two.

What a user's function returns is checked, since a wrong value would otherwise fail much later,
when it is written. What it is given is a copy, so it may change it.
"""

import re
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from decimal import Decimal
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints, is_typeddict

from tailrace.functions.casts import Conversion, for_entries, for_fields, for_items, unchanged
from tailrace.functions.java import iso_times, zones
from tailrace.functions.java.numbers import fit_decimal, wrap
from tailrace.functions.widening import is_scalar
from tailrace.schema import (
    BIGINT,
    BOOLEAN,
    BYTES,
    DATE,
    DOUBLE,
    INTEGER,
    STRING,
    TIME,
    TIMESTAMP,
    ArrayType,
    DecimalType,
    Field,
    MapType,
    SqlType,
    StructType,
)

_DECIMAL = re.compile(r"DECIMAL\( *([1-9][0-9]{0,2}) *, *([0-9]{1,3}) *\)", re.IGNORECASE)


@dataclass(frozen=True)
class Crossing:
    """Neither conversion is given None."""

    type: SqlType
    to_python: Conversion
    to_sql: Conversion
    nullable: bool = False


def _expecting(kind: type | tuple[type, ...], name: object, convert: Conversion) -> Conversion:
    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError(f"a {type(value).__name__} cannot be a {name}")
        return convert(value)

    return check


def _scalar(
    type: SqlType, kind: type | tuple[type, ...], to_sql: Conversion, back: Conversion = unchanged
) -> Crossing:
    return Crossing(type, back, _expecting(kind, type, to_sql))


def _integer(type: SqlType, bits: int) -> Crossing:
    def fit(value: int) -> int:
        if wrap(value, bits) != value:
            raise ValueError(f"{value} does not fit {type}")
        return int(value)

    return _scalar(type, int, fit)


def _millis_of_day(value: time) -> int:
    return zones.millis_of(datetime.combine(iso_times.date_of(0), value, tzinfo=None))


_SCALARS: dict[object, Crossing] = {
    bool: _scalar(BOOLEAN, bool, unchanged),
    int: _integer(BIGINT, 64),
    float: _scalar(DOUBLE, (float, int), float),
    str: _scalar(STRING, str, lambda text: text.encode().decode()),
    bytes: _scalar(BYTES, (bytes, bytearray), bytes),
    date: _scalar(DATE, date, iso_times.days_of, iso_times.date_of),
    time: _scalar(TIME, time, _millis_of_day, lambda millis: zones.moment(millis).time()),
    datetime: _scalar(TIMESTAMP, datetime, zones.millis_of, zones.moment),
}


def crossing(annotation: Any) -> Crossing:
    """Raises TypeError for an annotation that is no SQL type."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType) and len(parts) == 2 and NoneType in parts:
        return replace(crossing(parts[parts[0] is NoneType]), nullable=True)
    if origin is Annotated:
        return _refined(parts[0], str(parts[1]))
    if origin is list and len(parts) == 1:
        item = crossing(parts[0])
        to_sql = _expecting((list, tuple), "list", for_items(item.to_sql))
        return Crossing(ArrayType(item.type), for_items(item.to_python), to_sql)
    if origin is dict and len(parts) == 2 and is_scalar((key := crossing(parts[0])).type):
        value = crossing(parts[1])
        to_sql = _expecting(dict, "dict", for_entries(key.to_sql, value.to_sql))
        to_python = for_entries(key.to_python, value.to_python)
        return Crossing(MapType(key.type, value.type), to_python, to_sql)
    if is_typeddict(annotation):
        return _struct(get_type_hints(annotation, include_extras=True))
    if annotation is Decimal:
        raise TypeError('a Decimal needs its size, as in Annotated[Decimal, "DECIMAL(10, 2)"]')
    if annotation not in _SCALARS:
        raise TypeError(f"{getattr(annotation, '__name__', annotation)} is not an SQL type")
    return _SCALARS[annotation]


def _refined(base: object, written: str) -> Crossing:
    if base is int and written.upper() in ("INT", "INTEGER"):
        return _integer(INTEGER, 32)
    if base is Decimal and (size := _DECIMAL.fullmatch(written)) and int(size[2]) <= int(size[1]):
        type = DecimalType(int(size[1]), int(size[2]))
        return _scalar(type, (Decimal, int), lambda value: fit_decimal(Decimal(value), type))
    raise TypeError(f"{written} is neither INTEGER on an int nor DECIMAL(p, s) on a Decimal")


def _struct(annotations: dict[str, Any]) -> Crossing:
    """Field names are upper case in SQL, as if they had been declared without quotes."""
    fields = {name: crossing(annotation) for name, annotation in annotations.items()}
    inward = for_fields({name: field.to_python for name, field in fields.items()})
    outward = for_fields({name: field.to_sql for name, field in fields.items()})
    return Crossing(
        StructType(tuple(Field(name.upper(), field.type) for name, field in fields.items())),
        lambda struct: inward({name: struct[name.upper()] for name in fields}),
        _expecting(dict, "dict", lambda given: {n.upper(): v for n, v in outward(given).items()}),
    )
