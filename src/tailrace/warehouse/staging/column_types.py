"""ClickHouse's types as `system.columns` gives them, and checks that a value fits one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tailrace.warehouse.names import literal, quote, unescape

_TOKEN = re.compile(r"'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|[(),]|[^\s(),'`]+", re.DOTALL)
_TRANSPARENT = ("Nullable", "LowCardinality", "SimpleAggregateFunction")

_FRACTIONAL = ("Float32", "Float64", "Decimal")

_UINT32_MAX, _INT64_MAX = 2**32 - 1, 2**63 - 1
_DAY = 86400
_COUNTS = {"Date": (0, 2**16 - 1), "Date32": (-719_528, 2_932_896), "DateTime": (0, _UINT32_MAX)}
"""The days or seconds since 1970 that each type holds. Date32 has the years 0 to 9999."""
_ALL_YEARS = _COUNTS["Date32"][0] * _DAY, (_COUNTS["Date32"][1] + 1) * _DAY - 1
_SECONDS = {
    "Date": (0, 2**16 * _DAY - 1),
    "Date32": _ALL_YEARS,
    "DateTime": _COUNTS["DateTime"],
    "DateTime64": _ALL_YEARS,
}


@dataclass(frozen=True)
class ColumnType:
    """A type, or a literal that is an argument of one."""

    name: str
    arguments: tuple["ColumnType", ...] = ()
    label: str | None = None
    """The name of a tuple's element, or of an enum's number."""

    @property
    def core(self) -> "ColumnType":
        """The type that values are written as."""
        return self.arguments[-1].core if self.name in _TRANSPARENT else self

    @property
    def nullable(self) -> bool:
        return self.name == "Nullable" or (
            self.name in _TRANSPARENT and self.arguments[-1].nullable
        )

    @property
    def integer_range(self) -> tuple[int, int] | None:
        if not (found := re.fullmatch("(U?)Int([0-9]+)", self.name)):
            return None
        bits = int(found[2])
        return (0, 2**bits - 1) if found[1] else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)

    def number(self, index: int) -> int:
        return int(self.arguments[index].name)

    def __str__(self) -> str:
        if not self.arguments or self.name.startswith("Enum"):
            return self.name
        return f"{self.name}({', '.join(map(str, self.arguments))})"


def parse_type(text: str) -> ColumnType:
    return _next_type(_TOKEN.findall(text)[::-1])


def _next_type(tokens: list[str]) -> ColumnType:
    words = []
    while tokens and tokens[-1] not in "(),":
        word = tokens.pop()
        words.append(unescape(word[1:-1]) if word[0] in "'`" else word)
    arguments = []
    if tokens and tokens[-1] == "(":
        while tokens.pop() != ")":
            arguments.append(_next_type(tokens))
    label = words[0] if len(words) > 1 else None
    return ColumnType(words[-1] if words else "", tuple(arguments), label)


def guarded(column: str, given: str, wanted: str) -> str:
    """An expression for a view's column that fails where storing it as `wanted` would wrap.

    Digits past the type's precision are dropped, as views that are written for ClickHouse expect.
    """
    name = quote(column)
    overflow = _overflow(name, parse_type(given), parse_type(wanted))
    if not overflow:
        return name
    reason = literal(f"column {column}: the value does not fit {wanted}")
    check = f"throwIf(ifNull({overflow}, 0), {reason})"
    return f"if({check} = 0, {name}, defaultValueOfArgumentType({name}))"


def _overflow(value: str, given: ColumnType, wanted: ColumnType, depth: int = 0) -> str | None:
    """A condition that holds when the value is outside the wanted type, if it can be."""
    given, wanted = given.core, wanted.core
    if given == wanted:
        return None
    if given.name == wanted.name and given.name in ("Array", "Map", "Tuple"):
        found = filter(None, _overflows_inside(value, given, wanted, depth))
        return " OR ".join(f"ifNull({each}, 0)" for each in found) or None
    if wanted.name == "Float32" and given.name == "Float64":
        return f"(isFinite({value}) AND isInfinite(toFloat32({value})))"
    if wanted.name == "Decimal":
        return _too_many_digits(value, given, wanted)
    if wanted.name in _SECONDS:
        return _outside_time(value, given, wanted)
    if wanted.integer_range and given.name == "String":
        return f"({value} IS NOT NULL AND accurateCastOrNull({value}, '{wanted.name}') IS NULL)"
    return wanted.integer_range and _outside(value, given, *wanted.integer_range)


def _overflows_inside(
    value: str, given: ColumnType, wanted: ColumnType, depth: int
) -> Iterator[str | None]:
    if given.name == "Tuple":
        # ClickHouse matches elements by name if the tuples have a name in common.
        named = {each.label: each for each in wanted.arguments if each.label}
        by_name = any(each.label in named for each in given.arguments)
        by_place = dict(enumerate(wanted.arguments))
        for at, each in enumerate(given.arguments):
            if twin := named.get(each.label or "") if by_name else by_place.get(at):
                yield _overflow(f"tupleElement({value}, {at + 1})", each, twin, depth)
        return
    item = f"_tailrace_item{depth}"
    arrays = [value] if given.name == "Array" else [f"mapKeys({value})", f"mapValues({value})"]
    for array, *kinds in zip(arrays, given.arguments, wanted.arguments, strict=True):
        inner = _overflow(item, kinds[0], kinds[1], depth + 1)
        yield inner and f"arrayExists({item} -> ifNull({inner}, 0), {array})"


def _too_many_digits(value: str, given: ColumnType, wanted: ColumnType) -> str | None:
    """ClickHouse checks only that a decimal fits the 32 to 256 bits in which it is stored."""
    whole, scale = wanted.number(0) - wanted.number(1), wanted.number(1)
    if given.name == "Decimal" and given.number(0) - given.number(1) <= whole:
        return None
    if not (given.integer_range or given.name in (*_FRACTIONAL, "String")):
        return None
    most = f"CAST('0{'9' * whole}.{'9' * scale}', '{wanted}')"
    return f"NOT (CAST({value}, 'Nullable({wanted})') BETWEEN -{most} AND {most})"


def _outside_time(value: str, given: ColumnType, wanted: ColumnType) -> str | None:
    low, high = _SECONDS[wanted.name]
    if wanted.name == "DateTime64":
        most = _INT64_MAX // 10 ** wanted.number(0)
        low, high = max(low, -most), min(high, most)
    if given.name == "String":
        value, given = f"toDateTime64OrNull({value}, 0, 'UTC')", ColumnType("DateTime64")
    if given.name in ("Date", "Date32"):
        return f"NOT (toInt32({value}) BETWEEN {-(-low // _DAY)} AND {high // _DAY})"
    if wanted.name in ("Date", "Date32"):
        if given.name == "DateTime64":
            return f"NOT (toInt32(toDate32({value})) BETWEEN {low // _DAY} AND {high // _DAY})"
        # A small number counts days, and a large one seconds.
        low, high = low // _DAY, _UINT32_MAX if wanted.name == "Date" else high
    return _outside(value, given, low, high)


def _outside(value: str, given: ColumnType, low: int, high: int) -> str | None:
    if held := given.integer_range or _COUNTS.get(given.name):
        number = value if given.integer_range else f"toInt64({value})"
        fits = low <= held[0] and held[1] <= high
        return None if fits else f"({number} < {low} OR {number} > {high})"
    if given.name in (*_FRACTIONAL, "DateTime64"):
        return f"NOT (toFloat64({value}) > {low - 1} AND toFloat64({value}) < {high + 1})"
    return None
