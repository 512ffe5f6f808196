"""Rules about single values and names that all the formats share."""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator
from datetime import date, time
from decimal import Context, Decimal, Inexact, InvalidOperation
from math import isinf
from typing import Any

from tailrace.days import DAY_MS
from tailrace.doubles import double_text
from tailrace.formats.codec import Convert, Misfit
from tailrace.formats.times import date_of, likely_unit, time_of, timestamp_of
from tailrace.schema import ArrayType, DecimalType, MapType, Primitive, SqlType, StructType

DEFAULT_PRECISION = 64
MAX_PRECISION = 1000
# The years 1 to 9999. A count outside them is in some other unit.
_DAYS = range(-719_162, 2_932_897)
_LONGEST_INTEGER = 19

RANGES = {
    "INTEGER": range(-(2**31), 2**31),
    "BIGINT": range(-(2**63), 2**63),
    "DATE": _DAYS,
    "TIME": range(DAY_MS),
    "TIMESTAMP": range(_DAYS.start * DAY_MS, _DAYS.stop * DAY_MS),
}
"""The types that are held as integers."""

TIME_UNITS = {
    "DATE": "days since 1970",
    "TIME": "milliseconds since midnight",
    "TIMESTAMP": "milliseconds since 1970",
}
_ISO_PARSERS = {"DATE": date_of, "TIME": time_of, "TIMESTAMP": timestamp_of}

# Kafka Connect gives the precision 64 and the scale 127 to Oracle's NUMBER, which has 38 digits.
_ANY_SCALE = DecimalType(76, 38)
_EXACT = Context(prec=10 * MAX_PRECISION, traps=[Inexact, InvalidOperation])
_NUMBER = re.compile(r"\s*[+-]?\d+(?:\.\d*)?(?:[eE][+-]?\d+)?\s*")
_DOUBLE = re.compile(r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?[dDfF]?|NaN|Infinity)")


class Symbol(int):
    """An enum's value, which is its number to an integer column and its name to any other."""

    name = ""

    def __str__(self) -> str:
        return self.name


class Temporal:
    """A date or a time, which is the count that was written to an integer column."""

    __slots__ = ("_convert", "count")

    def __init__(self, convert: Callable[[int], date | time], count: int) -> None:
        self._convert = convert
        self.count = count

    def __str__(self) -> str:
        return str(self.count)

    def resolve(self) -> date | time:
        try:
            return self._convert(self.count)
        except (ValueError, OverflowError):
            raise Misfit(f"{self.count} is out of range for a date or a time") from None


def shown(value: object) -> str:
    """A value as an error quotes it: short, and on one line."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "an array"
    text = repr(value[:60]) if isinstance(value, str | bytes) else as_text(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def misfit(value: object, wanted: SqlType | str) -> Misfit:
    return Misfit(f"{shown(value)} does not fit {wanted}")


def refuse(reason: str) -> Convert:
    def convert(value: object) -> None:
        raise Misfit(reason)

    return convert


def or_null(convert: Convert) -> Convert:
    return lambda value: None if value is None else convert(value)


def integer_fitter(wanted: Primitive) -> Callable[[int | Decimal], int]:
    """For a type that is held as an integer. It neither wraps nor drops a fraction."""
    allowed = RANGES[wanted.name]

    def fit(number: int | Decimal) -> int:
        # The exponent is looked at first, since 1e999999999 would take minutes to expand.
        short = isinstance(number, int) or not number or number.adjusted() < _LONGEST_INTEGER
        if not short or (whole := int(number)) not in allowed:
            raise out_of_range(number, wanted)
        if whole != number:
            raise misfit(number, f"{wanted}: it has a fraction")
        return whole

    return fit


def out_of_range(number: int | Decimal, wanted: Primitive) -> Misfit:
    if wanted.name not in TIME_UNITS:
        return misfit(number, wanted)
    guess = likely_unit(number) or "it is out of range"
    return misfit(number, f"{wanted}, which counts {TIME_UNITS[wanted.name]}: {guess}")


def double_of(number: int | Decimal) -> float:
    if isinf(double := float(Decimal(number))):
        raise misfit(number, "DOUBLE: it is too large")
    return double


def decimal_fitter(wanted: DecimalType) -> Callable[[Decimal], Decimal]:
    """Brings a number to the type's scale where that is exact. It never rounds."""
    quantize = Context(prec=wanted.precision, traps=[Inexact, InvalidOperation]).quantize
    zero = Decimal((0, (0,), -wanted.scale))

    def fit(value: Decimal) -> Decimal:
        try:
            if value.is_finite():
                return quantize(value, zero) or zero  # SQL has no negative zero.
        except ArithmeticError:
            pass
        raise misfit(value, wanted)

    return fit


