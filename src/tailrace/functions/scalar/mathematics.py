"""Functions of doubles. Where Python raises, they give NaN or an infinity, as Java does."""

import math
import random
from collections.abc import Callable

from tailrace.functions.family import Family
from tailrace.functions.java.numbers import double_quotient
from tailrace.schema import DOUBLE, STRING

family = Family("MATHEMATICAL")

_EARTH_RADII = dict.fromkeys(("km", "kilometer", "kilometers", "kilometre", "kilometres"), 6371)
_EARTH_RADII |= dict.fromkeys(("mi", "mile", "miles"), 3959)


def _total(function: Callable[[float], float]) -> Callable[[float], float]:
    def call(value: float) -> float:
        try:
            return function(value)
        except ValueError:
            return math.nan
        except OverflowError:
            return math.copysign(math.inf, function(math.copysign(1, value)))

    return call


for _function, _description in (
    (math.acos, "The arc cosine, in radians."),
    (math.asin, "The arc sine, in radians."),
    (math.atan, "The arc tangent, in radians."),
    (math.cbrt, "The cube root."),
    (math.cos, "The cosine of an angle in radians."),
    (math.cosh, "The hyperbolic cosine."),
    (math.degrees, "Converts radians to degrees."),
    (math.exp, "The number e raised to the value."),
    (math.radians, "Converts degrees to radians."),
    (math.sin, "The sine of an angle in radians."),
    (math.sinh, "The hyperbolic sine."),
    (math.sqrt, "The square root, or NaN for a negative number."),
    (math.tan, "The tangent of an angle in radians."),
    (math.tanh, "The hyperbolic tangent."),
):
    _name = _function.__name__.upper()
    family.function([DOUBLE], DOUBLE, name=_name, description=_description)(_total(_function))


@family.function([DOUBLE, DOUBLE], DOUBLE)
def atan2(y: float, x: float) -> float:
    """The angle of the point (x, y), in radians."""
    return math.atan2(y, x)


@family.function([DOUBLE], DOUBLE)
def cot(value: float) -> float:
    """The cotangent of an angle in radians."""
    return double_quotient(1.0, math.tan(value)) if math.isfinite(value) else math.nan


@family.function([DOUBLE], DOUBLE, name="LOG")
@family.function([DOUBLE], DOUBLE)
def ln(value: float) -> float:
    """The natural logarithm."""
    return math.log(value) if value > 0 else -math.inf if value == 0 else math.nan


@family.function([DOUBLE, DOUBLE], DOUBLE)
def log(base: float, value: float) -> float:
    """With two arguments, the logarithm to a base."""
    return math.nan if base <= 0 or base == 1 else ln(value) / ln(base)


@family.function([DOUBLE, DOUBLE], DOUBLE)
def power(base: float, exponent: float) -> float:
    """The base raised to the exponent."""
    if abs(base) == 1 and not math.isfinite(exponent):
        return math.nan
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        if base < 0 and exponent % 1:
            return math.nan
        return math.copysign(math.inf, base) if exponent % 2 == 1 else math.inf


@family.function([], DOUBLE)
def pi() -> float:
    """The ratio of a circle's circumference to its diameter."""
    return math.pi


@family.function([], DOUBLE, volatile=True)
def random_() -> float:
    """A random number from 0 up to, but not including, 1."""
    return random.random()


@family.function([DOUBLE, DOUBLE, DOUBLE, DOUBLE, STRING], DOUBLE, takes_nulls=True)
def geo_distance(
    lat1: float, lon1: float, lat2: float, lon2: float, unit: str | None = None
) -> float | None:
    """The great-circle distance between two points given in degrees, in `KM` or in `MILES`."""
    if None in (lat1, lon1, lat2, lon2):
        return None
    if max(abs(lat1), abs(lat2)) > 90 or max(abs(lon1), abs(lon2)) > 180:
        raise ValueError("a latitude is within 90 degrees of 0, and a longitude within 180")
    radius = _EARTH_RADII.get((unit or "km").lower())
    if radius is None:
        raise ValueError(f"{unit!r} is neither KM nor MILES")
    north, east = _haversine(lat2 - lat1), _haversine(lon2 - lon1)
    total = north + east * math.cos(math.radians(lat1)) * math.cos(math.radians(lat2))
    return 2 * math.asin(min(1.0, math.sqrt(total))) * radius


def _haversine(degrees: float) -> float:
    return math.sin(math.radians(degrees) / 2) ** 2
