"""Plans joins: which kind each one is, which sides need a new key, and what the result's key is."""

from collections.abc import Sequence
from dataclasses import replace

from tailrace.errors import Rejected
from tailrace.plan import expressions as ir
from tailrace.plan.context import Context
from tailrace.plan.logical import nodes
from tailrace.plan.select.conditions import Equality, On, split_condition, time_bounds
from tailrace.plan.select.frame import Frame, KeyPart, Slot, columns_in
from tailrace.plan.select.keys import as_table, keyed_by, rekey, unwindowed
from tailrace.plan.select.naming import Names
from tailrace.schema import BOOLEAN, INTEGER, WINDOW_BOUNDS, Source
from tailrace.sql import tree, walking
from tailrace.sql.printer import to_sql

_MIRRORED: dict[tree.JoinKind, tree.JoinKind] = {"INNER": "INNER", "RIGHT": "LEFT"}


def join(
    left: Frame, right: Frame, clause: tree.Join, where: Sequence[tree.Expression], context: Context
) -> Frame:
    """`where` has the conditions of WHERE that an inner join may use as its own."""
    (alias,) = right.relations
    if alias in left.relations:
        hint = "give one of them an alias"
        raise _refusal(f"the query reads two sources called {alias}", hint, clause)
    streams = not left.is_table and not right.is_table
    if clause.within and not streams:
        raise _refusal("only a join of two streams has WITHIN", "remove it", clause)
    on = split_condition(left, right, clause, where, context)
    if not _joins_equal_windows(left, right, on):
        left, right = unwindowed(left), unwindowed(right)
    if clause.as_of:
        _check_as_of(left, right, on, clause)
    if streams:
        joined = _stream_join(left, right, on, clause, context)
    elif _is_lookup(left, right, on, clause.kind):
        joined = _key_join(left, right, on, clause.kind, context)
    elif clause.kind in _MIRRORED and _is_lookup(right, left, on.mirrored, "LEFT"):
        joined = _key_join(right, left, on.mirrored, _MIRRORED[clause.kind], context)
    else:
        joined = _table_join(left, right, on, clause, context)
    return replace(joined, relations={**left.relations, **right.relations})


def with_key_named(frame: Frame) -> Frame:
    """Calls a key ROWKEY where a join on keys left it with no column to stand for it."""
    names, slots, key = Names(frame), list(frame.slots), list(frame.key)
    for place, part in enumerate(key):
        if not part.names and slots[part.index].role == "key":
            slots[part.index] = Slot(slots[part.index].type, names.fresh("ROWKEY"), role="key")
            key[place] = KeyPart.of(part.index, slots[part.index].reference, part.nullable)
    return replace(frame, slots=tuple(slots), key=tuple(key))


def _refusal(problem: str, hint: str, clause: tree.Join) -> Rejected:
    return Rejected(problem, hint=hint, position=clause.position)


def _joins_equal_windows(left: Frame, right: Frame, on: On) -> bool:
    """As in ksqlDB, two windowed sources that are joined by key are joined window by window."""
    if not (left.window and right.window and left.of_sources and right.of_sources):
        return False
    columns = (column for pair in on.pairs for column in columns_in(pair.left))
    if any(column.name in WINDOW_BOUNDS for column in columns):
        return False
    if (left.window.kind == "SESSION") != (right.window.kind == "SESSION"):
        raise Rejected(
            "session windows never equal tumbling or hopping ones",
            hint="say in ON how WINDOWSTART must match",
        )
    by_right_key = _on_key(right, on)
    if left.is_table:
        return bool(by_right_key and right.is_table and _on_key(left, by_right_key.mirrored))
    return bool(by_right_key or not right.is_table)


def _on_key(right: Frame, on: On) -> On | None:
    """With just the equalities on the right side's key, in its order, if there are enough."""
    usable = [pair for pair in on.pairs if not pair.widened]
    pairs = [next((p for p in usable if p.right in part.equals), None) for part in right.key]
    if not right.key or None in pairs:
        return None
    found = list(filter(None, pairs))
    return On(found, [*on.others, *(pair.node for pair in on.pairs if pair not in found)])


def _is_lookup(left: Frame, right: Frame, on: On, kind: tree.JoinKind) -> bool:
    """Whether each record of a stream finds its row in a table as it passes."""
    is_stored = nodes.is_stored_table(right.step) and _on_key(right, on) is not None
    return not left.is_table and is_stored and kind in ("INNER", "LEFT")


def _check_as_of(left: Frame, right: Frame, on: On, clause: tree.Join) -> None:
    assert clause.as_of is not None
    if not _is_lookup(left, right, on, clause.kind):
        problem = "FOR SYSTEM_TIME joins a stream to a table on its primary key, INNER or LEFT"
        raise _refusal(problem, "leave it out, for a join of the current rows", clause)
    if not left.is_time(clause.as_of):
        problem = f"{to_sql(clause.as_of)} is not the time of the stream's records"
        raise _refusal(problem, "write the stream's ROWTIME, or its TIMESTAMP column", clause)


