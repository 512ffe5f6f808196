"""Means, spreads and correlation. NULLs are left out."""

import math
from typing import Any

from tailrace.functions.aggregator import Aggregator
from tailrace.functions.family import Family
from tailrace.schema import DOUBLE

family = Family("AGGREGATE", "AGGREGATE")

State = list[Any]


class _Sums(Aggregator):
    """A state of the count and then sums, so states merge by adding."""

    def merge(self, earlier: State, later: State) -> State:
        return [a + b for a, b in zip(earlier, later, strict=True)]


@family.aggregate("AVG", [DOUBLE], DOUBLE)
class Average(_Sums):
    """The mean, or 0 if there are no values."""

    def initial(self) -> State:
        return [0, 0.0]

    def add(self, state: State, value: float | None) -> State:
        return state if value is None else [state[0] + 1, state[1] + value]

    def undo(self, state: State, value: float | None) -> State:
        if value is None:
            return state
        # Starting afresh drops the rounding errors that are all that is left of the sum.
        return [state[0] - 1, state[1] - value] if state[0] > 1 else self.initial()

    def result(self, state: State) -> Any:
        return state[1] / state[0] if state[0] else 0.0


@family.aggregate("STDDEV_SAMP", [DOUBLE], DOUBLE)
class Variance(Aggregator):
    """The sample variance, which is what ksqlDB gives under this name. See STDDEV_SAMPLE.

    The state is the count, the sum, and the sum of squared distances from the mean.
    """

    def initial(self) -> State:
        return [0, 0.0, 0.0]

    def add(self, state: State, value: float | None) -> State:
        if value is None:
            return state
        count, total, squares = state[0] + 1, state[1] + value, state[2]
        return [count, total, squares + _share(value, count, total)]

    def undo(self, state: State, value: float | None) -> State:
        if value is None:
            return state
        count, total, squares = state
        if count <= 1:
            return self.initial()
        return [count - 1, total - value, max(squares - _share(value, count, total), 0.0)]

    def merge(self, earlier: State, later: State) -> State:
        (m, total_m, squares_m), (n, total_n, squares_n) = earlier, later
        apart = total_m / m - total_n / n if m and n else 0.0
        between = apart * apart * m * n / max(1, m + n)
        return [m + n, total_m + total_n, squares_m + squares_n + between]

    def result(self, state: State) -> Any:
        return state[2] / (state[0] - 1) if state[0] > 1 else 0.0


def _share(value: float, count: int, total: float) -> float:
    """What one value adds to the squared distances. The count and the total include it."""
    distance = value * count - total
    return distance * distance / (count * (count - 1)) if count > 1 else 0.0


@family.aggregate("STDDEV_SAMPLE", [DOUBLE], DOUBLE)
class StandardDeviation(Variance):
    """The sample standard deviation, or 0 for fewer than two values."""

    def result(self, state: State) -> float:
        return math.sqrt(super().result(state))


@family.aggregate("CORRELATION", [DOUBLE, DOUBLE], DOUBLE)
class Correlation(_Sums):
    """Pearson's correlation of the pairs that have no NULL, or NaN if it is undefined."""

    def initial(self) -> State:
        return [0, 0.0, 0.0, 0.0, 0.0, 0.0]

    def add(self, state: State, x: float | None, y: float | None) -> State:
        if x is None or y is None:
            return state
        return self.merge(state, [1, x, y, x * x, y * y, x * y])

    def undo(self, state: State, x: float | None, y: float | None) -> State:
        if x is None or y is None:
            return state
        taken = [-1, -x, -y, -x * x, -y * y, -x * y]
        return self.merge(state, taken) if state[0] > 1 else self.initial()

    def result(self, state: State) -> float:
        count, x, y, xx, yy, xy = state
        spread = (count * xx - x * x) * (count * yy - y * y)
        if count < 2 or not spread > 0:
            return math.nan
        return float(count * xy - x * y) / math.sqrt(spread)
