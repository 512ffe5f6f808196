"""Just enough lexing to find where statements and their inline data begin and end.

Nothing that keeps the SQL guard closed depends on agreeing with ClickHouse here: whatever is
cut out is parsed by ClickHouse, and only the tree that it gives back is run.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tailrace.errors import Position, TailraceError

_TOKEN = re.compile(
    r"""
      (?P<space>   \s+ | (?: -- | // | \#[ !] ) [^\n]* )
    | (?P<comment> /\* )
    | (?P<quoted>  '(?:[^'\\]++|\\.|'')*+' | "(?:[^"\\]++|\\.|"")*+" | `(?:[^`\\]++|\\.|``)*+`
                 | (?P<tag>\$\w{0,64}\$) .*? (?: (?P=tag) | \Z ) )
    | (?P<word>    [\w$]+ )
    | (?P<unclosed> ['"`] .* )
    | (?P<mark>    . )
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_BEFORE_DATA = re.compile(r"[ \t\f]*\r?\n?")
_BLANK_LINE = re.compile(r"\r?\n\r?\n")
_NAMES_FOLLOW = {"INTO", "TABLE", "FUNCTION", "FROM", "JOIN", "SELECT", "AS", "BY", ".", ","}
_NOT_FORMATS = {"FROM", "AS", "AND", "OR", "IN", "LIKE", "IS", "FORMAT", "LIMIT", "WHERE", "ORDER"}

# How ClickHouse's messages and ours bring in the name at fault.
_NAMED = re.compile(
    r"(?:identifier|function(?: with name)?|table(?! or| called)|database|setting|column|engine"
    r"|format|family:|called) (?!identifier |engine )(?:`([^`]+)`|'([^']+)'|([\w.]*\w))",
    re.IGNORECASE,
)


class Token(NamedTuple):
    text: str
    """In upper case, if it is a bare word."""
    start: int
    end: int
    depth: int
    """Of parentheses. A parenthesis is outside the pair that it belongs to."""


def tokens(text: str, start: int = 0) -> Iterator[Token]:
    depth = 0
    while match := _TOKEN.match(text, start):
        start = match.end()
        if match.lastgroup == "comment":
            start = _comment_end(text, start)
        elif match.lastgroup != "space":
            found = match[0].upper() if match.lastgroup == "word" else match[0]
            depth -= found == ")"
            yield Token(found, match.start(), start, depth)
            depth += found == "("


def _comment_end(text: str, start: int) -> int:
    depth = 1
    for edge in _COMMENT_EDGE.finditer(text, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return len(text)


def data_start(text: str, start: int = 0) -> int | None:
    """Where the inline data of an INSERT begins, or None if the statement can have none."""
    stream = (token for token in tokens(text, start) if token.depth == 0)
    previous = next(stream, None)
    if previous is None or previous.text != "INSERT":
        return None
    selects = after_format = False
    for token in stream:
        if token.text == ";":
            break
        if after_format and token.text.isidentifier() and token.text not in _NOT_FORMATS:
            padding = _BEFORE_DATA.match(text, token.end)
            return padding.end() if padding else token.end
        is_keyword = previous.text not in _NAMES_FOLLOW
        if token.text == "VALUES" and is_keyword and not selects:
            return token.end
        selects |= token.text in ("SELECT", "WITH")
        after_format = token.text == "FORMAT" and is_keyword
        previous = token
    return None


def statement_end(text: str, start: int = 0) -> int:
    """In a script: the index just past the statement that begins at `start`, and its `;`.

    Inline data that is not Values or JSON may hold any character, so a blank line ends it.
    """
    data = data_start(text, start)
    if data is not None:
        format = text[start:data].split()[-1].upper()
        if not format.endswith("VALUES") and "JSON" not in format:
            blank = _BLANK_LINE.search(text, data)
            return blank.start() if blank else len(text)
    return next((token.end for token in tokens(text, start) if token.text == ";"), len(text))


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
