"""Java's number types, division and spelling of numbers. What does not fit a type raises."""

import math
import re
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

from tailrace.schema import DecimalType

EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN, rounding=ROUND_HALF_UP)
"""Never rounds by itself. Python's default context keeps only 28 digits."""

BLANKS = "".join(map(chr, range(33)))
"""What `String.trim` removes."""

_INTEGER_NAMES = {32: "INTEGER", 64: "BIGINT"}
_WHOLE = re.compile(r"[+-]?\d+")
_NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]+)(?:[eE][+-]?[0-9]{1,9})?")


def fit_integer(value: int, bits: int) -> int:
    """The value, which must be in the range of an INTEGER (32 bits) or a BIGINT (64)."""
    half = 1 << (bits - 1)
    if -half <= value < half:
        return value
    raise ValueError(f"{value} does not fit {_INTEGER_NAMES[bits]}")


def truncate(value: float | Decimal, bits: int) -> int:
    """The number cut towards zero, as by `fit_integer`."""
    half = 1 << (bits - 1)
    if -half - 1 < value < half:
        return int(value)
    raise ValueError(f"{value} does not fit {_INTEGER_NAMES[bits]}")


def fit_double(value: Decimal) -> float:
    if math.isinf(rounded := float(value)):
        raise ValueError(f"{value:.6E} does not fit DOUBLE")
    return rounded


def quotient(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def remainder(a: int, b: int) -> int:
    return a % abs(b) if a >= 0 else -(-a % abs(b))


def double_quotient(a: float, b: float) -> float:
    try:
        return a / b
    except ZeroDivisionError:
        return a * math.copysign(math.inf, b)


def double_remainder(a: float, b: float) -> float:
    try:
        return math.fmod(a, b)
    except ValueError:
        return math.nan


def decimal_product(a: Decimal | int, b: Decimal | int) -> Decimal:
    return EXACT.plus(EXACT.multiply(a, b))  # `plus` drops the sign of a zero.


def decimal_remainder(a: Decimal | int, b: Decimal | int) -> Decimal:
    return EXACT.plus(EXACT.remainder(a, b))


def decimal_quotient(a: Decimal | int, b: Decimal | int, scale: int) -> Decimal:
    # One digit past the scale is enough to round half up.
    digits = EXACT.divide_int(EXACT.scaleb(a, scale + 1), b)
    return at_scale(EXACT.scaleb(digits, -scale - 1), scale)


@lru_cache(maxsize=256)
def _step(scale: int) -> Decimal:
    return Decimal((0, (1,), -scale))


def at_scale(value: Decimal, scale: int, rounding: str = ROUND_HALF_UP) -> Decimal:
    return EXACT.plus(value.quantize(_step(scale), rounding, EXACT))


def fit_decimal(value: Decimal, type: DecimalType, exact: bool = False) -> Decimal:
    """The value at the type's scale. Raises if it is too large, or if `exact` and it rounds."""
    whole_digits = type.precision - type.scale
    # Tested before rounding too, which would write out every digit of 1E999999999.
    if value.is_finite() and (not value or value.adjusted() < whole_digits):
        fitted = at_scale(value, type.scale)
        if (not fitted or fitted.adjusted() < whole_digits) and (not exact or fitted == value):
            return fitted
    raise ValueError(f"{value} does not fit {type}")


def parse_integer(text: str, bits: int) -> int:
    text = text.strip(BLANKS)
    if not _WHOLE.fullmatch(text):
        raise ValueError(f"{text!r} is not a whole number")
    return fit_integer(int(text), bits)


def parse_decimal(text: str) -> Decimal:
    if not _NUMBER.fullmatch(text := text.strip(BLANKS)):
        raise ValueError(f"{text!r} is not a number")
    return Decimal(text)


def parse_double(text: str) -> float:
    text = text.strip(BLANKS)
    digits = text[:-1] if text.endswith(("d", "D", "f", "F")) else text
    if _NUMBER.fullmatch(digits) and math.isfinite(value := float(digits)):
        return value
    raise ValueError(f"{text!r} is not a finite number")
