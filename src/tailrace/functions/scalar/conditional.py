"""Functions that choose among their arguments."""

from collections.abc import Sequence
from typing import Any

from tailrace.functions.family import Family
from tailrace.functions.signatures import DECIMAL, Pattern, T
from tailrace.functions.values import sort_key
from tailrace.schema import BIGINT, BYTES, DATE, DOUBLE, INTEGER, STRING, TIME, TIMESTAMP, SqlType

family = Family("CONDITIONAL")

_ORDERED: list[Pattern] = [INTEGER, BIGINT, DECIMAL, DOUBLE, STRING, BYTES, DATE, TIME, TIMESTAMP]


def _first_present(count: int) -> str | None:
    chain = "".join(f"{{{at}}} if {{{at}}} is not None else " for at in range(count - 1))
    return f"{chain}{{{count - 1}}}" if count <= 8 else None


@family.function([T, T], T, takes_nulls=True, inline=_first_present)
def coalesce(first: Any, *others: Any) -> Any:
    """The first argument that is not NULL."""
    for value in (first, *others):
        if value is not None:
            return value
    return None


@family.function([T, T], T, takes_nulls=True, inline=_first_present)
def ifnull(value: Any, fallback: Any) -> Any:
    """The value, or the fallback if the value is NULL."""
    return fallback if value is None else value


@family.function([T, T], T, takes_nulls=True, inline="None if {0} == {1} else {0}")
def nullif(value: Any, other: Any) -> Any:
    """NULL if the two are equal, and otherwise the first."""
    return None if value == other else value


@family.function([T], T, takes_nulls=True, inline="{0}")
def as_value(key: Any) -> Any:
    """Its argument. It copies a key column into the value of a query's records."""
    return key


def greatest(first: Any, *others: Any, types: Sequence[SqlType]) -> Any:
    """The greatest argument that is not NULL."""
    present = [value for value in (first, *others) if value is not None]
    return max(present, key=sort_key(types[0]), default=None)


def least(first: Any, *others: Any, types: Sequence[SqlType]) -> Any:
    """The least argument that is not NULL."""
    present = [value for value in (first, *others) if value is not None]
    return min(present, key=sort_key(types[0]), default=None)


for _type in _ORDERED:
    family.function([_type, _type], _type, takes_nulls=True)(greatest)
    family.function([_type, _type], _type, takes_nulls=True)(least)
