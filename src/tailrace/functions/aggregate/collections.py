"""Aggregates that keep the values themselves."""

import sys
from collections.abc import Sequence
from functools import reduce
from typing import Any

from tailrace.errors import Rejected
from tailrace.functions.aggregator import Aggregator, Setup
from tailrace.functions.family import Family
from tailrace.functions.signatures import ANY, SCALAR, ArrayOf, Derived, T
from tailrace.functions.values import digest, hashable, sort_key
from tailrace.functions.widening import is_scalar
from tailrace.schema import (
    BIGINT,
    DOUBLE,
    INTEGER,
    STRING,
    ArrayType,
    Field,
    MapType,
    SqlType,
    StructType,
)

family = Family("AGGREGATE", "AGGREGATE")

Values = list[Any]


def _position(values: Values, value: Any) -> int | None:
    """Where the value last occurs. A NaN is found too, though it does not equal itself."""
    if value == value and not isinstance(value, list | dict):
        return len(values) - 1 - values[::-1].index(value) if value in values else None
    wanted = hashable(value)
    return next((at for at in reversed(range(len(values))) if hashable(values[at]) == wanted), None)


class _Collection(Aggregator):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._limit = sys.maxsize if setup.limit is None else setup.limit

    def initial(self) -> Values:
        return []

    def merge(self, earlier: Values, later: Values) -> Values:
        for value in later:
            earlier = self.add(earlier, value)
        return earlier

    def result(self, state: Values) -> Values:
        return state.copy()


@family.aggregate("COLLECT_LIST", [T], ArrayOf(T))
class CollectList(_Collection):
    """The values, NULLs included, up to `ksql.functions.collect_list.limit` if that is set."""

    limit_property = "ksql.functions.collect_list.limit"

    def add(self, state: Values, value: Any) -> Values:
        if len(state) < self._limit:
            state.append(value)
        return state

    def undo(self, state: Values, value: Any) -> Values:
        if (at := _position(state, value)) is not None:
            del state[at]
        return state


@family.aggregate("COLLECT_SET", [T], ArrayOf(T))
class CollectSet(Aggregator):
    """The distinct values, up to `ksql.functions.collect_set.limit` if that is set.

    The state is a dict with the values as its keys. Those that cannot be keys, as NaN and
    collections cannot, are kept under their digests.
    """

    limit_property = "ksql.functions.collect_set.limit"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._limit = sys.maxsize if setup.limit is None else setup.limit
        self._as_keys = is_scalar(setup.types[0]) and setup.types[0] != DOUBLE

    def initial(self) -> dict[Any, Any]:
        return {}

    def add(self, state: dict[Any, Any], value: Any) -> dict[Any, Any]:
        if len(state) < self._limit:
            if self._as_keys:
                state[value] = None
            else:
                state.setdefault(digest(value, 16), value)
        return state

    def merge(self, earlier: dict[Any, Any], later: dict[Any, Any]) -> dict[Any, Any]:
        return reduce(self.add, self.result(later), earlier)

    def result(self, state: dict[Any, Any]) -> Values:
        return list(state if self._as_keys else state.values())


@family.aggregate("HISTOGRAM", [STRING], MapType(STRING, BIGINT))
class Histogram(Aggregator):
    """How often each value occurs. NULL counts as 'null'."""

    def initial(self) -> dict[str, int]:
        return {}

    def add(self, state: dict[str, int], value: str | None) -> dict[str, int]:
        return self.merge(state, {"null" if value is None else value: 1})

    def undo(self, state: dict[str, int], value: str | None) -> dict[str, int]:
        value = "null" if value is None else value
        if state.get(value, 0) > 1:
            state[value] -= 1
        else:
            state.pop(value, None)
        return state

    def merge(self, earlier: dict[str, int], later: dict[str, int]) -> dict[str, int]:
        for value, count in later.items():
            earlier[value] = earlier.get(value, 0) + count
        return earlier

    def result(self, state: dict[str, int]) -> dict[str, int]:
        return state.copy()


@family.aggregate("ATTR", [T], T)
class Attribute(Aggregator):
    """The value that all the group's rows share, or NULL if they differ.

    The state is the distinct values, and how many rows have each.
    """

    def initial(self) -> list[Values]:
        return [[], []]

    def add(self, state: list[Values], value: Any) -> list[Values]:
        return self.merge(state, [[value], [1]])

    def undo(self, state: list[Values], value: Any) -> list[Values]:
        return self.merge(state, [[value], [-1]])

    def merge(self, earlier: list[Values], later: list[Values]) -> list[Values]:
        values, counts = earlier
        for value, count in zip(*later, strict=True):
            if (at := _position(values, value)) is None:
                at = len(values)
                values.append(value)
                counts.append(0)
            counts[at] += count
            if counts[at] <= 0:
                del values[at], counts[at]
        return earlier

    def result(self, state: list[Values]) -> Any:
        return state[0][0] if len(state[0]) == 1 else None


def _top_type(types: Sequence[SqlType]) -> SqlType:
    ranked, *others, _ = types
    fields = [Field(f"col{at}", type) for at, type in enumerate(others)]
    return ArrayType(StructType((Field("sort_col", ranked), *fields)) if others else ranked)


class _Top(_Collection):
    def __init__(self, setup: Setup, k: int) -> None:
        super().__init__(setup)
        if k < 1:
            raise Rejected(f"k must be at least 1, not {k}")
        self._limit = k
        self._key = sort_key(setup.types[0])

    def _ranked(self, state: Values, item: Any) -> Values:
        """Of equal items, the earlier comes first."""
        rank, at = self._key(item), len(state)
        while at and self._key(state[at - 1]) < rank:
            at -= 1
        state.insert(at, item)
        del state[self._limit :]
        return state


@family.aggregate(
    "TOPK", [SCALAR, ANY], Derived("ARRAY<SCALAR> or ARRAY<STRUCT>", _top_type), options=[INTEGER]
)
class TopK(_Top):
    """The k greatest values that are not NULL, greatest first. With other columns, each item is
    a struct with the fields `sort_col`, `col0`, `col1` and so on."""

    def __init__(self, setup: Setup, k: int) -> None:
        super().__init__(setup, k)
        self._fields = [f"col{at}" for at in range(len(setup.types) - 2)]
        if self._fields:
            by_value = self._key
            self._key = lambda item: by_value(item["sort_col"])

    def add(self, state: Values, value: Any, *others: Any) -> Values:
        if value is None:
            return state
        if others:
            value = {"sort_col": value, **dict(zip(self._fields, others, strict=True))}
        return self._ranked(state, value)


@family.aggregate("TOPKDISTINCT", [SCALAR], ArrayOf(SCALAR), options=[INTEGER])
class TopKDistinct(_Top):
    """The k greatest distinct values that are not NULL, greatest first."""

    def add(self, state: Values, value: Any) -> Values:
        if value is None or _position(state, value) is not None:
            return state
        return self._ranked(state, value)