def _stream_join(left: Frame, right: Frame, on: On, clause: tree.Join, context: Context) -> Frame:
    if not on.pairs:
        raise _needs_equality(clause)
    given = clause.within or tree.Within(None, None)
    before, after = given.before_ms, given.after_ms
    if before is None or after is None:
        if (bounds := time_bounds(left, right, on.others)) is None:
            hint = "write WITHIN 1 HOUR or WITHIN UNBOUNDED before ON, or bound both times in ON"
            raise _refusal("a join of two streams needs WITHIN", hint, clause)
        before, after = bounds
    if before == tree.UNBOUNDED_MS and given.grace_ms is not None:
        raise _refusal("a join WITHIN UNBOUNDED has no GRACE PERIOD", "leave it out", clause)
    within = nodes.Within(before, after, given.grace_ms)
    return _key_join(left, right, on, clause.kind, context, within)


def _needs_equality(clause: tree.Join) -> Rejected:
    problem = "a join needs an equality between its two sides, unless one has a single row"
    return _refusal(problem, "compare a column of each with =, in ON or in WHERE", clause)


def _table_join(left: Frame, right: Frame, on: On, clause: tree.Join, context: Context) -> Frame:
    kind = clause.kind
    if not (left.window and right.window):
        left, right = as_table(left), as_table(right)
    by_right_key = _on_key(right, on)
    by_both = by_right_key and _on_key(left, by_right_key.mirrored)
    if by_both and len(left.key) == len(right.key) == len({p.left for p in by_both.pairs}):
        # Two rows with a NULL key and no match would have the same key in the result.
        may_collide = kind == "OUTER" and not (left.of_sources and right.of_sources)
        if kind in ("INNER", "LEFT") or not (by_both.others or may_collide):
            return _key_join(left, right, by_both.mirrored, kind, context)
    left, right = as_table(left), as_table(right)
    if kind in ("INNER", "LEFT") and (by_right_key := _on_key(right, on)):
        foreign_key = [context.binder(left).bind(pair.left) for pair in by_right_key.pairs]
        joined = foreign_key_join(left, right, foreign_key, kind)
        return _meeting(joined, left, right, by_right_key.others, kind, context)
    if on.pairs:
        return _hash_join(left, right, on, kind, context)
    if kind in _MIRRORED and left.one_row and not right.one_row:
        left, right, kind = right, left, _MIRRORED[kind]
    if kind in ("INNER", "LEFT") and right.one_row and _has_constant_key(right):
        joined = foreign_key_join(left, right, [ir.constant(1, INTEGER)], kind)
        return _meeting(joined, left, right, on.others, kind, context)
    if not (left.one_row or right.one_row):
        raise _needs_equality(clause)
    return _hash_join(left, right, on, kind, context)


def _has_constant_key(frame: Frame) -> bool:
    step = frame.step
    while isinstance(step, nodes.Project | nodes.Filter):
        step = step.input
    return isinstance(step, nodes.Aggregate) and step.key == (ir.constant(1, INTEGER),)


def _side_by_side(step: nodes.Step, left: Frame, right: Frame, keeps_time: bool = False) -> Frame:
    """With the left side's key. Only the left side's columns can still be the record's time."""
    slots = [replace(slot, is_time=slot.is_time and keeps_time) for slot in left.slots]
    slots += [replace(slot, is_time=False) for slot in right.slots]
    return replace(
        left,
        step=step,
        slots=tuple(slots),
        relations={**left.relations, **right.relations},
        of_sources=left.of_sources and right.of_sources,
    )


def foreign_key_join(
    left: Frame, right: Frame, foreign_key: Sequence[ir.Expression], kind: tree.JoinKind
) -> Frame:
    assert kind == "INNER" or kind == "LEFT"
    step = nodes.ForeignKeyJoin(left.step, right.step, kind, tuple(foreign_key))
    return _side_by_side(step, left, right)


def _meeting(
    joined: Frame,
    left: Frame,
    right: Frame,
    others: list[tree.Expression],
    kind: tree.JoinKind,
    context: Context,
) -> Frame:
    """Applies further conditions to a join in which a left row has at most one match."""
    if (condition := walking.conjunction(others)) is None:
        return joined
    predicate = context.binder(joined).predicate(condition, "ON")
    if kind == "INNER":
        return joined.filtered(predicate)
    meets = ir.ColumnAt(len(joined.slots), BOOLEAN)
    of_right = range(len(left.slots), len(left.slots) + len(right.slots))
    columns = [
        ir.Case((meets,), (c,), ir.constant(None, c.type), c.type) if c.index in of_right else c
        for c in joined.columns
    ]
    tested = nodes.Project(joined.step, (*joined.columns, predicate))
    return replace(joined, step=nodes.Project(tested, tuple(columns)))


