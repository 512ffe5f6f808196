"""The first and last values to arrive. A state is a list of [arrival, value], oldest first."""

from operator import itemgetter
from time import time_ns
from typing import Any

from tailrace.errors import Rejected
from tailrace.functions.aggregator import Aggregator, Setup
from tailrace.functions.family import Family
from tailrace.functions.signatures import ArrayOf, T
from tailrace.schema import BOOLEAN, INTEGER

family = Family("AGGREGATE", "AGGREGATE")

State = list[list[Any]]


class _ByOffset(Aggregator):
    _latest: bool

    def __init__(self, setup: Setup, n: int, ignore_nulls: bool = True) -> None:
        super().__init__(setup)
        if n < 1:
            raise Rejected(f"n must be at least 1, not {n}")
        self._n = n
        self._ignore_nulls = ignore_nulls
        self._arrival = 0

    def initial(self) -> State:
        return []

    def add(self, state: State, value: Any) -> State:
        if (value is None and self._ignore_nulls) or (len(state) >= self._n and not self._latest):
            return state
        # Only sessions that merge compare arrivals. The clock keeps them rising across restarts.
        self._arrival = max(self._arrival + 1, time_ns())
        state.append([self._arrival, value])
        del state[: -self._n]
        return state

    def merge(self, earlier: State, later: State) -> State:
        both = sorted(earlier + later, key=itemgetter(0))
        return both[-self._n :] if self._latest else both[: self._n]

    def result(self, state: State) -> Any:
        return [value for _, value in state]


class _OneByOffset(_ByOffset):
    def __init__(self, setup: Setup, ignore_nulls: bool = True) -> None:
        super().__init__(setup, 1, ignore_nulls)

    def result(self, state: State) -> Any:
        return state[0][1] if state else None


@family.aggregate("EARLIEST_BY_OFFSET", [T], T, options=[BOOLEAN])
class Earliest(_OneByOffset):
    """The first value to arrive. NULLs are passed over unless `ignore_nulls` is false."""

    _latest = False


@family.aggregate("EARLIEST_BY_OFFSET", [T], ArrayOf(T), options=[INTEGER, BOOLEAN])
class EarliestN(_ByOffset):
    """With `n`, the first n values, oldest first."""

    _latest = False


@family.aggregate("LATEST_BY_OFFSET", [T], T, options=[BOOLEAN])
class Latest(_OneByOffset):
    """The last value to arrive. NULLs are passed over unless `ignore_nulls` is false."""

    _latest = True


@family.aggregate("LATEST_BY_OFFSET", [T], ArrayOf(T), options=[INTEGER, BOOLEAN])
class LatestN(_ByOffset):
    """With `n`, the last n values, oldest first."""

    _latest = True
