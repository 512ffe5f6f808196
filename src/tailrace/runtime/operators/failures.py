"""Converts the records of a batch so that one that fails leaves its neighbours alone."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from tailrace.errors import BadRecord
from tailrace.formats import Failures

In = TypeVar("In")
Out = TypeVar("Out")


def one_by_one(
    convert: Callable[[In], Out | None], items: Iterable[In]
) -> tuple[list[Out | None], Failures]:
    results: list[Out | None] = []
    failures: Failures = {}
    for item in items:
        try:
            results.append(convert(item))
        except BadRecord as error:
            failures[len(results)] = error
            results.append(None)
    return results, failures
