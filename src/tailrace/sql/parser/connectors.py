"""Parses the statements about Kafka Connect's connectors."""

from tailrace.errors import Position, Rejected
from tailrace.sql import statements as st
from tailrace.sql.parser.cursor import Cursor
from tailrace.sql.parser.literals import literal

_KINDS: tuple[st.ConnectorKind, ...] = ("SOURCE", "SINK")


def is_next(cursor: Cursor, word: str) -> bool:
    return cursor.at(word) or any(cursor.at(kind, word) for kind in _KINDS)


def create(cursor: Cursor, _: Position) -> st.Statement:
    kind = cursor.expect_any(*_KINDS)
    cursor.expect("CONNECTOR")
    if_not_exists, at = cursor.accept("IF", "NOT", "EXISTS"), cursor.token.position
    name = cursor.name("a name for the connector")
    cursor.expect("WITH")
    try:
        cursor.expect("(")
        config = cursor.separated(_setting)
        cursor.expect(")")
        is_whole = cursor.token.kind == "end" or cursor.at(";")
    except Rejected:
        is_whole = False
    if not is_whole:
        # The usual error quotes what it found, which may be a password.
        raise Rejected(
            "expected the connector's settings, as in ('name' = 'value', 'other' = 'value')",
            position=cursor.token.position,
        )
    return st.CreateConnector(kind, name, config, if_not_exists, position=at)


def _setting(cursor: Cursor) -> st.Property:
    at = cursor.token.position
    name = cursor.string() if cursor.token.kind == "string" else cursor.name()
    cursor.expect("=")
    return st.Property(name, literal(cursor), position=at)


def show(cursor: Cursor, start: Position) -> st.Statement:
    if cursor.accept("CONNECTOR"):
        cursor.expect("PLUGINS")
        return st.ShowConnectorPlugins(position=start)
    kind = cursor.accept_any(_KINDS)
    cursor.expect("CONNECTORS")
    return st.ShowConnectors(kind, position=start)


def drop(cursor: Cursor) -> st.Statement:
    if_exists, at = cursor.accept("IF", "EXISTS"), cursor.token.position
    return st.DropConnector(cursor.name("a connector"), if_exists, position=at)
