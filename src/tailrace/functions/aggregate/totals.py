"""Counts, sums and extremes."""

from abc import abstractmethod
from collections.abc import Callable
from decimal import Decimal
from functools import reduce
from typing import Any

from tailrace.functions import double_sums
from tailrace.functions.aggregator import Aggregator, Setup
from tailrace.functions.failures import note_failure
from tailrace.functions.family import Family
from tailrace.functions.java.numbers import EXACT, fit_decimal, fit_integer
from tailrace.functions.signatures import ANY, DECIMAL, SCALAR, ArrayOf, Derived
from tailrace.functions.values import sort_key
from tailrace.functions.widening import with_digits
from tailrace.schema import BIGINT, BYTES, DOUBLE, INTEGER, DecimalType

family = Family("AGGREGATE", "AGGREGATE")

_LIMIT = 2**63
_SUM_TYPE = Derived("DECIMAL", lambda types: with_digits(types[0], len(str(_LIMIT))))
"""Wide enough for as many rows as COUNT can count."""


@family.aggregate("COUNT", [ANY], BIGINT)
class Count(Aggregator):
    """The number of values that are not NULL. `COUNT(*)` counts rows."""

    inline_add = "{state} += 1"
    inline_undo = "{state} -= 1"

    def initial(self) -> int:
        return 0

    def add(self, state: int, value: object) -> int:
        return state + (value is not None)

    def undo(self, state: int, value: object) -> int:
        return state - (value is not None)

    def merge(self, earlier: int, later: int) -> int:
        return earlier + later


class _ExactSum(Aggregator):
    """The state is None while there are no values, and then their total.

    Where rows can be taken back it is [count, total], to tell when the last one has gone.
    """

    @abstractmethod
    def _plus(self, a: Any, b: Any) -> Any: ...

    @abstractmethod
    def _fitted(self, total: Any) -> Any:
        """Raises if the result's type cannot hold it."""

    def initial(self) -> None:
        return None

    def add(self, state: Any, value: Any) -> Any:
        if value is None:
            return state
        return self.merge(state, [1, value] if self.setup.undoes else value)

    def undo(self, state: Any, value: Any) -> Any:
        if value is None or state is None:
            return state
        negated = EXACT.minus(value) if isinstance(value, Decimal) else -value
        return self.merge(state, [-1, negated]) if state[0] > 1 else None

    def merge(self, earlier: Any, later: Any) -> Any:
        if earlier is None or later is None:
            return later if earlier is None else earlier
        if self.setup.undoes:
            return [earlier[0] + later[0], self._plus(earlier[1], later[1])]
        return self._plus(earlier, later)

    def result(self, state: Any) -> Any:
        if state is None:
            return None
        try:
            return self._fitted(state[1] if self.setup.undoes else state)
        except ValueError as error:
            note_failure("SUM", error)
            return None


class _IntegerSum(_ExactSum):
    """A total past 64 bits is kept as a decimal, which can be stored, as it may yet come back."""

    def _plus(self, a: int | Decimal, b: int | Decimal) -> int | Decimal:
        total = int(a) + int(b)
        return total if -_LIMIT <= total < _LIMIT else Decimal(total)

    def _fitted(self, total: int | Decimal) -> int:
        return fit_integer(int(total), 64)


@family.aggregate("SUM", [BIGINT], BIGINT)
@family.aggregate("SUM", [INTEGER], BIGINT)
class Sum(_IntegerSum):
    """The total of the values that are not NULL. It is NULL if there are none, and while it is
    too large for its type. A total of decimals has 19 more digits than they do."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if not setup.undoes:
            fits = f"{-_LIMIT} <= ({{temporary}} := ({{state}} or 0) + {{value}}) < {_LIMIT}"
            self.inline_add = f"{{state}} = {{temporary}} if {fits} else {{call}}"
            self.inline_result = "{state} if type({state}) is int else {call}"


@family.aggregate("SUM", [DECIMAL], _SUM_TYPE)
class DecimalSum(_ExactSum):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        type = _SUM_TYPE.derive(setup.types)
        assert isinstance(type, DecimalType)
        self._type = type

    def _plus(self, a: Decimal, b: Decimal) -> Decimal:
        return EXACT.add(a, b)

    def _fitted(self, total: Decimal) -> Decimal:
        return fit_decimal(total, self._type)


@family.aggregate("SUM", [DOUBLE], DOUBLE)
class DoubleSum(Aggregator):
    """A total of doubles is rounded only once, so the order of the rows does not matter."""

    def initial(self) -> double_sums.State:
        return double_sums.empty()

    def add(self, state: double_sums.State, value: float | None) -> double_sums.State:
        return state if value is None else double_sums.add(state, value, 1)

    def undo(self, state: double_sums.State, value: float | None) -> double_sums.State:
        return state if value is None else double_sums.add(state, value, -1)

    def merge(self, earlier: double_sums.State, later: double_sums.State) -> double_sums.State:
        return double_sums.merge(earlier, later)

    def result(self, state: double_sums.State) -> float | None:
        try:
            return double_sums.total(state) if state[0] else None
        except OverflowError:
            note_failure("SUM", ValueError("the total does not fit DOUBLE"))
            return None


@family.aggregate("AVG", [DOUBLE], DOUBLE)
class Average(DoubleSum):
    """The mean of the values that are not NULL, or NULL if there are none."""

    def result(self, state: double_sums.State) -> float | None:
        return double_sums.total(state, divisor=state[0]) if state[0] else None


@family.aggregate("SUM_LIST", [ArrayOf(BIGINT)], BIGINT)
@family.aggregate("SUM_LIST", [ArrayOf(INTEGER)], BIGINT)
class SumList(_IntegerSum):
    """The SUM of the items of all the arrays."""

    def add(self, state: Any, values: Any) -> Any:
        return reduce(super().add, values or (), state)

    def undo(self, state: Any, values: Any) -> Any:
        return reduce(super().undo, values or (), state)


@family.aggregate("SUM_LIST", [ArrayOf(DOUBLE)], DOUBLE)
class DoubleSumList(DoubleSum):
    def add(self, state: Any, values: Any) -> Any:
        return reduce(super().add, values or (), state)

    def undo(self, state: Any, values: Any) -> Any:
        return reduce(super().undo, values or (), state)


class _Extreme(Aggregator):
    _choose: Callable[..., Any]
    _beats: str
    _double_beats: str

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        type = setup.types[0]
        self._key = sort_key(type)
        if type != BYTES:
            beats = self._double_beats if type == DOUBLE else self._beats
            self.inline_add = f"if {{state}} is None or {beats}: {{state}} = {{value}}"

    def initial(self) -> None:
        return None

    def add(self, state: Any, value: Any) -> Any:
        if state is None or value is None:
            return value if state is None else state
        return self._choose(state, value, key=self._key)

    def merge(self, earlier: Any, later: Any) -> Any:
        return self.add(earlier, later)


@family.aggregate("MIN", [SCALAR], SCALAR)
class Min(_Extreme):
    """The least value that is not NULL."""

    _choose = min
    _beats = "{value} < {state}"
    _double_beats = "{value} < {state} or {state} != {state}"


@family.aggregate("MAX", [SCALAR], SCALAR)
class Max(_Extreme):
    """The greatest value that is not NULL."""

    _choose = max
    _beats = "{value} > {state}"
    _double_beats = "{value} > {state} or {value} != {value}"
