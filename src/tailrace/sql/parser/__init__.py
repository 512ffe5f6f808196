"""Reads text into a tree, by recursive descent. Any text gives a tree or a positioned error."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from tailrace.errors import LimitExceeded, Position, TailraceError
from tailrace.sql import tree
from tailrace.sql.lexer import START, tokenize
from tailrace.sql.limits import MAX_STATEMENT_LENGTH
from tailrace.sql.parser.cursor import Cursor
from tailrace.sql.parser.expressions import expression
from tailrace.sql.parser.literals import duration
from tailrace.sql.parser.queries import query
from tailrace.sql.parser.statements import statement
from tailrace.sql.parser.types import written_type
from tailrace.sql.statements import Statement
from tailrace.sql.variables import substitute

T = TypeVar("T")


def parse(
    text: str, variables: Mapping[str, str] | None = None, origin: Position = START
) -> Statement:
    """One statement. Positions count from `origin`, its place in a longer script."""
    return _whole(statement, text, variables, origin)


def parse_query(text: str) -> tree.Select:
    return _whole(query, text)


def parse_expression(text: str) -> tree.Expression:
    return _whole(expression, text)


def parse_type(text: str) -> tree.Type:
    return _whole(written_type, text)


def parse_name(text: str) -> str:
    """A name as a statement would read it: in upper case unless it is quoted."""
    return _whole(Cursor.any_name, text)


def parse_duration(text: str) -> int:
    """The milliseconds in text such as `30 SECONDS`."""
    return _whole(duration, text)


def _whole(
    rule: Callable[[Cursor], T],
    text: str,
    variables: Mapping[str, str] | None = None,
    origin: Position = START,
) -> T:
    if len(text) > MAX_STATEMENT_LENGTH:
        raise LimitExceeded(
            f"the statement has {len(text)} characters, and the limit is {MAX_STATEMENT_LENGTH}",
            position=origin,
        )
    try:
        cursor = Cursor(substitute(tokenize(text, origin), variables or {}), query)
        result = rule(cursor)
        cursor.finish()
    except TailraceError as error:
        if origin == START:
            error.sql = text
        raise
    return result
