"""Spreads and correlation, from sums that are kept exactly as decimals. NULLs are left out."""

import math
from abc import abstractmethod
from decimal import Context, Decimal
from typing import Any

from tailrace.functions.aggregator import Aggregator
from tailrace.functions.family import Family
from tailrace.functions.java.numbers import EXACT
from tailrace.schema import DOUBLE

family = Family("AGGREGATE", "AGGREGATE")

State = list[Any]
"""How many rows there are, how many have a value that is not finite, and sums over the others."""

_ROUNDED = Context(prec=34)


class _Moments(Aggregator):
    _sums: int

    @abstractmethod
    def _terms(self, *values: Decimal) -> list[Decimal]:
        """What one row adds to each sum."""

    def initial(self) -> State:
        return [0, 0, *[Decimal()] * self._sums]

    def _with_row(self, state: State, sign: int, *values: Any) -> State:
        if None in values:
            return state
        if state[0] + sign <= 0:
            return self.initial()
        if not all(map(math.isfinite, values)):
            return [state[0] + sign, state[1] + sign, *state[2:]]
        step = EXACT.add if sign > 0 else EXACT.subtract
        terms = self._terms(*map(Decimal, values))
        return [state[0] + sign, state[1], *map(step, state[2:], terms)]

    def merge(self, earlier: State, later: State) -> State:
        sums = map(EXACT.add, earlier[2:], later[2:])
        return [earlier[0] + later[0], earlier[1] + later[1], *sums]


def _spread(count: int, products: Decimal, x: Decimal, y: Decimal) -> Decimal:
    """The population covariance, times the square of the count."""
    return EXACT.subtract(EXACT.multiply(count, products), EXACT.multiply(x, y))


@family.aggregate("STDDEV_SAMP", [DOUBLE], DOUBLE)
@family.aggregate("STDDEV_SAMPLE", [DOUBLE], DOUBLE)
class StandardDeviation(_Moments):
    """The sample standard deviation, or NULL for fewer than two values."""

    _sums = 2

    def _terms(self, *values: Decimal) -> list[Decimal]:
        (x,) = values
        return [x, EXACT.multiply(x, x)]

    def add(self, state: State, value: float | None) -> State:
        return self._with_row(state, 1, value)

    def undo(self, state: State, value: float | None) -> State:
        return self._with_row(state, -1, value)

    def result(self, state: State) -> float | None:
        count, not_finite, x, xx = state
        if count < 2:
            return None
        if not_finite:
            return math.nan
        spread = max(_spread(count, xx, x, x), Decimal())
        return float(_ROUNDED.sqrt(_ROUNDED.divide(spread, count * (count - 1))))


@family.aggregate("CORRELATION", [DOUBLE, DOUBLE], DOUBLE)
class Correlation(_Moments):
    """Pearson's correlation of the pairs that have no NULL. It is NULL unless both sides vary."""

    _sums = 5

    def _terms(self, *values: Decimal) -> list[Decimal]:
        x, y = values
        return [x, y, EXACT.multiply(x, x), EXACT.multiply(y, y), EXACT.multiply(x, y)]

    def add(self, state: State, x: float | None, y: float | None) -> State:
        return self._with_row(state, 1, x, y)

    def undo(self, state: State, x: float | None, y: float | None) -> State:
        return self._with_row(state, -1, x, y)

    def result(self, state: State) -> float | None:
        count, not_finite, x, y, xx, yy, xy = state
        if count < 2:
            return None
        if not_finite:
            return math.nan
        of_x, of_y = _spread(count, xx, x, x), _spread(count, yy, y, y)
        if of_x <= 0 or of_y <= 0:
            return None
        scale = _ROUNDED.sqrt(_ROUNDED.multiply(of_x, of_y))
        return float(_ROUNDED.divide(_spread(count, xy, x, y), scale))
