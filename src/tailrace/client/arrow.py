"""Builds Arrow tables whose types follow the result's, even when it has no rows."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from tailrace.client.protocol import Column
from tailrace.client.types import Type, parse

_SCALARS = {
    "BOOLEAN": pa.bool_(),
    "BOOL": pa.bool_(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "FLOAT32": pa.float32(),
    "FLOAT64": pa.float64(),
    "BYTES": pa.binary(),
    "DATE": pa.date32(),
    "DATE32": pa.date32(),
    "TIME": pa.time32("ms"),
    "TIMESTAMP": pa.timestamp("ms"),
}
_TEXT = {"STRING", "FIXEDSTRING", "UUID", "ENUM8", "ENUM16", "IPV4", "IPV6"}


def table(columns: Sequence[Column], rows: Sequence[tuple[Any, ...]]) -> pa.Table:
    arrays = [
        pa.array([row[index] for row in rows], _arrow_type(parse(column.type)))
        for index, column in enumerate(columns)
    ]
    return pa.Table.from_arrays(arrays, [column.name for column in columns])


def _arrow_type(kind: Type) -> pa.DataType | None:
    """None leaves the choice to Arrow."""
    if kind.name in _SCALARS:
        return _SCALARS[kind.name]
    if kind.name in _TEXT:
        return pa.string()
    if re.fullmatch(r"U?INT(8|16|32|64)", kind.name):
        return pa.type_for_alias(kind.name.lower())
    if re.fullmatch(r"U?INT(128|256)", kind.name):
        return pa.decimal256(76, 0)
    if kind.name in ("DATETIME", "DATETIME64"):
        return pa.timestamp("s" if kind.name == "DATETIME" else "us", kind.zone)
    if kind.name == "DECIMAL":
        precision, scale = (int(argument.name) for argument in kind.arguments)
        return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
    return _nested_type(kind)


def _nested_type(kind: Type) -> pa.DataType | None:
    parts = [_arrow_type(argument) for argument in kind.arguments]
    if any(part is None for part in parts):
        return None
    if kind.name == "ARRAY":
        return pa.list_(*parts)
    if kind.name == "MAP":
        return pa.map_(*parts)
    if kind.name in ("STRUCT", "TUPLE"):
        names = [field.label or str(number) for number, field in enumerate(kind.arguments, 1)]
        return pa.struct(list(zip(names, parts, strict=True)))
    return None
