"""Cuts a script into statements without parsing them, since one may DEFINE what the next uses."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tailrace.errors import Position
from tailrace.sql.lexer import QUOTED, SKIPPED, STRING

# A quote or comment that is never closed takes the rest, and the parser reports it.
_PART = re.compile(
    rf"(?P<skipped>{SKIPPED})|{STRING}|{QUOTED}|(?:['`\"]|/\*).*|[^-/;'`\"\s]++|.", re.DOTALL
)


class Piece(NamedTuple):
    text: str
    """One statement, with its semicolon and without the comments before it."""
    origin: Position


def split(script: str) -> Iterator[Piece]:
    line, line_start, counted = 1, 0, 0
    for start, end in _spans(script):
        line += script.count("\n", counted, start)
        line_start = max(line_start, script.rfind("\n", counted, start) + 1)
        counted = start
        yield Piece(script[start:end], Position(line, start - line_start + 1))


def _spans(script: str) -> Iterator[tuple[int, int]]:
    start, end = None, 0
    for part in _PART.finditer(script):
        if part.lastgroup:
            continue
        end = part.end()
        if part.group() != ";":
            start = part.start() if start is None else start
        elif start is not None:
            yield start, end
            start = None
    if start is not None:
        yield start, end
