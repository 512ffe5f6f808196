"""Expands a SELECT's list into named expressions."""

from collections.abc import Iterator
from dataclasses import dataclass

from tailrace.errors import LimitExceeded, Position, Rejected
from tailrace.plan.binding import Binder
from tailrace.plan.expressions import Expression
from tailrace.plan.select.frame import Frame, Slot
from tailrace.plan.select.naming import Names, prefixed
from tailrace.schema import SqlType, StructType
from tailrace.sql import tree
from tailrace.sql.limits import MAX_COLUMNS
from tailrace.sql.printer import to_sql

_STAR_ORDER = ("key", "window", "value", "headers")
_REKEYED_ORDER = ("value", "headers", "pseudo", "key", "window")


@dataclass(frozen=True)
class Item:
    """One column of a query's result."""

    name: str
    node: tree.Expression
    """As written, but qualified."""
    expression: Expression
    type: SqlType
    written: tree.SelectItem

    @property
    def position(self) -> Position | None:
        return self.written.position


def project(query: tree.Select, frame: Frame, binder: Binder) -> tuple[Item, ...]:
    """`frame` gives the names, and `binder` the values, which may come from a later step."""
    items: list[Item] = []
    names = Names(frame)
    for selected in query.items:
        for name, node in _expand(selected, query, frame, binder, names):
            if len(items) == MAX_COLUMNS:
                message = f"a query may select at most {MAX_COLUMNS} columns"
                raise LimitExceeded(message, position=selected.position)
            try:
                expression, of = binder.typed(node)
            except Rejected as error:
                error.position = error.position or selected.position
                raise
            items.append(Item(name, frame.qualified(node), expression, of, selected))
    return tuple(items)


def check_distinct(items: tuple[Item, ...]) -> None:
    seen: set[str] = set()
    for item in items:
        if item.name in seen:
            raise Rejected(
                f"the result has two columns named {item.name}",
                hint="give one of them another name with AS",
                position=item.position,
            )
        seen.add(item.name)


def _expand(
    selected: tree.SelectItem, query: tree.Select, frame: Frame, binder: Binder, names: Names
) -> Iterator[tuple[str, tree.Expression]]:
    match selected:
        case tree.Selected(node, alias):
            yield alias or names.of(node), node
        case tree.AllFields(base):
            of = binder.typed(base)[1]
            if not isinstance(of, StructType):
                raise Rejected(
                    f"->* needs a STRUCT, and {to_sql(base)} is {of}", position=selected.position
                )
            yield from ((field.name, tree.Dereference(base, field.name)) for field in of.fields)
        case tree.AllColumns(source):
            if source is not None:
                frame.check_alias(source, selected.position)
            if query.partition_by and not (source and frame.is_join):
                yield from _star_after_partition_by(frame)
            else:
                yield from (_column(frame, slot) for slot in _star(frame, source))


def _column(frame: Frame, slot: Slot) -> tuple[str, tree.Expression]:
    return prefixed(slot) if frame.is_join else slot.reference.name, slot.reference


def _star(frame: Frame, source: str | None) -> list[Slot]:
    return _ordered(frame, [source] if source else [None, *frame.sources], _STAR_ORDER)


def _ordered(frame: Frame, sources: list[str | None], roles: tuple[str, ...]) -> list[Slot]:
    return [
        slot
        for source in sources
        for role in roles
        for slot in frame.slots
        if slot.name and slot.source == source and slot.role == role
    ]


def _star_after_partition_by(frame: Frame) -> Iterator[tuple[str, tree.Expression]]:
    """The new key comes first, and the old one goes to the end of its source's columns."""
    names = Names(frame)
    key = [part.names[0] for part in frame.key]
    for node in key:
        if isinstance(node, tree.ColumnRef):
            yield _column(frame, frame.slots[frame.find(node)])
        else:
            yield names.of(node), node
    # After a join, ksqlDB takes the prefixed pseudocolumns for ordinary ones.
    roles = _REKEYED_ORDER if frame.is_join else ("window", "value", "headers", "key")
    for slot in _ordered(frame, [*frame.sources, None], roles):
        if slot.reference not in key:
            yield _column(frame, slot)
