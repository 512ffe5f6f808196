"""Finds a decimal that has outgrown its column, as a sum or a rounded value can."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from tailrace.schema import ArrayType, DecimalType, Field, MapType, SqlType, StructType

Check = Callable[[Any], str | None]
"""Takes a value that is not NULL, and says what in it does not fit."""


def row_check(fields: Sequence[Field]) -> Check | None:
    """None if no field holds a decimal."""
    checks = [(i, f.name, check) for i, f in enumerate(fields) if (check := _check(f.type))]

    def check_row(row: Sequence[Any]) -> str | None:
        for index, name, check in checks:
            if row[index] is not None and (fault := check(row[index])):
                return f"column {name}: {fault}"
        return None

    return check_row if checks else None


def _check(wanted: SqlType) -> Check | None:
    match wanted:
        case DecimalType(precision, scale):
            limit = Decimal(f"1e{precision - scale}")
            return lambda n: None if n.copy_abs() < limit else f"{n} does not fit {wanted}"
        case ArrayType(item) | MapType(_, item) if each := _check(item):
            return partial(_first_fault, each)
        case StructType(fields) if whole := row_check(fields):
            return lambda struct: whole(list(struct.values()))
    return None


def _first_fault(check: Check, values: list[Any] | dict[Any, Any]) -> str | None:
    items = values.values() if isinstance(values, dict) else values
    return next(filter(None, (check(item) for item in items if item is not None)), None)
