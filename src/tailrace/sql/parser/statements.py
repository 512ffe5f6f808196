"""Chooses a statement's rule by its first word, and parses those that define nothing."""

from collections.abc import Callable
from functools import partial
from typing import Literal, get_args

from tailrace.errors import Position, Rejected, did_you_mean
from tailrace.sql import statements as st
from tailrace.sql.parser import connectors, definitions
from tailrace.sql.parser.cursor import Cursor
from tailrace.sql.parser.literals import duration, whole_number
from tailrace.sql.parser.queries import query
from tailrace.sql.tree import Select

_LISTINGS: tuple[st.Listing, ...] = get_args(st.Listing)


def statement(cursor: Cursor) -> st.Statement:
    if cursor.at_query() or cursor.at("("):
        return query(cursor)
    kind, word, _, start = cursor.token
    if kind != "word" or word not in _RULES:
        hint = did_you_mean(word, FIRST_WORDS) if kind == "word" else None
        raise cursor.unexpected("a statement, such as SELECT, CREATE or SHOW", hint)
    cursor.advance()
    return _RULES[word](cursor, start)


def _show(cursor: Cursor, start: Position) -> st.Statement:
    if cursor.at("CONNECTOR") or connectors.is_next(cursor, "CONNECTORS"):
        return connectors.show(cursor, start)
    everything = cursor.accept("ALL", "TOPICS")
    what: st.Listing = "TOPICS" if everything else cursor.expect_any(*_LISTINGS)
    extended = what in ("STREAMS", "TABLES", "TOPICS", "QUERIES") and cursor.accept("EXTENDED")
    return st.Show(what, extended, everything, position=start)


def _describe(cursor: Cursor, start: Position) -> st.Statement:
    if cursor.at_name(skip=1) and not cursor.at("EXTENDED", skip=1):
        if cursor.accept("CONNECTOR"):
            return st.DescribeConnector(cursor.name(), position=start)
        if cursor.accept("FUNCTION"):
            at = cursor.token.position
            return st.DescribeFunction(cursor.name().upper(), position=at)
    if listing := cursor.accept_any(("STREAMS", "TABLES")):
        kind: st.SourceKind = "STREAM" if listing == "STREAMS" else "TABLE"
        return st.DescribeAll(kind, cursor.accept("EXTENDED"), position=start)
    # Before 0.17, ksqlDB put EXTENDED first, and many guides still do.
    extended = cursor.at_name(skip=1) and cursor.accept("EXTENDED")
    at = cursor.token.position
    name = cursor.name("a stream or table")
    return st.DescribeSource(name, cursor.accept("EXTENDED") or extended, position=at)


def _explain(cursor: Cursor, start: Position) -> st.Statement:
    at = cursor.token.position
    if cursor.at_name() and (cursor.peek(1).kind == "end" or cursor.at(";", skip=1)):
        return st.Explain(cursor.name(), position=at)
    if not any(map(cursor.at, ("SELECT", "WITH", "(", "CREATE", "INSERT"))):
        raise cursor.unexpected("a query's id, or a statement with a SELECT")
    subject = statement(cursor)
    if not isinstance(subject, Select | st.CreateAsSelect | st.InsertSelect):
        raise Rejected("EXPLAIN takes a query's id, or a statement with a SELECT", position=at)
    return st.Explain(subject, position=start)


def _print(cursor: Cursor, _: Position) -> st.Statement:
    at = cursor.token.position
    topic = _outside_name(cursor, "a topic")
    from_beginning = cursor.accept("FROM", "BEGINNING")
    interval = _positive(cursor) if cursor.accept_any(("INTERVAL", "SAMPLE")) else None
    limit = whole_number(cursor) if cursor.accept("LIMIT") else None
    return st.PrintTopic(topic, from_beginning, interval, limit, position=at)


def _positive(cursor: Cursor) -> int:
    at = cursor.token.position
    if number := whole_number(cursor):
        return number
    raise Rejected("the interval must be at least 1", position=at)


