"""Fits any parsed JSON to a SQL type, with ksqlDB's coercions. This defines what JSON means."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from tailrace.formats.codec import Convert, Misfit, each
from tailrace.formats.json.text import dumps
from tailrace.formats.values import (
    RANGES,
    as_text,
    decimal_fitter,
    double_of,
    integer_fitter,
    misfit,
    or_null,
    text_parser,
)
from tailrace.schema import (
    BOOLEAN,
    BYTES,
    DOUBLE,
    STRING,
    ArrayType,
    DecimalType,
    Field,
    MapType,
    Primitive,
    Row,
    SqlType,
    StructType,
)

UNION_FIELD = "connect_union_field_"
"""A JSON Schema union is a STRUCT with one field a branch, named by this and a number."""


def fitter(wanted: SqlType) -> Convert:
    match wanted:
        case ArrayType(item):
            return or_null(_array(wanted, fitter(item)))
        case MapType(_, value):
            return or_null(_map(wanted, fitter(value)))
        case StructType():
            return or_null(_union(wanted) if is_union(wanted) else _struct(wanted))
        case _ if wanted == STRING:
            return or_null(_string)
        case _:
            return _scalar(wanted)


def row_fitter(fields: Sequence[Field]) -> Callable[[Any], Row]:
    names = [field.name for field in fields]
    fitters = [fitter(field.type) for field in fields]

    def fit(value: Any) -> Row:
        if not isinstance(value, dict):
            raise misfit(value, "an object with named fields")
        by_name = dict(zip(map(str.upper, value), value.values(), strict=True)) | value
        return each(names, fitters, map(by_name.get, names))

    return fit


def is_union(struct: StructType) -> bool:
    fields = struct.fields
    return bool(fields) and all(field.name.lower().startswith(UNION_FIELD) for field in fields)


def _scalar(wanted: Primitive | DecimalType) -> Convert:
    by_kind: dict[type, Convert] = {type(None): lambda _: None}
    if wanted == BOOLEAN:
        by_kind[bool] = bool
    else:
        by_kind[str] = text_parser(wanted)
    if wanted not in (BOOLEAN, BYTES):
        by_kind[int] = by_kind[Decimal] = _number(wanted)

    def fit(value: Any) -> Any:
        if convert := by_kind.get(type(value)):
            return convert(value)
        raise misfit(value, wanted)

    return fit


def _number(wanted: Primitive | DecimalType) -> Convert:
    if isinstance(wanted, DecimalType):
        fit = decimal_fitter(wanted)
        return lambda number: fit(Decimal(number))
    return double_of if wanted == DOUBLE else integer_fitter(wanted)


def _string(value: Any) -> str:
    match value:
        case str():
            return value
        case dict():
            return dumps(value).decode()
        case list():
            return f"[{', '.join(map(_string, value))}]"
        case _:
            return "null" if value is None else as_text(value)


def _array(wanted: SqlType, fit_item: Convert) -> Convert:
    def fit(value: Any) -> list[Any]:
        if not isinstance(value, list):
            raise misfit(value, wanted)
        return list(map(fit_item, value))

    return fit


def _map(wanted: SqlType, fit_value: Convert) -> Convert:
    def fit(value: Any) -> dict[str, Any]:
        if isinstance(value, list) and all(map(_is_entry, value)):
            value = {entry["key"]: entry.get("value") for entry in value}
        if not isinstance(value, dict):
            raise misfit(value, wanted)
        return {key: fit_value(item) for key, item in value.items()}

    return fit


def _is_entry(item: Any) -> bool:
    """Kafka Connect writes a map as an array of these, if its keys may be null."""
    return (
        isinstance(item, dict)
        and isinstance(item.get("key"), str)
        and item.keys() <= {"key", "value"}
    )


def _struct(wanted: StructType) -> Convert:
    names = [field.name for field in wanted.fields]
    fit_row = row_fitter(wanted.fields)
    return lambda value: dict(zip(names, fit_row(value), strict=True))


def _union(wanted: StructType) -> Convert:
    as_struct = _struct(wanted)

    def fit(value: Any) -> Any:
        if isinstance(value, dict) and any(key.lower().startswith(UNION_FIELD) for key in value):
            return as_struct(value)
        for branch in sorted(wanted.fields, key=lambda field: _distance(value, field.type)):
            with suppress(Misfit):
                return as_struct({branch.name: value})
        raise misfit(value, "any branch of the union")

    return fit


def _distance(value: Any, branch: SqlType) -> int:
    """How much coercion it takes to read a value as a branch; the least wins."""
    match value, branch:
        case dict(), StructType(fields):
            return len({key.upper() for key in value} - {field.name.upper() for field in fields})
        case str(), _:
            return branch != STRING
        case Decimal(), Primitive(name) if name in RANGES:
            return 1
        case _:
            return 1_000_000 * (branch == STRING)
