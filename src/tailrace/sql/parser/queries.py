"""Parses SELECT. No word that full SQL adds is reserved, so what follows one decides its role."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, cast

from tailrace.errors import LimitExceeded, Rejected
from tailrace.sql import tree
from tailrace.sql.limits import MAX_JOINS, MAX_SCANS
from tailrace.sql.parser.cursor import Cursor
from tailrace.sql.parser.expressions import expression, ordering
from tailrace.sql.parser.literals import duration, whole_number

_WINDOWS: tuple[Literal["TUMBLING", "HOPPING", "SESSION"], ...] = ("TUMBLING", "HOPPING", "SESSION")
_OUTER_JOINS: dict[str, tree.JoinKind] = {"LEFT": "LEFT", "RIGHT": "RIGHT", "FULL": "OUTER"}
_EMITS: tuple[Literal["CHANGES", "FINAL"], ...] = ("CHANGES", "FINAL")
_STARTS_AN_EXPRESSION = ("(", "-", "+", "NOT", "CASE", "CAST", "TRUE", "FALSE", "NULL")


def query(cursor: Cursor) -> tree.Select:
    start = cursor.token.position
    named = cursor.separated(_named_query) if cursor.accept("WITH") else ()
    body = _compound(cursor, ("UNION", "EXCEPT"), _intersection)
    order_by = cursor.separated(ordering) if cursor.accept("ORDER", "BY") else ()
    top, offset = _top(cursor) if order_by else (None, 0)
    emit = cursor.expect_any(*_EMITS) if cursor.accept("EMIT") else None
    if order_by and top is None:
        top, offset = _top(cursor)
    limit = whole_number(cursor) if cursor.accept("LIMIT") else None
    if isinstance(body, tree.Compound) or _is_whole_query(body):
        if isinstance(body, tree.Select) and not (named or order_by or emit or limit is not None):
            return body
        everything = (tree.AllColumns(position=start),)
        body = tree.Select(everything, tree.Derived(body, position=start), position=start)
    return replace(
        body, named=named, order_by=order_by, top=top, offset=offset, emit=emit, limit=limit
    )


def _is_whole_query(query: tree.Select) -> bool:
    """Whether it has clauses of its own that only a query in brackets can have here."""
    return bool(query.named or query.order_by or query.emit or query.limit is not None)


def _top(cursor: Cursor) -> tuple[int | None, int]:
    if not cursor.accept("LIMIT"):
        return None, 0
    return whole_number(cursor), whole_number(cursor) if cursor.accept("OFFSET") else 0


def _named_query(cursor: Cursor) -> tree.NamedQuery:
    start = cursor.token.position
    if cursor.at("RECURSIVE") and cursor.at_name(skip=1):
        raise Rejected("a query in WITH cannot read itself", position=start)
    name = cursor.name("a name for the query")
    cursor.expect("AS")
    return tree.NamedQuery(name, cursor.subquery(), position=start)


def _intersection(cursor: Cursor) -> tree.Select | tree.Compound:
    return _compound(cursor, ("INTERSECT",), _operand)


def _operand(cursor: Cursor) -> tree.Select | tree.Compound:
    return _unwrapped(cursor.subquery()) if cursor.at("(") else _select(cursor)


def _unwrapped(query: tree.Select) -> tree.Select | tree.Compound:
    """The set operation that a query is, if that is all that it is."""
    match query.source:
        case tree.Derived(tree.Compound() as compound, None):
            if query == tree.Select((tree.AllColumns(),), query.source):
                return compound
    return query


def _compound(
    cursor: Cursor,
    words: tuple[str, ...],
    operand: Callable[[Cursor], tree.Select | tree.Compound],
) -> tree.Select | tree.Compound:
    result = operand(cursor)
    for _ in range(MAX_SCANS):
        at = cursor.token.position
        if (word := cursor.accept_any(words)) is None:
            return result
        if cursor.accept_any(("ALL", "DISTINCT")) == "ALL":
            if word != "UNION":
                raise Rejected(f"there is no {word} ALL", hint="leave out ALL", position=at)
            word = "UNION ALL"
        operator = cast(tree.SetOperator, word)
        earlier: tuple[tree.Select | tree.Compound, ...] = (result,)
        if isinstance(result, tree.Compound) and result.operator == operator:
            earlier = result.operands
        result = tree.Compound(operator, (*earlier, operand(cursor)), position=at)
    raise LimitExceeded(f"a query may combine at most {MAX_SCANS} queries", position=at)


def _select(cursor: Cursor) -> tree.Select:
    start = cursor.token.position
    cursor.expect("SELECT")
    distinct = cursor.accept("DISTINCT")
    items = cursor.separated(_item)
    cursor.expect("FROM")
    source = _relation(cursor)
    joins = _joins(cursor)
    window = _window(cursor) if cursor.accept("WINDOW") else None
    where = expression(cursor) if cursor.accept("WHERE") else None
    group_by = _keys(cursor) if cursor.accept("GROUP") else ()
    partition_by = _keys(cursor) if cursor.accept("PARTITION") else ()
    having = expression(cursor) if cursor.accept("HAVING") else None
    qualify = expression(cursor) if cursor.accept("QUALIFY") else None
    clauses = (window, where, group_by, partition_by, having)
    return tree.Select(
        items, source, joins, *clauses, distinct=distinct, qualify=qualify, position=start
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
    return cursor.name() if cursor.at_name() and not _at_clause(cursor) else None


def _at_clause(cursor: Cursor, skip: int = 0) -> bool:
    """Whether a word that could be an alias starts a clause here."""
    word, following = cursor.peek(skip), cursor.peek(skip + 1)
    if cursor.at("BY", skip=skip + 1):
        return True
    if word.kind != "word":
        return False
    match word.value:
        case "EMIT":
            return cursor.at_name(skip + 1) or following.value in ("", ";")
        case "UNION" | "EXCEPT" | "INTERSECT":
            return any(
                cursor.at(each, skip=skip + 1) for each in ("SELECT", "ALL", "DISTINCT", "(")
            )
        case "QUALIFY" if following.kind in ("word", "symbol") and not cursor.at_name(skip + 1):
            return following.value in _STARTS_AN_EXPRESSION
        case "QUALIFY":
            return following.kind != "end" and (skip > 0 or not _at_clause(cursor, 1))
    pairs = ("CROSS", "JOIN"), ("FOR", "SYSTEM_TIME"), ("GRACE", "PERIOD")
    return any(cursor.at(*pair, skip=skip) for pair in pairs)


def _relation(cursor: Cursor) -> tree.Relation | tree.Derived:
    start = cursor.token.position
    if cursor.at("("):
        return tree.Derived(_unwrapped(cursor.subquery()), _alias(cursor), position=start)
    name = cursor.name("a stream or table")
    return tree.Relation(name, _alias(cursor), position=start)


def _joins(cursor: Cursor) -> tuple[tree.Join, ...]:
    joins: list[tree.Join] = []
    while True:
        start = cursor.token.position
        is_cross = cursor.accept(",") or cursor.accept("CROSS", "JOIN")
        if (kind := "INNER" if is_cross else _join_kind(cursor)) is None:
            return tuple(joins)
        at = cursor.since(start)
        if len(joins) == MAX_JOINS:
            raise LimitExceeded(f"a query may have at most {MAX_JOINS} joins", position=at)
        right, as_of = _relation(cursor), None
        if cursor.accept("FOR", "SYSTEM_TIME"):
            cursor.expect("AS", "OF")
            as_of = expression(cursor)
            right = replace(right, alias=right.alias or _alias(cursor))
        within = _within(cursor) if cursor.at("WITHIN") or cursor.at("GRACE") else None
        if not is_cross:
            cursor.expect("ON")
        on = None if is_cross else expression(cursor)
        joins.append(tree.Join(kind, right, on, within, as_of, position=at))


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
    start = cursor.token.position
    before: int | None
    after: int | None
    if not cursor.accept("WITHIN"):
        before = after = None
    elif cursor.accept("UNBOUNDED"):
        before = after = tree.UNBOUNDED_MS
    elif cursor.accept("("):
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
    window = tree.Window(kind, size, advance)
    while cursor.accept(","):
        window = _with_option(cursor, window)
    cursor.expect(")")
    return replace(window, position=cursor.since(start))


def _with_option(cursor: Cursor, window: tree.Window) -> tree.Window:
    position = cursor.token.position
    option = cursor.expect_any("RETENTION", "GRACE", "TIME")
    given = {"RETENTION": window.retention_ms, "GRACE": window.grace_ms, "TIME": window.zone}
    if given[option] is not None:
        raise Rejected(f"the window gives {option} twice", position=position)
    if option == "RETENTION":
        return replace(window, retention_ms=duration(cursor))
    cursor.expect("PERIOD" if option == "GRACE" else "ZONE")
    if option == "GRACE":
        return replace(window, grace_ms=duration(cursor))
    return replace(window, zone=cursor.string("a zone in single quotes, such as 'Europe/Paris'"))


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
