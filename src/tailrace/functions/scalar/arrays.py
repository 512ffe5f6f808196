"""Functions of arrays. Those that treat an array as a set keep the order of first occurrence."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from tailrace.functions.casts import text_of
from tailrace.functions.family import Family
from tailrace.functions.signatures import SCALAR, ArrayOf, T
from tailrace.functions.values import MAX_ITEMS, MAX_LENGTH, budget, check_size, hashable, sort_key
from tailrace.schema import BIGINT, BOOLEAN, INTEGER, STRING, ArrayType

family = Family("ARRAY")

Array = list[Any]
_ARRAY = ArrayOf(T)
_SCALARS = ArrayOf(SCALAR)
_DESCENDING = {"ASC": False, "ASCENDING": False, "DESC": True, "DESCENDING": True}
_text_of = lru_cache(maxsize=64)(text_of)


@family.function([_ARRAY], INTEGER, inline="len({0})")
def array_length(array: Array) -> int:
    """The number of items."""
    return len(array)


@family.function([_ARRAY, T], BOOLEAN, takes_nulls=True, inline="{1} in ({0} or ())")
def array_contains(array: Array | None, item: Any) -> bool:
    """Whether the item is in the array. False for a NULL array."""
    return item in (array or ())


@family.function([_ARRAY, _ARRAY], _ARRAY, takes_nulls=True)
def array_concat(left: Array | None, right: Array | None) -> Array | None:
    """The items of one array and then of the other. NULL only if both are."""
    if left is None or right is None:
        return right if left is None else left
    check_size(len(left) + len(right), MAX_ITEMS)
    return left + right


@family.function([_ARRAY], _ARRAY)
def array_distinct(array: Iterable[Any]) -> Array:
    """Each item once."""
    return list({hashable(item): item for item in array}.values())


@family.function([_ARRAY, _ARRAY], _ARRAY)
def array_except(left: Array, right: Array) -> Array:
    """The distinct items of the first array that are not in the second."""
    others = set(map(hashable, right))
    return array_distinct(item for item in left if hashable(item) not in others)


@family.function([_ARRAY, _ARRAY], _ARRAY)
def array_intersect(left: Array, right: Array) -> Array:
    """The distinct items that are in both arrays."""
    others = set(map(hashable, right))
    return array_distinct(item for item in left if hashable(item) in others)


@family.function([_ARRAY, _ARRAY], _ARRAY)
def array_union(left: Array, right: Array) -> Array:
    """The distinct items that are in either array."""
    return array_distinct(left + right)


@family.function([_ARRAY, T], _ARRAY, takes_nulls=True)
def array_remove(array: Array | None, item: Any) -> Array | None:
    """The array without any item that equals this one, which may be NULL."""
    return None if array is None else [each for each in array if each != item]


def _present(array: Array) -> Array:
    return [item for item in array if item is not None]


def _order(types: Sequence[Any]) -> Callable[[Any], Any]:
    return sort_key(types[0].item)


@family.function([_SCALARS], SCALAR)
def array_max(array: Array, *, types: Sequence[Any]) -> Any:
    """The greatest item that is not NULL."""
    return max(_present(array), key=_order(types), default=None)


@family.function([_SCALARS], SCALAR)
def array_min(array: Array, *, types: Sequence[Any]) -> Any:
    """The least item that is not NULL."""
    return min(_present(array), key=_order(types), default=None)


@family.function([_SCALARS, STRING], _SCALARS)
def array_sort(array: Array, direction: str = "ASC", *, types: Sequence[Any]) -> Array:
    """The items in `ASC` or `DESC` order, with NULLs last."""
    descending = _DESCENDING.get(direction.upper())
    if descending is None:
        raise ValueError(f"{direction!r} is neither ASC nor DESC")
    return sorted(_present(array), key=_order(types), reverse=descending) + [None] * array.count(
        None
    )


@family.function([_SCALARS, STRING], STRING, takes_nulls=True)
def array_join(
    array: Array | None, delimiter: str | None = ",", *, types: Sequence[Any]
) -> str | None:
    """The items as text, with a comma or another delimiter between each two. A NULL item
    is written as `null`."""
    if array is None:
        return None
    check_size(len(array) * len(delimiter or ""), MAX_LENGTH)
    return (delimiter or "").join(map(_text_of(types[0].item), array))


@family.function([_ARRAY, INTEGER, INTEGER], _ARRAY, takes_nulls=True)
def slice_(array: Array | None, first: int | None, last: int | None) -> Array | None:
    """The items from one position to another, both included. NULL if either is out of range."""
    if array is None:
        return None
    start, end = 0 if first is None else first - 1, len(array) if last is None else last
    return array[start:end] if 0 <= start <= end <= len(array) else None


@family.function([BIGINT, BIGINT, INTEGER], ArrayType(BIGINT))
@family.function([INTEGER, INTEGER, INTEGER], ArrayType(INTEGER))
def generate_series(first: int, last: int, step: int | None = None) -> list[int]:
    """The numbers from the first to the last, both included, in steps of 1, -1 or `step`."""
    step = (1 if last > first else -1) if step is None else step
    if step == 0 or (last - first) * step < 0:
        raise ValueError(f"steps of {step} do not lead from {first} to {last}")
    check_size(count := (last - first) // step + 1, MAX_ITEMS)
    budget.spend(count)
    return list(range(first, last + (1 if step > 0 else -1), step))
