"""Parses SELECT."""

from typing import Literal

from tailrace.errors import LimitExceeded, Rejected
from tailrace.sql import tree
from tailrace.sql.limits import MAX_JOINS
from tailrace.sql.parser.cursor import Cursor
from tailrace.sql.parser.expressions import expression
from tailrace.sql.parser.literals import duration, whole_number

_WINDOWS: tuple[Literal["TUMBLING", "HOPPING", "SESSION"], ...] = ("TUMBLING", "HOPPING", "SESSION")
_OUTER_JOINS: dict[str, tree.JoinKind] = {"LEFT": "LEFT", "RIGHT": "RIGHT", "FULL": "OUTER"}
_EMITS: tuple[Literal["CHANGES", "FINAL"], ...] = ("CHANGES", "FINAL")
_CLICKHOUSE = "read streams.<name> in the ClickHouse dialect, which has it"


def select(cursor: Cursor) -> tree.Select:
    start = cursor.token.position
    cursor.expect("SELECT")
    _refuse(cursor, "DISTINCT")
    items = cursor.separated(_item)
    cursor.expect("FROM")
    source = _relation(cursor)
    joins = _joins(cursor)
    window = _window(cursor) if cursor.accept("WINDOW") else None
    where = expression(cursor) if cursor.accept("WHERE") else None
    group_by = _keys(cursor) if cursor.accept("GROUP") else ()
    partition_by = _keys(cursor) if cursor.accept("PARTITION") else ()
    having = expression(cursor) if cursor.accept("HAVING") else None
    _refuse(cursor, "ORDER", "BY")
    emit = cursor.expect_any(*_EMITS) if cursor.accept("EMIT") else None
    limit = whole_number(cursor) if cursor.accept("LIMIT") else None
    clauses = (window, where, group_by, partition_by, having, emit, limit)
    return tree.Select(items, source, joins, *clauses, position=start)


def _refuse(cursor: Cursor, *words: str) -> None:
    if cursor.at(*words):
        raise Rejected(
            f"ksqlDB's dialect has no {' '.join(words)}",
            hint=_CLICKHOUSE,
            position=cursor.token.position,
        )


def _item(cursor: Cursor) -> tree.SelectItem:
    start = cursor.token.position
    if cursor.accept("*"):
        return tree.AllColumns(position=start)
    if cursor.at(".", "*", skip=1):
        source = cursor.name()
        cursor.expect(".", "*")
        return tree.AllColumns(source, position=cursor.since(start))
    value = expression(cursor)
    if cursor.accept("->", "*"):
        return tree.AllFields(value, position=cursor.since(start))
    return tree.Selected(value, _alias(cursor), position=cursor.since(start))


def _alias(cursor: Cursor) -> str | None:
    if cursor.accept("AS"):
        return cursor.name("an alias")
    if not cursor.at_name() or cursor.at("BY", skip=1):
        return None
    if cursor.at("EMIT") and (cursor.at_name(skip=1) or cursor.peek(1).value in ("", ";")):
        return None
    return cursor.name()


def _relation(cursor: Cursor) -> tree.Relation:
    start = cursor.token.position
    name = cursor.name("a stream or table")
    return tree.Relation(name, _alias(cursor), position=start)


def _joins(cursor: Cursor) -> tuple[tree.Join, ...]:
    joins: list[tree.Join] = []
    while True:
        start = cursor.token.position
        if (kind := _join_kind(cursor)) is None:
            return tuple(joins)
        at = cursor.since(start)
        if len(joins) == MAX_JOINS:
            raise LimitExceeded(f"a query may have at most {MAX_JOINS} joins", position=at)
        right = _relation(cursor)
        within = _within(cursor) if cursor.at("WITHIN") else None
        cursor.expect("ON")
        joins.append(tree.Join(kind, right, expression(cursor), within, position=at))


def _join_kind(cursor: Cursor) -> tree.JoinKind | None:
    if side := cursor.accept_any(_OUTER_JOINS):
        cursor.accept("OUTER")
        cursor.expect("JOIN")
        return _OUTER_JOINS[side]
    if cursor.accept("INNER"):
        cursor.expect("JOIN")
        return "INNER"
    return "INNER" if cursor.accept("JOIN") else None


def _within(cursor: Cursor) -> tree.Within:
    start = cursor.advance().position
    if cursor.accept("("):
        before = duration(cursor)
        cursor.expect(",")
        after = duration(cursor)
        cursor.expect(")")
    else:
        before = after = duration(cursor)
    grace = duration(cursor) if cursor.accept("GRACE", "PERIOD") else None
    return tree.Within(before, after, grace, position=cursor.since(start))


def _window(cursor: Cursor) -> tree.Window:
    # ksqlDB lets a window have a name, which nothing can refer to.
    if cursor.at_name() and cursor.peek(1).value in _WINDOWS:
        cursor.advance()
    start = cursor.token.position
    kind = cursor.expect_any(*_WINDOWS)
    cursor.expect("(")
    if kind != "SESSION":
        cursor.expect("SIZE")
    size, advance = duration(cursor), None
    if kind == "HOPPING":
        cursor.expect(",", "ADVANCE", "BY")
        advance = duration(cursor)
    retention, grace = _window_options(cursor)
    cursor.expect(")")
    return tree.Window(kind, size, advance, retention, grace, position=cursor.since(start))


def _window_options(cursor: Cursor) -> tuple[int | None, int | None]:
    options: dict[str, int] = {}
    while cursor.accept(","):
        position = cursor.token.position
        option = cursor.expect_any("RETENTION", "GRACE")
        if option in options:
            raise Rejected(f"the window gives {option} twice", position=position)
        if option == "GRACE":
            cursor.expect("PERIOD")
        options[option] = duration(cursor)
    return options.get("RETENTION"), options.get("GRACE")


def _keys(cursor: Cursor) -> tuple[tree.Expression, ...]:
    cursor.expect("BY")
    if not _at_bracketed_list(cursor):
        return cursor.separated(expression)
    cursor.expect("(")
    keys = cursor.separated(expression)
    cursor.expect(")")
    return keys


def _at_bracketed_list(cursor: Cursor) -> bool:
    """Tells `(a, b)` from `(a + b) * c`."""
    if not cursor.at("("):
        return False
    depth, distance = 1, 1
    while depth and (token := cursor.peek(distance)).kind != "end":
        if token.kind == "symbol":
            if token.value == "," and depth == 1:
                return True
            depth += (token.value in "([") - (token.value in ")]")
        distance += 1
    return False
