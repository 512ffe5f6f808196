"""ClickHouse's exceptions as our kinds of error, and our errors as ClickHouse's codes.

Messages keep their cause, and lose what only describes how we ran the statement.
"""

import re

from tailrace.errors import (
    Denied,
    LimitExceeded,
    NotFound,
    Rejected,
    TailraceError,
    Unavailable,
    Unsupported,
)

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


class ClickHouseError(TailraceError):
    """An error with a ClickHouse code. Each one is also one of the ordinary kinds."""

    code: int
    name: str


class _Rejected(ClickHouseError, Rejected): ...


class _NotFound(ClickHouseError, NotFound): ...


class _LimitExceeded(ClickHouseError, LimitExceeded): ...


class _Denied(ClickHouseError, Denied): ...


class _Unavailable(ClickHouseError, Unavailable): ...


class _Unsupported(ClickHouseError, Unsupported): ...


_KNOWN: dict[str, tuple[int, type[ClickHouseError]]] = {
    "BAD_ARGUMENTS": (36, _Rejected),
    "UNKNOWN_FUNCTION": (46, _NotFound),
    "UNKNOWN_IDENTIFIER": (47, _NotFound),
    "NOT_IMPLEMENTED": (48, _Unsupported),
    "UNKNOWN_STORAGE": (56, _NotFound),
    "TABLE_ALREADY_EXISTS": (57, _Rejected),
    "UNKNOWN_TABLE": (60, _NotFound),
    "SYNTAX_ERROR": (62, _Rejected),
    "UNKNOWN_FORMAT": (73, _NotFound),
    "CANNOT_READ_FROM_FILE_DESCRIPTOR": (74, _Unavailable),
    "CANNOT_WRITE_TO_FILE_DESCRIPTOR": (75, _Unavailable),
    "CANNOT_OPEN_FILE": (76, _Unavailable),
    "UNKNOWN_DATABASE": (81, _NotFound),
    "CANNOT_FSYNC": (204, _Unavailable),
    "UNKNOWN_SETTING": (115, _NotFound),
    "NO_ELEMENTS_IN_CONFIG": (139, _NotFound),
    "TOO_MANY_ROWS": (158, _LimitExceeded),
    "TIMEOUT_EXCEEDED": (159, _LimitExceeded),
    "READONLY": (164, _Denied),
    "TOO_DEEP_AST": (167, _LimitExceeded),
    "TOO_BIG_AST": (168, _LimitExceeded),
    "TOO_MANY_SIMULTANEOUS_QUERIES": (202, _Unavailable),
    "NETWORK_ERROR": (210, _Unavailable),
    "QUERY_WITH_SAME_ID_IS_ALREADY_RUNNING": (216, _Rejected),
    "QUERY_IS_TOO_LARGE": (229, _LimitExceeded),
    "MEMORY_LIMIT_EXCEEDED": (241, _LimitExceeded),
    "NOT_ENOUGH_SPACE": (243, _Unavailable),
    "TOO_MANY_PARTS": (252, _Unavailable),
    "CANNOT_DECOMPRESS": (271, _Rejected),
    "TOO_DEEP_RECURSION": (306, _LimitExceeded),
    "TOO_MANY_BYTES": (307, _LimitExceeded),
    "SESSION_NOT_FOUND": (372, _NotFound),
    "SESSION_IS_LOCKED": (373, _Rejected),
    "QUERY_WAS_CANCELLED": (394, _Rejected),
    "TOO_MANY_ROWS_OR_BYTES": (396, _LimitExceeded),
    "SETTING_CONSTRAINT_VIOLATION": (452, _LimitExceeded),
    "UNKNOWN_QUERY_PARAMETER": (456, _Rejected),
    "ACCESS_DENIED": (497, _Denied),
    "LIMIT_EXCEEDED": (290, _LimitExceeded),
    "CLUSTER_DOESNT_EXIST": (701, _NotFound),
    "UNKNOWN_EXCEPTION": (1002, _Rejected),
}
_BY_CODE = dict(_KNOWN.values())
_OF_KIND = (
    (Denied, "ACCESS_DENIED"),
    (NotFound, "UNKNOWN_TABLE"),
    (LimitExceeded, "LIMIT_EXCEEDED"),
    (Unsupported, "NOT_IMPLEMENTED"),
    (Unavailable, "NETWORK_ERROR"),
    (Rejected, "BAD_ARGUMENTS"),
)
_PREFIX = re.compile(r"(?:Code: (\d+)\. DB::\w*Exception: )+")
_SUFFIX = re.compile(r"(?:\.? \(([A-Z][A-Z0-9_]+)\)(?: \(version [^)]*\)+)?){1,4}\s*$")


def failure(name: str, message: str, *, hint: str | None = None) -> ClickHouseError:
    """An error of ours that clients know by one of ClickHouse's names."""
    code, kind = _KNOWN[name]
    error = kind(message, hint=hint)
    error.code, error.name = code, name
    return error


def translate(raised: Exception) -> ClickHouseError:
    # chDB cannot make a str of a message that quotes bytes which are not UTF-8.
    text = str(raised)
    if isinstance(raised, UnicodeDecodeError):
        text = raised.object.decode(errors="replace")
    prefix, suffix = _PREFIX.search(text), _SUFFIX.search(text)
    code = int(prefix[1]) if prefix else 1002
    message = text[prefix.end() if prefix else 0 : suffix.start() if suffix else None]
    error = _BY_CODE.get(code, _Rejected)(without_noise(message))
    error.code, error.name = code, suffix[1] if suffix else "UNKNOWN_EXCEPTION"
    return error


def code_of(error: Exception) -> tuple[int, str]:
    if isinstance(error, ClickHouseError):
        return error.code, error.name
    name = next((name for kind, name in _OF_KIND if isinstance(error, kind)), "UNKNOWN_EXCEPTION")
    return _KNOWN[name][0], name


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
