"""Parses literals and lengths of time."""

import math
from decimal import Decimal

from tailrace.errors import Position, Rejected
from tailrace.sql.limits import MAX_DECIMAL_PRECISION
from tailrace.sql.parser.cursor import Cursor
from tailrace.sql.tree import Constant

UNITS = {"DAY": 86_400_000, "HOUR": 3_600_000, "MINUTE": 60_000, "SECOND": 1000, "MILLISECOND": 1}

_WORDS = {"NULL": None, "TRUE": True, "FALSE": False}
_NUMBERS = ("integer", "decimal", "float")
_BIGINTS = range(-(2**63), 2**63)


def at_literal(cursor: Cursor) -> bool:
    kind, value, *_ = cursor.token
    if kind == "word":
        return value in _WORDS
    if kind == "symbol":
        return value == "-" and cursor.peek(1).kind in _NUMBERS
    return kind == "string" or kind in _NUMBERS


def literal(cursor: Cursor) -> Constant:
    if not at_literal(cursor):
        raise cursor.unexpected("a string in single quotes, a number, TRUE or FALSE")
    start = cursor.token.position
    sign = cursor.advance().value if cursor.token.kind == "symbol" else ""
    token = cursor.advance()
    at = cursor.since(start) if sign else start
    match token.kind:
        case "word":
            return Constant(_WORDS[token.value], position=at)
        case "integer":
            return Constant(_integer(sign, token.value, at), position=at)
        case "decimal":
            return Constant(decimal_of(sign + token.value, at), position=at)
        case "float":
            return Constant(_double(sign + token.value, at), position=at)
    return Constant(token.value, position=at)


def whole_number(cursor: Cursor) -> int:
    if cursor.token.kind != "integer":
        raise cursor.unexpected("a whole number that is not negative")
    token = cursor.advance()
    return _integer("", token.value, token.position)


def duration(cursor: Cursor) -> int:
    """Such as `30 SECONDS`, in milliseconds."""
    start = cursor.token.position
    count = whole_number(cursor)
    unit = cursor.accept_any(UNITS) or cursor.expect_any(*(f"{unit}S" for unit in UNITS))
    milliseconds = count * UNITS[unit.removesuffix("S")]
    if milliseconds not in _BIGINTS:
        raise Rejected("this length of time is too long", position=cursor.since(start))
    return milliseconds


def decimal_of(text: str, at: Position) -> Decimal:
    if sum(character.isdigit() for character in text.lstrip("-0")) > MAX_DECIMAL_PRECISION:
        raise Rejected(f"a DECIMAL has at most {MAX_DECIMAL_PRECISION} digits", position=at)
    value = Decimal(text)
    return value if value else value.copy_abs()


def _integer(sign: str, digits: str, at: Position) -> int:
    digits = digits.lstrip("0") or "0"
    if len(digits) > 19 or int(sign + digits) not in _BIGINTS:
        raise Rejected(
            "this number does not fit in a BIGINT",
            hint="end it with a point to make it a DECIMAL",
            position=at,
        )
    return int(sign + digits)


def _double(text: str, at: Position) -> float:
    value = float(text)
    if math.isinf(value):
        raise Rejected("this number does not fit in a DOUBLE", position=at)
    return value
