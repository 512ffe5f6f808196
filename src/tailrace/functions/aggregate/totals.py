"""Counts, sums and extremes."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from tailrace.functions.aggregator import Aggregator, Setup
from tailrace.functions.casts import BITS
from tailrace.functions.family import Family
from tailrace.functions.java.numbers import EXACT, at_scale, wrap, wrap_source
from tailrace.functions.signatures import ANY, DECIMAL, SCALAR, ArrayOf
from tailrace.functions.values import sort_key
from tailrace.schema import BIGINT, BYTES, DOUBLE, INTEGER, ArrayType, DecimalType

family = Family("AGGREGATE", "AGGREGATE")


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


@family.aggregate("SUM", [DOUBLE], DOUBLE)
@family.aggregate("SUM", [BIGINT], BIGINT)
@family.aggregate("SUM", [INTEGER], INTEGER)
class Sum(Aggregator):
    """The total of the values, or 0 if there are none. Integers wrap around on overflow."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        type = setup.types[0]
        self._bits = BITS.get(type.item if isinstance(type, ArrayType) else type)
        if not isinstance(type, ArrayType):
            self.inline_add, self.inline_undo = self._inline("+"), self._inline("-")

    def _inline(self, sign: str) -> str:
        total = f"{{state}} {sign} {{value}}"
        total = wrap_source(total, "{temporary}", self._bits) if self._bits else total
        return f"{{state}} = {total}"

    def initial(self) -> float:
        return 0 if self._bits else 0.0

    def add(self, state: Any, value: Any) -> Any:
        return state if value is None else self.merge(state, value)

    def undo(self, state: Any, value: Any) -> Any:
        return state if value is None else self.merge(state, -value)

    def merge(self, earlier: Any, later: Any) -> Any:
        return wrap(earlier + later, self._bits) if self._bits else earlier + later


@family.aggregate("SUM", [DECIMAL], DECIMAL)
class DecimalSum(Aggregator):
    """A total of decimals keeps their type, so CAST them to one that is wide enough for it."""

    def initial(self) -> Decimal:
        type = self.setup.types[0]
        assert isinstance(type, DecimalType)
        return at_scale(Decimal(), type.scale)

    def add(self, state: Decimal, value: Decimal | None) -> Decimal:
        return state if value is None else EXACT.add(state, value)

    def undo(self, state: Decimal, value: Decimal | None) -> Decimal:
        return state if value is None else EXACT.subtract(state, value)

    def merge(self, earlier: Decimal, later: Decimal) -> Decimal:
        return EXACT.add(earlier, later)


@family.aggregate("SUM_LIST", [ArrayOf(DOUBLE)], DOUBLE)
@family.aggregate("SUM_LIST", [ArrayOf(BIGINT)], BIGINT)
@family.aggregate("SUM_LIST", [ArrayOf(INTEGER)], INTEGER)
class SumList(Sum):
    """The total of the items of all the arrays."""

    def add(self, state: Any, values: Any) -> Any:
        return self.merge(state, sum(filter(None, values or ())))

    def undo(self, state: Any, values: Any) -> Any:
        return self.merge(state, -sum(filter(None, values or ())))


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
