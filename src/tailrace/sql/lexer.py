"""Cuts a statement's text into tokens."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tailrace.errors import Position, Rejected

Kind = Literal[
    "word", "quoted", "string", "integer", "decimal", "float", "symbol", "variable", "end"
]

RESERVED = frozenset(
    {
        *("AND", "AS", "BETWEEN", "BY", "CASE", "CAST", "CREATE", "DISTINCT", "ELSE", "END"),
        *("FALSE", "FROM", "FULL", "GROUP", "HAVING", "IN", "INNER", "INSERT", "INTO", "IS"),
        *("JOIN", "LEFT", "LIKE", "LIMIT", "NOT", "NULL", "ON", "OR", "OUTER", "RIGHT"),
        *("SELECT", "THEN", "TRUE", "VALUES", "WHEN", "WHERE", "WINDOW", "WITH", "WITHIN"),
    }
)
"""Words that are names only when quoted."""

SKIPPED = r"[\s\ufeff]++|--[^\r\n]*+|/\*.*?\*/"
STRING = r"'(?:[^']++|'')*+'"
QUOTED = r'`(?:[^`]++|``)*+`|"(?:[^"]++|"")*+"'

_TOKEN = re.compile(
    rf"""(?P<skipped>{SKIPPED})
      | (?P<float>(?:[0-9]++\.?[0-9]*+|\.[0-9]++)[eE][+-]?[0-9]++(?![A-Za-z_@]))
      | (?P<decimal>[0-9]++\.[0-9]*+|\.[0-9]++)
      | (?P<integer>[0-9]++(?![A-Za-z_@]))
      | (?P<word>[A-Za-z0-9_][A-Za-z0-9_@]*+)
      | (?P<string>{STRING})
      | (?P<quoted>{QUOTED})
      | (?P<variable>\$\{{[A-Za-z_][A-Za-z0-9_@]*+\}})
      | (?P<symbol><>|!=|<=|>=|\|\||:=|->|=>|/(?!\*)|[-+*%=<>(),.;\[\]])""",
    re.VERBOSE | re.DOTALL,
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_CURLY_QUOTES = "\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u00ab\u00bb\u2032\u2033\u00b4"
_UNCLOSED = {"'": "string", "`": "quoted name", '"': "quoted name", "/": "comment"}

START = Position(1, 1)


class Token(NamedTuple):
    kind: Kind
    value: str
    """A word in upper case, or a string or quoted name without its quotes."""
    text: str
    position: Position


def tokenize(text: str, origin: Position = START) -> Iterator[Token]:
    """The tokens of `text`, which starts at `origin`. The last is of the kind `end`."""
    offset, line, line_start = 0, origin.line, 1 - origin.column
    position = Position(origin.line, origin.column, 0)
    while offset < len(text):
        found = _TOKEN.match(text, offset)
        if found is None:
            raise _unreadable(text[offset], Position(line, offset - line_start + 1))
        raw = found.group()
        if found.lastgroup != "skipped":
            position = Position(line, offset - line_start + 1, len(raw))
            yield _token(found, position)
        if "\n" in raw:
            line += raw.count("\n")
            line_start = offset + raw.rindex("\n") + 1
        offset = found.end()
    yield Token("end", "", "", Position(position.line, position.column + position.length))


def _token(found: re.Match[str], position: Position) -> Token:
    raw = value = found.group()
    kind: Kind = found.lastgroup  # type: ignore[assignment]
    if kind == "word":
        value = raw.upper()
    elif kind in ("string", "quoted"):
        if _SURROGATE.search(raw):
            raise Rejected("this text is not valid Unicode", position=position)
        value = raw[1:-1].replace(raw[0] * 2, raw[0])
    elif kind == "variable":
        value = raw[2:-1]
    return Token(kind, value, raw, position)


def _unreadable(character: str, position: Position) -> Rejected:
    if character in _UNCLOSED:
        return Rejected(f"this {_UNCLOSED[character]} is never closed", position=position)
    if character in _CURLY_QUOTES:
        return Rejected(
            f"{character} is a curly quote, which SQL does not use",
            hint="write straight quotes: 'text' for a string and `name` for a name",
            position=position,
        )
    name = unicodedata.name(character, f"U+{ord(character):04X}")
    shown = f"{character} ({name})" if character.isprintable() else name
    hint = "put a name with such letters in backticks" if character.isalpha() else None
    return Rejected(f"unexpected character {shown}", hint=hint, position=position)
