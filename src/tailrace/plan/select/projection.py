"""Expands a SELECT's list into named expressions, and makes a relation of them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from tailrace.errors import LimitExceeded, Position, Rejected
from tailrace.plan.binding import Binder
from tailrace.plan.expressions import Expression
from tailrace.plan.logical import nodes
from tailrace.plan.select.frame import Frame, Slot
from tailrace.plan.select.naming import Names, prefixed
from tailrace.schema import STRING, WINDOW_BOUNDS, SqlType, StructType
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


def project(query: tree.Select, frame: Frame, binder: Binder, typed: bool) -> tuple[Item, ...]:
    """Without `typed` a bare NULL is allowed, for a set operation to give it a type."""
    items: list[Item] = []
    names = Names(frame.named)
    for selected in query.items:
        for name, node in _expand(selected, query, frame.named, binder, names):
            if len(items) == MAX_COLUMNS:
                message = f"a query may select at most {MAX_COLUMNS} columns"
                raise LimitExceeded(message, position=selected.position)
            try:
                is_untyped = not typed and node == tree.Constant(None)
                expression, of = (binder.bind(node), STRING) if is_untyped else binder.typed(node)
            except Rejected as error:
                error.position = error.position or selected.position
                raise
            items.append(Item(name, frame.qualified(node), expression, of, selected))
    return tuple(items)


@dataclass(frozen=True)
class Planned:
    """A query up to its last projection, which depends on where the result goes."""

    frame: Frame
    items: tuple[Item, ...]
    """Over the frame's row."""
    order: tuple[nodes.Sort, ...] = ()
    """Likewise."""

    @property
    def step(self) -> nodes.Step:
        return self.frame.step

    def items_for(self, names: tuple[tree.Expression, ...]) -> list[Item]:
        """The items that select one key column."""
        for name in names:
            if found := [item for item in self.items if item.node == name]:
                return found
        return []


def as_relation(planned: Planned, alias: str, label: str) -> Frame:
    """A query's result, for another to read. What it did not select of its key has no name."""
    check_distinct(planned.items)
    frame, items = planned.frame, planned.items
    columns = [item.expression for item in items]
    slots = [Slot(i.type, i.name, alias, is_time=frame.is_time(i.node)) for i in items]

    def kept(index: int, slot: Slot | None = None) -> int:
        columns.append(frame.column(index))
        slots.append(slot or Slot(frame.slots[index].type))
        return len(slots) - 1

    def selected(wanted: Collection[tree.Expression]) -> tuple[tree.Expression, ...]:
        return tuple(tree.ColumnRef(item.name, alias) for item in items if item.node in wanted)

    key = tuple(
        replace(
            part,
            index=kept(part.index),
            names=selected(part.names),
            equals=frozenset(selected(part.equals)),
        )
        for part in frame.key
    )
    bounds = []
    for index, bound in zip(frame.bounds, WINDOW_BOUNDS, strict=False):
        names = frame.names_of_bound(index, bound)
        places = [place for place, item in enumerate(items) if item.node in names]
        bounds.append(places[0] if places else kept(index))
    times = [index for index, slot in enumerate(frame.slots) if slot.is_time and not frame.is_table]
    rowtimes = [index for index in times if frame.slots[index].name == "ROWTIME"]
    if rowtimes and all(item.name != "ROWTIME" for item in items):
        kept(rowtimes[0], replace(frame.slots[rowtimes[0]], source=alias))
    return Frame(
        nodes.Project(frame.step, tuple(columns)),
        tuple(slots),
        key,
        {alias: label},
        frame.window,
        tuple(bounds),
        one_row=frame.one_row,
        of_sources=False,
    )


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
    return _ordered(frame, [source] if source else [None, *frame.relations], _STAR_ORDER)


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
    key = [part.names[0] for part in frame.key if part.names]
    for node in key:
        if isinstance(node, tree.ColumnRef):
            yield _column(frame, frame.slots[frame.find(node)])
        else:
            yield names.of(node), node
    # After a join, ksqlDB takes the prefixed pseudocolumns for ordinary ones.
    roles = _REKEYED_ORDER if frame.is_join else ("window", "value", "headers", "key")
    for slot in _ordered(frame, [*frame.relations, None], roles):
        if slot.reference not in key:
            yield _column(frame, slot)
