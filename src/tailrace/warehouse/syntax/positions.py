"""Finds the place in a statement that an error is about."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from tailrace.errors import Position, TailraceError
from tailrace.warehouse.syntax.lexer import tokens

# How ClickHouse's messages and ours bring in the name at fault.
_NAMED = re.compile(
    r"(?:identifier|function(?: with name)?|table(?! or| called)|database|setting|column|engine"
    r"|format|family:|called) (?:`([^`]+)`|'([^']+)'|([\w.]*\w))",
    re.IGNORECASE,
)


def position_at(text: str, index: int, length: int = 1) -> Position:
    return Position(text.count("\n", 0, index) + 1, index - text.rfind("\n", 0, index), length)


@contextmanager
def pointing_at_names(text: str) -> Iterator[None]:
    """ClickHouse places only syntax errors, so others get the first use of the name at fault."""
    try:
        yield
    except TailraceError as error:
        if not error.position:
            _point_at_name(error, text)
        raise


def _point_at_name(error: TailraceError, text: str) -> None:
    summary = re.split(r"[.:] (?:In scope|While )| in scope ", error.message[:1000])[0]
    matches = _NAMED.findall(summary)
    names = [
        "".join(groups).rpartition(".")[2] for groups in sorted(matches, key=lambda g: bool(g[2]))
    ]
    places = {} if not names else _places(text)
    if place := next((places[name] for name in names if name in places), None):
        error.position, error.sql = position_at(text, *place), text


def _places(text: str) -> dict[str, tuple[int, int]]:
    places: dict[str, tuple[int, int]] = {}
    for token in tokens(text):
        written = text[token.start : token.end]
        places.setdefault(written.strip('`"'), (token.start, len(written)))
    return places