def _key_join(
    left: Frame,
    right: Frame,
    on: On,
    kind: tree.JoinKind,
    context: Context,
    within: nodes.Within | None = None,
) -> Frame:
    if not left.is_table and right.is_table:
        on = _on_key(right, on) or on
    if widened := [pair for pair in on.pairs if pair.widened]:
        raise widened[0].mistyped(left, right, context)
    left = _keyed(left, [pair.left for pair in on.pairs], context)
    right = _keyed(right, [pair.right for pair in on.pairs], context)
    if kind == "OUTER" and left.is_table and _may_have_null_keys(left, right):
        left, right = _with_side_in_key(left, 1), _with_side_in_key(right, 2)
    step = nodes.Join(left.step, right.step, kind, within)
    joined = _side_by_side(step, left, right, keeps_time=within is None)
    key = [
        _joined_key(len(joined.slots) + place, *parts, kind)
        for place, parts in enumerate(zip(left.key, right.key, on.pairs, strict=False))
    ]
    types = [left.slots[part.index].type for part in left.key]
    own = tuple(Slot(of, role="key" if joined.of_sources else "value") for of in types[: len(key)])
    if len(types) > len(key):
        key.append(KeyPart(len(joined.slots) + len(key), wants_json=True, is_side=True))
        own += (Slot(INTEGER),)
    joined = replace(
        joined, slots=joined.slots + own, key=tuple(key), one_row=left.one_row and right.one_row
    )
    if within is None or kind == "INNER" or (condition := walking.conjunction(on.others)) is None:
        return _meeting(joined, left, right, on.others, kind, context)
    predicate = context.binder(joined).predicate(condition, "ON")
    return replace(joined, step=nodes.Join(left.step, right.step, kind, within, predicate))


def _may_have_null_keys(*sides: Frame) -> bool:
    return all(any(map(_may_have_null_key, nodes.sources_of(side.step))) for side in sides)


def _may_have_null_key(source: Source) -> bool:
    """A record with no key is no row, so it takes a format that can spell a NULL otherwise."""
    format = source.key_format
    if len(source.key_fields) > 1 or format.name == "DELIMITED" or format.nullable_representation:
        return True
    return format.name == "JSON" and (source.derived or source.window is not None)


def _with_side_in_key(frame: Frame, side: int) -> Frame:
    """NULL equals nothing, so a key that has one gets a last part that the other side's lacks."""
    key = [frame.column(part.index) for part in frame.key]
    sides = (ir.constant(side, INTEGER),) * len(key)
    key_side = ir.Case(tuple(map(ir.IsNull, key)), sides, ir.constant(0, INTEGER), INTEGER)
    step = nodes.Rekey(frame.step, (*key, key_side))
    rekeyed = frame.extended(step, [*(column.type for column in key), INTEGER])
    parts = enumerate([*frame.key, KeyPart(0)], len(frame.slots))
    return replace(rekeyed, key=tuple(replace(part, index=index) for index, part in parts))


def _keyed(frame: Frame, key: Sequence[tree.Expression], context: Context) -> Frame:
    if len(key) == len(frame.key) and all(
        node in part.equals for node, part in zip(key, frame.key, strict=True)
    ):
        return frame
    if frame.is_table:
        return keyed_by(frame, [next(p for p in frame.key if node in p.equals) for node in key])
    return rekey(frame, key, context)


def _joined_key(
    index: int, left: KeyPart, right: KeyPart, pair: Equality, kind: tree.JoinKind
) -> KeyPart:
    """A side that may be missing has NULL where the key does not, so it does not stand for it."""
    of_left, of_right = (*left.names, pair.left), (pair.right,)
    same = {"INNER": of_left + of_right, "LEFT": of_left, "RIGHT": of_right, "OUTER": ()}[kind]
    names = tuple(dict.fromkeys(node for node in same if isinstance(node, tree.ColumnRef)))
    equals = frozenset(same) | (left.equals if kind in ("INNER", "LEFT") else frozenset())
    nullable = kind != "INNER" and (left.nullable or right.nullable)
    return KeyPart(index, names, equals, nullable, left.wants_json)


def _hash_join(left: Frame, right: Frame, on: On, kind: tree.JoinKind, context: Context) -> Frame:
    keys = [pair.bound(left, right, context) for pair in on.pairs]
    parts = [*left.key, *right.key]
    marks = kind != "INNER" and any(part.nullable for part in parts)
    marks |= kind == "OUTER" and _may_have_null_keys(left, right)
    joined = _side_by_side(left.step, left, right)
    condition = walking.conjunction(on.others)
    step = nodes.HashJoin(
        left.step,
        right.step,
        kind,
        tuple(key for key, _ in keys),
        tuple(key for _, key in keys),
        context.binder(joined).predicate(condition, "ON") if condition else None,
        marks,
    )
    types = [side.slots[part.index].type for side in (left, right) for part in side.key]
    key = [
        replace(part, index=index, nullable=part.nullable or kind != "INNER", wants_json=True)
        for index, part in enumerate(parts + [KeyPart(0)] * marks, len(joined.slots))
    ]
    joined = joined.extended(step, types + [INTEGER] * marks)
    return replace(joined, key=tuple(key), one_row=False, of_sources=False)
