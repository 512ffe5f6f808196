"""Table functions. Each gives a list, and the query emits a row for each item."""

from itertools import product
from typing import Any

from tailrace.functions.family import Family
from tailrace.functions.signatures import ArrayOf, T
from tailrace.functions.values import MAX_ITEMS, check_size

family = Family("TABLE", "TABLE")


@family.function([ArrayOf(T)], T, inline="{0}")
def explode(array: list[Any]) -> list[Any]:
    """A row for each item of the array."""
    return array


@family.function([ArrayOf(T)], ArrayOf(T))
def cube_explode(array: list[Any]) -> list[list[Any]]:
    """A row for each way of replacing some of the array's items with NULL."""
    check_size(len(array) << min(64, len(array) - array.count(None)), MAX_ITEMS)
    choices = [(None,) if item is None else (None, item) for item in array]
    return [list(combination) for combination in product(*choices)]
