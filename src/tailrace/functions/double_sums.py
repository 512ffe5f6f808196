"""Sums doubles with no rounding error, so that a value can be taken back without a trace.

A state is [count, high, low, rest]. `high` is the rounded total, and `low` the sum of its rounding
errors, which is nearly always exact. A value for which it would not be goes to `rest`, and so does
one that is not finite. That is None, or [a decimal total, +infinities, -infinities]. A NaN counts
as one infinity of each sign.
"""

import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

from tailrace.functions.java.numbers import EXACT

State = list[Any]


def empty() -> State:
    return [0, 0.0, 0.0, None]


def add(state: State, value: float, sign: int) -> State:
    """With a `sign` of -1 it takes the value back."""
    count, high, low, rest = state
    if count + sign <= 0:
        return empty()
    # Knuth's TwoSum, twice: it gives the rounding error of an addition exactly.
    term = value * sign
    new_high = high + term
    added = new_high - high
    error = (high - (new_high - added)) + (term - added)
    new_low = low + error
    added = new_low - low
    if (low - (new_low - added)) + (error - added) == 0:
        return [count + sign, new_high, new_low, rest]
    if math.isfinite(value):
        more = [Decimal(term), 0, 0]
    else:
        more = [Decimal(), sign * (value != -math.inf), sign * (value != math.inf)]
    return [count + sign, high, low, _joined(rest, more)]


def merge(a: State, b: State) -> State:
    _, high, low, rest = add(add(a, b[1], 1), b[2], 1)
    return [a[0] + b[0], high, low, _joined(rest, b[3])]


def _joined(a: State | None, b: State | None) -> State | None:
    if a is None or b is None:
        return a or b
    both = [EXACT.add(a[0], b[0]), a[1] + b[1], a[2] + b[2]]
    return both if any(both) else None


def total(state: State, divisor: int = 1) -> float:
    """Raises OverflowError if the values are finite and the result is not."""
    _, high, low, rest = state
    if rest is None and math.isfinite(rounded := high + low):
        return float(rounded / divisor)
    finite, above, below = rest or (0, 0, 0)
    if above or below:
        return math.nan if above and below else math.inf if above else -math.inf
    return float((Fraction(high) + Fraction(low) + Fraction(finite)) / divisor)