def _outside_name(cursor: Cursor, what: str) -> str:
    """A topic or a subject. It keeps its letter case, and may have dots and dashes unquoted."""
    if cursor.token.kind in ("string", "quoted"):
        return cursor.advance().value
    if cursor.token.kind in ("symbol", "end"):
        raise cursor.unexpected(what)
    parts = [cursor.advance()]
    while cursor.token.kind in ("word", "integer", "decimal", "float") or (
        cursor.at(".") or cursor.at("-")
    ):
        last, following = parts[-1].position, cursor.token.position
        if (following.line, following.column) != (last.line, last.column + last.length):
            break
        parts.append(cursor.advance())
    return "".join(part.text for part in parts)


def _control(
    action: Literal["TERMINATE", "PAUSE", "RESUME"], cursor: Cursor, _: Position
) -> st.Statement:
    at = cursor.token.position
    query_id = None if cursor.accept("ALL") else cursor.name("a query's id or ALL")
    return st.ControlQuery(action, query_id, position=at)


def _set(cursor: Cursor, _: Position) -> st.Statement:
    at = cursor.token.position
    name = cursor.string("a property's name in single quotes")
    cursor.expect("=")
    return st.SetProperty(name, cursor.string("a value in single quotes"), position=at)


def _unset(cursor: Cursor, _: Position) -> st.Statement:
    at = cursor.token.position
    return st.SetProperty(cursor.string("a property's name in single quotes"), None, position=at)


def _define(cursor: Cursor, start: Position) -> st.Statement:
    name = _variable_name(cursor)
    cursor.expect("=")
    return st.Define(name, cursor.string("a value in single quotes"), position=start)


def _undefine(cursor: Cursor, start: Position) -> st.Statement:
    return st.Define(_variable_name(cursor), None, position=start)


def _variable_name(cursor: Cursor) -> str:
    if cursor.token.kind != "word" or cursor.token.value[0].isdigit():
        raise cursor.unexpected("a variable's name")
    return cursor.advance().text


def _assert(cursor: Cursor, start: Position) -> st.Statement:
    exists = not cursor.accept("NOT", "EXISTS")
    if cursor.expect_any("TOPIC", "SCHEMA") == "TOPIC":
        topic, given = _outside_name(cursor, "a topic"), definitions.properties(cursor)
        return st.AssertTopic(topic, given, _timeout(cursor), exists, position=start)
    subject = _outside_name(cursor, "a subject") if cursor.accept("SUBJECT") else None
    schema_id = whole_number(cursor) if cursor.accept("ID") else None
    if subject is None and schema_id is None:
        raise cursor.unexpected("SUBJECT or ID")
    return st.AssertSchema(subject, schema_id, _timeout(cursor), exists, position=start)


def _timeout(cursor: Cursor) -> int | None:
    return duration(cursor) if cursor.accept("TIMEOUT") else None


def _run(cursor: Cursor, start: Position) -> st.Statement:
    cursor.expect("SCRIPT")
    return st.RunScript(cursor.string(), position=start)


_RULES: dict[str, Callable[[Cursor, Position], st.Statement]] = {
    "CREATE": definitions.create,
    "INSERT": definitions.insert,
    "DELETE": definitions.delete,
    "ALTER": definitions.alter,
    "DROP": definitions.drop,
    "SHOW": _show,
    "LIST": _show,
    "DESCRIBE": _describe,
    "EXPLAIN": _explain,
    "PRINT": _print,
    "TERMINATE": partial(_control, "TERMINATE"),
    "PAUSE": partial(_control, "PAUSE"),
    "RESUME": partial(_control, "RESUME"),
    "SET": _set,
    "UNSET": _unset,
    "DEFINE": _define,
    "UNDEFINE": _undefine,
    "ASSERT": _assert,
    "RUN": _run,
}
FIRST_WORDS = ("SELECT", "WITH", *_RULES)
