"""Parses CREATE, INSERT, DELETE, ALTER and DROP."""

from tailrace.errors import Position
from tailrace.sql import statements as st
from tailrace.sql.parser import connectors
from tailrace.sql.parser.cursor import Cursor
from tailrace.sql.parser.expressions import expression
from tailrace.sql.parser.literals import literal
from tailrace.sql.parser.queries import query
from tailrace.sql.parser.types import written_type
from tailrace.sql.tree import Expression

_KINDS: tuple[st.SourceKind, ...] = ("STREAM", "TABLE")


def create(cursor: Cursor, start: Position) -> st.Statement:
    if connectors.is_next(cursor, "CONNECTOR"):
        return connectors.create(cursor, start)
    if cursor.accept("TYPE"):
        if_not_exists = cursor.accept("IF", "NOT", "EXISTS")
        name = cursor.name("a name for the type")
        cursor.expect("AS")
        return st.CreateType(name, written_type(cursor), if_not_exists, position=start)
    or_replace = cursor.accept("OR", "REPLACE")
    if cursor.accept("VIEW"):
        if_not_exists, at = cursor.accept("IF", "NOT", "EXISTS"), cursor.token.position
        name = cursor.name("a name for the view")
        cursor.expect("AS")
        return st.CreateView(name, query(cursor), or_replace, if_not_exists, position=at)
    read_only = cursor.accept("SOURCE")
    kind = cursor.expect_any(*_KINDS)
    if_not_exists = cursor.accept("IF", "NOT", "EXISTS")
    at = cursor.token.position
    name = cursor.name(f"a name for the {kind.lower()}")
    columns = cursor.separated(_column) if cursor.accept("(") else ()
    if columns:
        cursor.expect(")")
    given = properties(cursor)
    if columns or read_only or not cursor.accept("AS"):
        flags = (or_replace, if_not_exists, read_only)
        return st.CreateSource(kind, name, columns, given, *flags, position=at)
    return st.CreateAsSelect(
        kind, name, given, query(cursor), or_replace, if_not_exists, position=at
    )


def _column(cursor: Cursor) -> st.ColumnDefinition:
    at = cursor.token.position
    name, of = cursor.name("a column's name"), written_type(cursor)
    if cursor.accept("PRIMARY"):
        cursor.expect("KEY")
        return st.ColumnDefinition(name, of, "PRIMARY KEY", position=at)
    if cursor.accept("KEY"):
        return st.ColumnDefinition(name, of, "KEY", position=at)
    if cursor.accept("HEADERS"):
        return st.ColumnDefinition(name, of, "HEADERS", position=at)
    if cursor.accept("HEADER"):
        cursor.expect("(")
        header = cursor.string()
        cursor.expect(")")
        return st.ColumnDefinition(name, of, "HEADER", header, position=at)
    return st.ColumnDefinition(name, of, position=at)


def properties(cursor: Cursor) -> tuple[st.Property, ...]:
    if not cursor.accept("WITH"):
        return ()
    cursor.expect("(")
    given = cursor.separated(_property)
    cursor.expect(")")
    return given


def _property(cursor: Cursor) -> st.Property:
    at = cursor.token.position
    name = cursor.string() if cursor.token.kind == "string" else cursor.name("a property")
    cursor.expect("=")
    return st.Property(name.upper(), literal(cursor), position=at)


def insert(cursor: Cursor, _: Position) -> st.Statement:
    cursor.expect("INTO")
    at = cursor.token.position
    target = cursor.name("a stream or table")
    if cursor.at_query() or (cursor.at("(") and cursor.at_query(skip=1)):
        given = properties(cursor) if cursor.at("WITH", "(") else ()
        return st.InsertSelect(target, given, query(cursor), position=at)
    columns = cursor.separated(Cursor.name) if cursor.accept("(") else ()
    if columns:
        cursor.expect(")")
    cursor.expect("VALUES")
    return st.InsertValues(target, columns, cursor.separated(_row), position=at)


def _row(cursor: Cursor) -> tuple[Expression, ...]:
    cursor.expect("(")
    return cursor.until(")", expression)


def delete(cursor: Cursor, _: Position) -> st.Statement:
    cursor.expect("FROM")
    at, target = cursor.token.position, cursor.name("a table")
    return st.Delete(target, expression(cursor) if cursor.accept("WHERE") else None, position=at)


def alter(cursor: Cursor, start: Position) -> st.Statement:
    if cursor.accept("SYSTEM"):
        name = cursor.string()
        cursor.expect("=")
        return st.AlterSystem(name, cursor.string(), position=start)
    kind = cursor.expect_any(*_KINDS)
    at = cursor.token.position
    return st.AlterSource(kind, cursor.name(), cursor.separated(_added_column), position=at)


def _added_column(cursor: Cursor) -> st.ColumnDefinition:
    cursor.expect("ADD")
    cursor.accept("COLUMN")
    at = cursor.token.position
    return st.ColumnDefinition(cursor.name("a column's name"), written_type(cursor), position=at)


def drop(cursor: Cursor, _: Position) -> st.Statement:
    if cursor.accept("CONNECTOR"):
        return connectors.drop(cursor)
    if cursor.accept("VIEW"):
        if_exists, at = cursor.accept("IF", "EXISTS"), cursor.token.position
        return st.DropView(cursor.name(), if_exists, cursor.accept("CASCADE"), position=at)
    kind = None if cursor.accept("TYPE") else cursor.expect_any(*_KINDS)
    if_exists = cursor.accept("IF", "EXISTS")
    at = cursor.token.position
    name = cursor.name()
    if kind is None:
        return st.DropType(name, if_exists, position=at)
    cascade, delete_topic = cursor.accept("CASCADE"), cursor.accept("DELETE", "TOPIC")
    cascade = cascade or cursor.accept("CASCADE")
    return st.DropSource(kind, name, if_exists, delete_topic, cascade, position=at)
