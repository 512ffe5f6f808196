"""Plans joins: which kind each one is, which sides need a new key, and what the result's key is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tailrace.errors import Rejected
from tailrace.plan.context import Context
from tailrace.plan.expressions import Expression
from tailrace.plan.logical import nodes
from tailrace.plan.select.frame import Frame, KeyPart, Slot
from tailrace.plan.select.keys import bind_key, rekey
from tailrace.plan.select.naming import Names
from tailrace.sql import tree, walking
from tailrace.sql.printer import to_sql


class Equality(NamedTuple):
    """One part of ON, with each side qualified."""

    left: tree.Expression
    right: tree.Expression


def join(left: Frame, right: Frame, clause: tree.Join, context: Context) -> Frame:
    _check_sides(left, right, clause)
    pairs = _equalities(left, right, clause)
    for pair in pairs:
        _check_types(left, right, pair, context)
    if right.is_table:
        pairs = _in_key_order(right, pairs, clause)
    if left.is_table:
        if (by_left_key := _matching_key(left, pairs)) is None:
            return _foreign_key_join(left, right, pairs, clause, context)
        pairs = by_left_key
    return _key_join(left, right, pairs, clause, context)


def with_key_named(frame: Frame) -> Frame:
    """Calls a key ROWKEY where the joins left it with no column to stand for it."""
    names, slots, key = Names(frame), list(frame.slots), list(frame.key)
    for place, part in enumerate(key):
        if not part.names:
            slots[part.index] = Slot(slots[part.index].type, names.fresh("ROWKEY"), role="key")
            key[place] = KeyPart.of(part.index, slots[part.index].reference)
    return replace(frame, slots=tuple(slots), key=tuple(key))


def _check_sides(left: Frame, right: Frame, clause: tree.Join) -> None:
    (alias,) = right.sources
    streams = not left.is_table and not right.is_table
    if alias in left.sources:
        problem, hint = f"the query reads two sources called {alias}", "give one of them an alias"
    elif left.is_table and not right.is_table:
        problem, hint = "a table cannot be joined to a stream", "put the stream first"
    elif streams and not clause.within:
        problem, hint = "a join of two streams needs WITHIN", "write WITHIN 1 HOUR before ON"
    elif clause.within and not streams:
        problem, hint = "only a join of two streams has WITHIN", "remove it"
    elif not left.is_table and right.is_table and clause.kind in ("RIGHT", "OUTER"):
        problem, hint = "a table's rows cannot start a join with a stream", "use INNER or LEFT JOIN"
    elif _window_family(left) != _window_family(right):
        problem = f"{_window_family(left)} keys never equal {_window_family(right)} keys"
        hint = "join sources with the same kind of window"
    else:
        return
    raise Rejected(problem, hint=hint, position=clause.position)


def _window_family(frame: Frame) -> str:
    if frame.window is None:
        return "unwindowed"
    return "session-windowed" if frame.window.kind == "SESSION" else "time-windowed"


def _equalities(left: Frame, right: Frame, clause: tree.Join) -> list[Equality]:
    both = replace(left, slots=left.slots + right.slots, sources={**left.sources, **right.sources})

    def sides(node: tree.Expression) -> set[str]:
        # A bare word that names no column may be a unit of time; the binder judges it.
        columns = [each for each in walking.walk(node) if isinstance(each, tree.ColumnRef)]
        known = [each for each in columns if each.source or both.matches(each)] or columns
        return {"left" if both.find(each) < len(left.slots) else "right" for each in known}

    pairs: list[Equality] = []
    for condition in walking.conjuncts(clause.on):
        if not isinstance(condition, tree.Comparison) or condition.operator != "=":
            raise Rejected(
                "ON takes only equalities, joined by AND",
                hint="put other conditions in WHERE",
                position=condition.position,
            )
        found = [sides(condition.left), sides(condition.right)]
        if found not in ([{"left"}, {"right"}], [{"right"}, {"left"}]):
            raise Rejected(
                f"one side of this must read {next(iter(right.sources))}, "
                f"and the other {' or '.join(left.sources)}",
                position=condition.position,
            )
        first, second = both.qualified(condition.left), both.qualified(condition.right)
        pairs.append(Equality(first, second) if found[0] == {"left"} else Equality(second, first))
    return list(dict.fromkeys(pairs))


def _check_types(left: Frame, right: Frame, pair: Equality, context: Context) -> None:
    first, second = bind_key(left, pair.left, context)[1], bind_key(right, pair.right, context)[1]
    if first != second:
        raise Rejected(
            f"the join compares {to_sql(pair.left)} ({first}) with {to_sql(pair.right)} ({second})",
            hint=f"the types must be the same: write CAST({to_sql(pair.left)} AS {second})",
            position=pair.left.position,
        )


def _in_key_order(table: Frame, pairs: list[Equality], clause: tree.Join) -> list[Equality]:
    ordered = [pair for part in table.key for pair in pairs if pair.right in part.equals]
    if not len(pairs) == len({pair.right for pair in ordered}) == len(table.key):
        key = ", ".join(to_sql(part.names[0]) for part in table.key)
        raise Rejected(
            f"a join to a table must match each column of its primary key, and no other: {key}",
            position=clause.on.position,
        )
    return ordered


def _matching_key(left: Frame, pairs: list[Equality]) -> list[Equality] | None:
    """The pairs in the order of the left key, if their left sides are just that key."""
    ordered = [next((p for p in pairs if p.left in part.equals), None) for part in left.key]
    if len(ordered) != len(pairs) or set(ordered) != set(pairs):
        return None
    return [pair for pair in ordered if pair]


def _foreign_key_join(
    left: Frame, right: Frame, pairs: list[Equality], clause: tree.Join, context: Context
) -> Frame:
    if clause.kind != "INNER" and clause.kind != "LEFT":
        raise Rejected(
            "a foreign-key join is INNER or LEFT, since each of its rows has a left row's key",
            position=clause.position,
        )
    if left.window:
        raise Rejected("a foreign-key join cannot read windowed tables", position=clause.position)
    foreign_key: list[Expression] = [bind_key(left, pair.left, context)[0] for pair in pairs]
    step = nodes.ForeignKeyJoin(left.step, right.step, clause.kind, tuple(foreign_key))
    return Frame(step, left.slots + right.slots, left.key, {**left.sources, **right.sources})


def _key_join(
    left: Frame, right: Frame, pairs: list[Equality], clause: tree.Join, context: Context
) -> Frame:
    left = _keyed(left, [pair.left for pair in pairs], context)
    right = _keyed(right, [pair.right for pair in pairs], context)
    given = clause.within
    within = nodes.Within(given.before_ms, given.after_ms, given.grace_ms) if given else None
    slots = left.slots + right.slots
    key = [
        _joined_key(len(slots) + place, part, pair, clause.kind)
        for place, (part, pair) in enumerate(zip(left.key, pairs, strict=True))
    ]
    return Frame(
        nodes.Join(left.step, right.step, clause.kind, within),
        slots + tuple(Slot(left.slots[part.index].type) for part in left.key),
        tuple(key),
        {**left.sources, **right.sources},
        left.window,
    )


def _keyed(frame: Frame, key: Sequence[tree.Expression], context: Context) -> Frame:
    if len(key) == len(frame.key) and all(
        node in part.equals for node, part in zip(key, frame.key, strict=True)
    ):
        return frame
    return rekey(frame, key, context)


def _joined_key(index: int, left: KeyPart, pair: Equality, kind: tree.JoinKind) -> KeyPart:
    if kind == "OUTER":
        # Either side may be missing, so neither side's column is the key.
        return KeyPart(index, (), frozenset())
    names = [node for node in (*left.names, *pair) if isinstance(node, tree.ColumnRef)]
    return KeyPart(index, tuple(dict.fromkeys(names)), left.equals | set(pair))
