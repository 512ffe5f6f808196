"""Converts the states of aggregate functions, where version 1 kept them in another shape."""

import math
from collections.abc import Callable, Sequence
from decimal import Context, Decimal
from functools import reduce
from typing import Any

from tailrace.functions import double_sums, load_registry
from tailrace.plan.expressions import AggregateCall
from tailrace.runtime.expressions.loading import load_aggregator
from tailrace.runtime.values import decode, encode
from tailrace.schema import DOUBLE

_UNCOUNTED = 2**62
"""Version 1 did not count a sum's values. With this count, no row is taken for the last."""
_ROUNDED = Context(prec=60)


def group_converter(calls: Sequence[AggregateCall], of_table: bool) -> Callable[[bytes], bytes]:
    """For a stored group, whose last fields are the states of these calls."""
    converters = [state_converter(call, of_table) for call in calls]

    def convert(data: bytes) -> bytes:
        group = decode(data)
        first = len(group) - len(calls)
        states = [each(state) for each, state in zip(converters, group[first:], strict=True)]
        return encode(group[:first] + states)

    return convert


def state_converter(call: AggregateCall, of_table: bool) -> Callable[[Any], Any]:
    match call.function:
        case "SUM" | "SUM_LIST" if call.type == DOUBLE:
            return lambda total: _double_sum(_UNCOUNTED if of_table else 1, total)
        case "SUM" | "SUM_LIST" if of_table:
            return lambda total: [_UNCOUNTED, total]
        case "AVG":
            return lambda state: _double_sum(*state)
        case "STDDEV_SAMP" | "STDDEV_SAMPLE":
            return _deviation
        case "CORRELATION":
            return lambda state: _moments(*state)
        case "COLLECT_SET":
            aggregator = load_aggregator(load_registry(), call, of_table)
            return lambda values: reduce(aggregator.add, values, aggregator.initial())
    return lambda state: state


def _double_sum(count: int, total: float) -> double_sums.State:
    return [count, *double_sums.add(double_sums.empty(), total, 1)[1:]]


def _moments(count: int, *sums: float) -> list[Any]:
    if all(map(math.isfinite, sums)):
        return [count, 0, *map(Decimal, sums)]
    return [count, _UNCOUNTED, *[Decimal()] * len(sums)]


def _deviation(state: list[Any]) -> list[Any]:
    """It had the squared distances from the mean, and now has the squares."""
    count, not_finite, total, distances = _moments(*state)
    of_mean = _ROUNDED.divide(_ROUNDED.multiply(total, total), max(count, 1))
    return [count, not_finite, total, _ROUNDED.add(distances, of_mean)]
