"""ClickHouse's types, parsed from the spelling that `system.columns` gives them."""

import re
from dataclasses import dataclass

from tailrace.warehouse.staging.escapes import unescape

_TOKEN = re.compile(r"'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|[(),]|[^\s(),'`]+", re.DOTALL)
_TRANSPARENT = ("Nullable", "LowCardinality", "SimpleAggregateFunction")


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