def decimal_from_bytes(unscaled: bytes, scale: int) -> Decimal:
    """Avro and Protobuf both hold a decimal as a big-endian integer and a scale."""
    if len(unscaled) > MAX_PRECISION or abs(scale) > MAX_PRECISION:
        raise Misfit("a decimal has too many digits")
    return _EXACT.scaleb(int.from_bytes(unscaled, "big", signed=True), -scale)


def decimal_to_bytes(value: Decimal, scale: int, size: int | None = None) -> bytes:
    if (unscaled := int(exact := _EXACT.scaleb(value, scale))) != exact:
        raise misfit(value, f"the scale {scale}")
    needed = max(unscaled, ~unscaled).bit_length() // 8 + 1
    if size is not None and needed > size:
        raise misfit(value, f"{size} bytes")
    return unscaled.to_bytes(size or needed, "big", signed=True)


def declared_decimal(precision: Any, scale: Any) -> DecimalType:
    """The type that a schema's decimal parameters give; either may be missing."""
    digits, places = int(precision or DEFAULT_PRECISION), int(scale or 0)
    wanted = _ANY_SCALE if places > digits else DecimalType(digits - min(places, 0), max(places, 0))
    if digits < 1 or wanted.precision > MAX_PRECISION:
        raise ValueError(f"{DecimalType(digits, places)} is not a valid type")
    return wanted


def as_text(value: object) -> str:
    match value:
        case bool():
            return "true" if value else "false"
        case float():
            return double_text(value)
        case bytes():
            return b64encode(value).decode()
        case _:
            return str(value)


def text_parser(wanted: Primitive | DecimalType) -> Callable[[str], Any]:
    """Reads a value of a type from its text."""
    parse = _parser(wanted)

    def convert(text: str) -> Any:
        try:
            return parse(text)
        except (ValueError, ArithmeticError, KeyError):
            raise misfit(text, wanted) from None

    return str if wanted == Primitive("STRING") else convert


def _parser(wanted: Primitive | DecimalType) -> Callable[[str], Any]:
    if isinstance(wanted, DecimalType):
        fit = decimal_fitter(wanted)
        return lambda text: fit(Decimal(text))
    if wanted.name in RANGES:
        return _integer_parser(wanted)
    parsers: dict[str, Convert] = {"BOOLEAN": _boolean, "DOUBLE": _double, "BYTES": _base64}
    return parsers.get(wanted.name, str)


def _integer_parser(wanted: Primitive) -> Callable[[str], int]:
    allowed, fit, iso = RANGES[wanted.name], integer_fitter(wanted), _ISO_PARSERS.get(wanted.name)

    def parse(text: str) -> int:
        if text.isdecimal() and (number := int(text)) in allowed:
            return number
        if _NUMBER.fullmatch(text):
            return fit(Decimal(text))
        if iso and (number := iso(text)) in allowed:
            return number
        raise ValueError(text)

    return parse


def _boolean(text: str) -> bool:
    return {"true": True, "false": False}[text.strip().lower()]


def _double(text: str) -> float:
    if not _DOUBLE.fullmatch(text := text.strip()):
        raise ValueError(text)
    if isinf(double := float(text.rstrip("dDfF"))) and not text.endswith("Infinity"):
        raise ValueError(text)
    return double


def _base64(text: str) -> bytes:
    bare = "".join(text.split()).rstrip("=")
    return b64decode(bare + "=" * (-len(bare) % 4), validate=True)


def spelling_of(name: str, offered: Iterable[str]) -> str | None:
    """Which offered name a column reads: its own, or else one that it is the capitals of."""
    found = None
    for candidate in offered:
        if candidate == name:
            return candidate
        if candidate.upper() == name:
            found = candidate
    return found


def types_within(outer: SqlType) -> Iterator[SqlType]:
    """The type itself and every type nested in it."""
    yield outer
    match outer:
        case ArrayType(item):
            yield from types_within(item)
        case MapType(key, value):
            yield from types_within(key)
            yield from types_within(value)
        case StructType(fields):
            for field in fields:
                yield from types_within(field.type)
