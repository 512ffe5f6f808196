"""Just enough lexing to find where statements and their inline data begin and end.

Nothing that keeps the SQL guard closed depends on agreeing with ClickHouse here: whatever is
cut out is parsed by ClickHouse, and only the tree that it gives back is run.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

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
