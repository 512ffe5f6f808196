"""Signs and rounding, which keep a number's type where they can."""

import math
from decimal import ROUND_CEILING, ROUND_DOWN, ROUND_FLOOR, ROUND_HALF_DOWN, ROUND_HALF_UP, Decimal

from tailrace.functions.family import Family
from tailrace.functions.java.numbers import at_scale, fit_double, fit_integer, truncate
from tailrace.functions.signatures import DECIMAL, Derived
from tailrace.functions.widening import with_digits
from tailrace.schema import BIGINT, DOUBLE, INTEGER, DecimalType

family = Family("MATHEMATICAL")


def _whole_type(type: DecimalType, carry: bool) -> DecimalType:
    return DecimalType(max(1, type.precision - type.scale + carry), 0)


# Rounding away from zero can carry into a new digit, as from 999.9 to 1000.
_TRUNCATED = Derived("DECIMAL", lambda types: _whole_type(types[0], carry=False))
_ROUNDED = Derived("DECIMAL", lambda types: _whole_type(types[0], carry=types[0].scale > 0))
_TO_WHOLE = Derived("DECIMAL", lambda types: with_digits(types[0], min(1, types[0].scale)))
_TO_PLACES = Derived("DECIMAL", lambda types: with_digits(types[0], 1))


def _scale(value: Decimal) -> int:
    return -int(value.as_tuple().exponent)


def _to_places(value: Decimal, places: int, rounding: str) -> Decimal:
    """Rounds, and keeps the scale. Any number of places is quick."""
    if places >= _scale(value):
        return value
    rounded = at_scale(value, max(places, min(0, -value.adjusted() - 2)), rounding)
    return at_scale(rounded, _scale(value))


def _half_to_the_greater(value: Decimal) -> str:
    return ROUND_HALF_UP if value > 0 else ROUND_HALF_DOWN


@family.function([INTEGER], INTEGER, name="ABS")
def abs_integer(value: int) -> int:
    """The number without its sign."""
    return value if value >= 0 else fit_integer(-value, 32)


@family.function([BIGINT], BIGINT, name="ABS")
def abs_bigint(value: int) -> int:
    return value if value >= 0 else fit_integer(-value, 64)


@family.function([DECIMAL], DECIMAL, name="ABS", inline="{0}.copy_abs()")
def abs_decimal(value: Decimal) -> Decimal:
    return value.copy_abs()


@family.function([DOUBLE], DOUBLE, name="ABS", inline="abs({0})")
def abs_double(value: float) -> float:
    return abs(value)


@family.function([DOUBLE], INTEGER, inline="({0} > 0) - ({0} < 0)")
def sign(value: float) -> int:
    """-1, 0 or 1, as the number is negative, zero or positive."""
    return (value > 0) - (value < 0)


@family.function([DOUBLE], DOUBLE)
def ceil(value: float) -> float:
    """The least whole number that is not below the value."""
    return math.copysign(math.ceil(value), value) if math.isfinite(value) else value


@family.function([DECIMAL], _TO_WHOLE, name="CEIL")
def ceil_decimal(value: Decimal) -> Decimal:
    return at_scale(at_scale(value, 0, ROUND_CEILING), _scale(value))


@family.function([DOUBLE], DOUBLE)
def floor(value: float) -> float:
    """The greatest whole number that is not above the value."""
    return math.copysign(math.floor(value), value) if math.isfinite(value) else value


@family.function([DECIMAL], _TO_WHOLE, name="FLOOR")
def floor_decimal(value: Decimal) -> Decimal:
    return at_scale(at_scale(value, 0, ROUND_FLOOR), _scale(value))


@family.function([DOUBLE], BIGINT)
def round_(value: float) -> int:
    """The nearest number that is whole, or that has so many decimal places. A half goes up, so
    -1.5 gives -1. Negative places round to tens, hundreds and so on."""
    below = floor(value)
    return truncate(below + (value - below >= 0.5), 64)


@family.function([DOUBLE, INTEGER], DOUBLE, name="ROUND")
def round_double_to(value: float, places: int) -> float:
    if not math.isfinite(value):
        return value
    return fit_double(round_decimal_to(Decimal(repr(value)), places))


@family.function([DECIMAL], _ROUNDED, name="ROUND")
def round_decimal(value: Decimal) -> Decimal:
    return at_scale(value, 0, _half_to_the_greater(value))


@family.function([DECIMAL, INTEGER], _TO_PLACES, name="ROUND")
def round_decimal_to(value: Decimal, places: int) -> Decimal:
    return _to_places(value, places, _half_to_the_greater(value))


@family.function([DOUBLE], BIGINT)
def trunc(value: float) -> int:
    """The number cut towards zero, to a whole number or to so many decimal places."""
    return truncate(value, 64)


@family.function([DOUBLE, INTEGER], DOUBLE, name="TRUNC")
def trunc_double_to(value: float, places: int) -> float:
    if not math.isfinite(value):
        return value
    return float(trunc_decimal_to(Decimal(repr(value)), places))


@family.function([DECIMAL], _TRUNCATED, name="TRUNC")
def trunc_decimal(value: Decimal) -> Decimal:
    return at_scale(value, 0, ROUND_DOWN)


@family.function([DECIMAL, INTEGER], DECIMAL, name="TRUNC")
def trunc_decimal_to(value: Decimal, places: int) -> Decimal:
    return _to_places(value, places, ROUND_DOWN)


def whole(value: int) -> int:
    return value


for _type in (INTEGER, BIGINT):
    for _name, _gives in (("CEIL", _type), ("FLOOR", _type), ("ROUND", BIGINT), ("TRUNC", BIGINT)):
        family.function([_type], _gives, name=_name, inline="{0}")(whole)
