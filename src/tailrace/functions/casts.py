"""Converts values from one SQL type to another. A conversion raises if the value does not fit."""

from base64 import b64decode
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from sys import float_info
from typing import Any

from tailrace.days import DAY_MS
from tailrace.doubles import double_text
from tailrace.functions.java import iso_times, numbers
from tailrace.functions.java.hash_order import in_hash_order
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
    MapType,
    SqlType,
    StructType,
)

Conversion = Callable[[Any], Any]
"""It is never given None."""

BITS: dict[SqlType | None, int] = {INTEGER: 32, BIGINT: 64}


def unchanged(value: Any) -> Any:
    return value


def parse_boolean(text: str) -> bool | None:
    """Any start of true, yes, false or no. None for other text."""
    word = text.strip().lower()
    for whole, value in (("true", True), ("yes", True), ("false", False), ("no", False)):
        if word and whole.startswith(word):
            return value
    return None


def _to_boolean(text: str) -> bool:
    if (value := parse_boolean(text)) is None:
        raise ValueError(f"{text!r} is not a BOOLEAN")
    return value


def from_base64(text: str) -> bytes:
    """Takes the URL-safe alphabet, line breaks and missing padding."""
    digits = "".join(text.split()).rstrip("=")
    return b64decode(digits + "=" * (-len(digits) % 4), altchars=b"-_", validate=True)


_PRIMITIVE: dict[tuple[SqlType, SqlType], Conversion] = {
    (BOOLEAN, STRING): lambda value: "true" if value else "false",
    (INTEGER, BIGINT): unchanged,
    (INTEGER, DOUBLE): float,
    (INTEGER, STRING): str,
    (BIGINT, INTEGER): partial(numbers.fit_integer, bits=32),
    (BIGINT, DOUBLE): float,
    (BIGINT, STRING): str,
    (DOUBLE, INTEGER): partial(numbers.truncate, bits=32),
    (DOUBLE, BIGINT): partial(numbers.truncate, bits=64),
    (DOUBLE, STRING): double_text,
    (STRING, BOOLEAN): _to_boolean,
    (STRING, INTEGER): partial(numbers.parse_integer, bits=32),
    (STRING, BIGINT): partial(numbers.parse_integer, bits=64),
    (STRING, DOUBLE): numbers.parse_double,
    (STRING, BYTES): from_base64,
    (STRING, DATE): iso_times.parse_date,
    (STRING, TIME): iso_times.parse_time,
    (STRING, TIMESTAMP): iso_times.parse_timestamp,
    (DATE, STRING): iso_times.date_text,
    (DATE, TIMESTAMP): lambda days: days * DAY_MS,
    (TIME, STRING): iso_times.time_text,
    (TIMESTAMP, STRING): iso_times.timestamp_text,
    (TIMESTAMP, DATE): iso_times.day_at,
    (TIMESTAMP, TIME): lambda millis: millis % DAY_MS,
}
_AS_DECIMAL: dict[SqlType, Conversion] = {
    INTEGER: Decimal,
    BIGINT: Decimal,
    DOUBLE: lambda value: Decimal(repr(value)),
    STRING: numbers.parse_decimal,
}


def conversion(source: SqlType, target: SqlType, exact: bool = False) -> Conversion | None:
    """What CAST does, or None if there is no such cast. `exact` forbids rounding a decimal."""
    match source, target:
        case _ if source == target:
            return unchanged
        case _, DecimalType() as decimal:
            read = unchanged if isinstance(source, DecimalType) else _AS_DECIMAL.get(source)
            return read and (lambda value: numbers.fit_decimal(read(value), decimal, exact))
        case DecimalType() as decimal, _:
            return _from_decimal(decimal, target)
        case ArrayType(old), ArrayType(new):
            item = conversion(old, new, exact)
            return item and for_items(item)
        case MapType(old_key, old), MapType(new_key, new):
            key, value = conversion(old_key, new_key, exact), conversion(old, new, exact)
            return key and value and for_entries(key, value)
        case StructType() as old_struct, StructType() as new_struct:
            return _between_structs(old_struct, new_struct, exact)
        case ArrayType() | MapType() | StructType(), _:
            return text_of(source) if target == STRING else None
    return _PRIMITIVE.get((source, target))


def for_items(item: Conversion) -> Conversion:
    return lambda items: [None if each is None else item(each) for each in items]


def for_entries(key: Conversion, value: Conversion) -> Conversion:
    def convert(entries: dict[Any, Any]) -> dict[Any, Any]:
        converted = {
            None if k is None else key(k): None if v is None else value(v)
            for k, v in entries.items()
        }
        if len(converted) < len(entries):
            raise ValueError("two keys of the map become the same")
        return converted

    return convert


def for_fields(fields: dict[str, Conversion]) -> Conversion:
    return lambda struct: {
        name: None if (value := struct.get(name)) is None else convert(value)
        for name, convert in fields.items()
    }


def _from_decimal(source: DecimalType, target: SqlType) -> Conversion | None:
    if bits := BITS.get(target):
        return partial(numbers.truncate, bits=bits)
    if target == STRING:
        return "{:f}".format
    if target != DOUBLE:
        return None
    return float if source.precision <= float_info.max_10_exp else numbers.fit_double


def _between_structs(source: StructType, target: StructType, exact: bool) -> Conversion | None:
    """Fields are matched by name. One that the source lacks is NULL."""
    old = {field.name: field.type for field in source.fields}
    fields = {
        field.name: convert
        for field in target.fields
        if (convert := conversion(old.get(field.name, field.type), field.type, exact))
    }
    return for_fields(fields) if len(fields) == len(target.fields) else None


def text_of(type: SqlType) -> Conversion:
    """A value, or None, as Java prints it inside a collection."""
    show = _shown(type)
    return lambda value: "null" if value is None else show(value)


def _shown(type: SqlType) -> Conversion:
    match type:
        case ArrayType():
            item = text_of(type.item)
            return lambda items: f"[{', '.join(map(item, items))}]"
        case MapType():
            key, value = text_of(type.key), text_of(type.value)
            return lambda entries: (
                "{" + ", ".join(f"{key(k)}={value(v)}" for k, v in in_hash_order(entries)) + "}"
            )
        case StructType():
            fields = {field.name: text_of(field.type) for field in type.fields}
            return lambda struct: (
                "Struct{"
                + ",".join(f"{n}={fields[n](v)}" for n, v in struct.items() if v is not None)
                + "}"
            )
    return conversion(type, STRING) or bytes.hex
