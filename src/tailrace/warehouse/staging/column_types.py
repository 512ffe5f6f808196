"""ClickHouse's types as `system.columns` gives them, and checks that a value fits one."""

import re
from dataclasses import dataclass

from tailrace.warehouse.names import literal, quote, unescape

_TOKEN = re.compile(r"'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|[(),]|[^\s(),'`]+", re.DOTALL)
_TRANSPARENT = ("Nullable", "LowCardinality", "SimpleAggregateFunction")

_UINT32_MAX = 2**32 - 1
_LAST_DAY = {"Date": 2**16 - 1, "DateTime": _UINT32_MAX // 86400}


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
    """An expression for a view's column that fails where storing it as `wanted` would wrap."""
    name = quote(column)
    overflow = _overflow(name, parse_type(given).core, parse_type(wanted).core)
    if not overflow:
        return name
    reason = literal(f"column {column}: the value does not fit {wanted}")
    check = f"throwIf(ifNull({overflow}, 0), {reason})"
    return f"if({check} = 0, {name}, defaultValueOfArgumentType({name}))"


def _overflow(value: str, given: ColumnType, wanted: ColumnType, depth: int = 0) -> str | None:
    """A condition that holds when the value is outside the wanted type, if it can be."""
    if given == wanted:
        return None
    if given.name == wanted.name == "Array":
        item = f"_tailrace_item{depth}"
        inner = _overflow(item, given.arguments[0].core, wanted.arguments[0].core, depth + 1)
        return inner and f"arrayExists({item} -> ifNull({inner}, 0), {value})"
    if wanted.name == "Float32" and given.name == "Float64":
        return f"(isFinite({value}) AND isInfinite(toFloat32({value})))"
    if wanted.name in _LAST_DAY and given.name in ("Date", "Date32"):
        return f"NOT (toInt32({value}) BETWEEN 0 AND {_LAST_DAY[wanted.name]})"
    if wanted.name == "Date" and given.name == "DateTime64":
        return f"NOT (toInt32(toDate32({value})) BETWEEN 0 AND {_LAST_DAY['Date']})"
    bounds = (0, _UINT32_MAX) if wanted.name in _LAST_DAY else wanted.integer_range
    return _outside(value, given, wanted, *bounds) if bounds else None


def _outside(value: str, given: ColumnType, wanted: ColumnType, low: int, high: int) -> str | None:
    if held := given.integer_range:
        return f"({value} < {low} OR {value} > {high})" if held[0] < low or held[1] > high else None
    if given.name in ("Float32", "Float64", "Decimal", "DateTime64"):
        return f"NOT (toFloat64({value}) > {low - 1} AND toFloat64({value}) < {high + 1})"
    if given.name == "String" and wanted.integer_range:
        return f"({value} IS NOT NULL AND accurateCastOrNull({value}, '{wanted.name}') IS NULL)"
    return None
