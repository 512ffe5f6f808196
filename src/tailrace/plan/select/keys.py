"""Gives records a new key, for PARTITION BY and before a join."""

from collections.abc import Sequence
from dataclasses import replace

from tailrace.errors import Rejected
from tailrace.formats.values import types_within
from tailrace.plan.context import Context
from tailrace.plan.expressions import Expression
from tailrace.plan.logical import nodes
from tailrace.plan.select.frame import Frame, KeyPart, Slot
from tailrace.schema import MapType, SqlType
from tailrace.sql import tree
from tailrace.sql.printer import to_sql

_NULL = tree.Constant(None)


def bind_key(frame: Frame, node: tree.Expression, context: Context) -> tuple[Expression, SqlType]:
    bound, of = context.binder(frame).typed(node)
    if any(isinstance(inner, MapType) for inner in types_within(of)):
        raise Rejected(
            f"a key cannot hold a MAP, and {to_sql(node)} is {of}", position=node.position
        )
    return bound, of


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
    varying = [part for part in rekeyed.key if not isinstance(part.names[0], tree.Constant)]
    return replace(rekeyed, computed={part.names[0]: part.index for part in varying})
