"""Keeps the cause in ClickHouse's messages, without what only describes how we ran a statement."""

import re

_NOISE = re.compile(
    r"""
      # The statement as we rewrote it, and as ClickHouse compiled it.
      [.:]?\ [Ii]n\ (?:scope|query)\ \(*(?:SELECT|WITH)\ .*?
        (?= \.\ Maybe\ you\ meant | :\ while\ pushing\ to\ view\ (?!_tailrace) | $ )
    | :\ while\ executing\ 'FUNCTION\ .*?
        (?= :\ while\ pushing\ to\ view\ (?!_tailrace) | :\ \(at\ row\ \d+\) | $ )
    | :\ While\ executing\ \w+ (?=:|$)
    | :\ while\ pushing\ to\ view\ _tailrace\.\w+
    | \s*:\ \(in\ file/uri\ /dev/fd/\d+\)
    | \s*:\ data\ for\ INSERT\ was\ parsed\ from\ file
    | \s*:\ Could\ not\ print\ diagnostic\ info[^\n]*
    """,
    re.VERBOSE | re.DOTALL,
)
_TABLE_ID = re.compile(r"(?<=table )(\S+) \([0-9a-f-]{36}\)")
_INLET = re.compile(r"table _tailrace\.inlet_\w+")
_SYNTAX = re.compile(
    r"(?P<kind>[\w ]*?):? ?Syntax error(?P<note> \([^)]*\))?: failed at position (?P<at>\d+)"
    r"(?: \((?P<token>.+?)\))??(?: \(line \d+, col \d+\))?: (?P<rest>.*)",
    re.DOTALL,
)
_DETAIL = re.compile(r".*\. (Expected .*|Unmatched .*)", re.DOTALL)
_MOST_EXPECTED = 4
CURLY_QUOTES = "\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u00ab\u00bb"


def without_noise(message: str) -> str:
    return _INLET.sub("the table", _TABLE_ID.sub(r"\1", _NOISE.sub("", message))).rstrip()


def curly_quote(character: str) -> str:
    return f"{character} is a curly quote; write straight ones, as in 'text' and `name`"


def syntax_error(message: str) -> tuple[str, int] | None:
    """A short form of a syntax error, and the byte that it is at."""
    if not (found := _SYNTAX.match(message)):
        return None
    token = found["token"] or found["rest"][:1]
    detail = match[1].rstrip(". ") if (match := _DETAIL.match(found["rest"])) else found["kind"]
    if token and token[0] in CURLY_QUOTES:
        detail = curly_quote(token[0])
    elif detail.count(", ") >= _MOST_EXPECTED:
        detail = ""
    place = "the end of the statement" if token == "end of query" else token[:40]
    summary = f"Syntax error{found['note'] or ''} at {place}"
    return f"{summary}. {detail}" if detail else summary, int(found["at"]) - 1
