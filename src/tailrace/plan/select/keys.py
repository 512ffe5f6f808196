"""Gives records a new key: for PARTITION BY, before a join, or to make a table of a stream."""

from collections.abc import Sequence
from dataclasses import replace

from tailrace.errors import Rejected
from tailrace.formats.values import types_within
from tailrace.plan.context import Context
from tailrace.plan.expressions import Expression
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import window_parts
from tailrace.plan.select.frame import Frame, KeyPart, Slot
from tailrace.schema import BIGINT, WINDOW_BOUNDS, MapType, SqlType
from tailrace.sql import tree
from tailrace.sql.printer import to_sql

_NULL = tree.Constant(None)


def bind_key(frame: Frame, node: tree.Expression, context: Context) -> tuple[Expression, SqlType]:
    bound, of = context.binder(frame).typed(node)
    check_key(node, of)
    return bound, of


def check_key(node: tree.Expression, of: SqlType) -> None:
    if any(isinstance(inner, MapType) for inner in types_within(of)):
        raise Rejected(
            f"a key cannot hold a MAP, and {to_sql(node)} is {of}", position=node.position
        )


def distinct(frame: Frame, given: Sequence[tree.Expression], clause: str) -> list[tree.Expression]:
    """A clause's expressions, qualified."""
    seen: dict[tree.Expression, None] = {}
    for node in map(frame.qualified, given):
        if node in seen:
            raise Rejected(f"{clause} has {to_sql(node)} twice", position=node.position)
        seen[node] = None
    return list(seen)


def rekey(frame: Frame, key: Sequence[tree.Expression], context: Context) -> Frame:
    bound = [bind_key(frame, node, context) for node in key]
    return replace(
        frame,
        step=nodes.Rekey(frame.step, tuple(expression for expression, _ in bound)),
        slots=frame.slots + tuple(Slot(of) for _, of in bound),
        key=tuple(KeyPart.of(index, node) for index, node in enumerate(key, len(frame.slots))),
    )


def keyed_by(frame: Frame, parts: Sequence[KeyPart], keeps_window: bool = True) -> Frame:
    """With the columns at the places of `parts` as its key."""
    key = tuple(frame.column(part.index) for part in parts)
    rekeyed = frame.extended(nodes.Rekey(frame.step, key, keeps_window), (c.type for c in key))
    moved = tuple(replace(part, index=index) for index, part in enumerate(parts, len(frame.slots)))
    if keeps_window:
        return replace(rekeyed, key=moved)
    return replace(rekeyed, key=moved, window=None, bounds=())


def unwindowed(frame: Frame) -> Frame:
    """With its window as plain columns of the key."""
    if frame.window is None:
        return frame
    bounds = []
    for index, bound in zip(
        frame.bounds[: window_parts(frame.window)], WINDOW_BOUNDS, strict=False
    ):
        names = frame.names_of_bound(index, bound)
        bounds.append(KeyPart(index, names, frozenset(names)))
    return keyed_by(frame, [*frame.key, *bounds], keeps_window=False)


def as_table(frame: Frame) -> Frame:
    """With no window. A stream becomes the table of all its rows."""
    if frame.is_table:
        return unwindowed(frame)
    identified = frame.extended(nodes.Identify(frame.step), [BIGINT])
    return replace(identified, key=(KeyPart(len(frame.slots)),), window=None, bounds=())


def partition_by(frame: Frame, given: Sequence[tree.Expression], context: Context) -> Frame:
    key = distinct(frame, given, "PARTITION BY")
    if len(key) == len(frame.key) and all(
        node in part.names for node, part in zip(key, frame.key, strict=True)
    ):
        same = [KeyPart.of(part.index, node) for node, part in zip(key, frame.key, strict=True)]
        if frame.is_table or not frame.is_join:
            return replace(frame, key=tuple(same))
    if frame.is_table:
        raise Rejected(
            "a table's key cannot be changed by PARTITION BY",
            hint="use GROUP BY",
            position=key[0].position,
        )
    if _NULL in key and len(key) > 1:
        raise Rejected("PARTITION BY NULL takes no other expression", position=key[0].position)
    rekeyed = rekey(frame, [] if _NULL in key else key, context)
    # Selecting the expression must give the key itself, even if it is UUID().
    known = {part.names[0]: rekeyed.column(part.index) for part in rekeyed.key}
    return replace(rekeyed, computed={**rekeyed.computed, **known})
