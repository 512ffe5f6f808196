"""Applies a SELECT's clauses in the order in which they act on a record."""

from dataclasses import dataclass, replace

from msgspec import structs

from tailrace.errors import NotFound, Rejected
from tailrace.plan.context import Context
from tailrace.plan.logical import nodes
from tailrace.plan.select.frame import Frame, Slot, scan
from tailrace.plan.select.grouping import Grouping, calls_in
from tailrace.plan.select.joins import join, with_key_named
from tailrace.plan.select.keys import partition_by
from tailrace.plan.select.projection import Item, project
from tailrace.schema import KeyWindow, Source
from tailrace.sql import tree


@dataclass(frozen=True)
class Planned:
    """A query up to its last projection, which depends on where the result goes."""

    step: nodes.Step
    items: tuple[Item, ...]
    """Over the step's row."""
    key: tuple[tuple[tree.Expression, ...], ...]
    """For each key column, what an item may be to stand for it, the preferred first."""
    window: KeyWindow | None
    sources: tuple[Source, ...]

    def items_for(self, names: tuple[tree.Expression, ...]) -> list[Item]:
        """The items that select one key column."""
        for name in names:
            if found := [item for item in self.items if item.node == name]:
                return found
        return []


def plan_clauses(query: tree.Select, context: Context, *, check_topics: bool = True) -> Planned:
    frame = _scan(query.source, context, check_topics)
    for clause in query.joins:
        frame = join(frame, _scan(clause.right, context, check_topics), clause, context)
    if query.joins:
        frame = with_key_named(frame)
    if query.where:
        predicate = context.binder(frame).predicate(query.where)
        frame = replace(frame, step=nodes.Filter(frame.step, predicate))
    if query.partition_by:
        frame = partition_by(frame, query.partition_by, context)
    if query.emit == "FINAL" and not query.window:
        raise Rejected("EMIT FINAL needs a WINDOW and a GROUP BY", position=query.position)
    calls = calls_in(query, "AGGREGATE", context)
    if query.group_by or calls:
        return _grouped(query, frame, calls, context)
    if stray := query.window or query.having:
        clause_name = "WINDOW" if query.window else "HAVING"
        raise Rejected(f"{clause_name} needs a GROUP BY", position=stray.position)
    frame = _flat_map(frame, calls_in(query, "TABLE", context), context)
    items = project(query, frame, context.binder(frame))
    key = tuple(part.names for part in frame.key)
    return Planned(frame.step, items, key, frame.window, tuple(frame.sources.values()))


def _scan(relation: tree.Relation, context: Context, check_topic: bool) -> Frame:
    source = context.catalog.source(relation.name, relation.position)
    if check_topic:
        if (topic := context.topics.topic(source.topic)) is None:
            raise NotFound(
                f"{source.name} reads the topic {source.topic}, which no longer exists",
                position=relation.position,
            )
        source = structs.replace(source, partitions=topic.partitions)
    return scan(source, relation.alias or relation.name)


def _flat_map(frame: Frame, calls: list[tree.Call], context: Context) -> Frame:
    if not calls:
        return frame
    if frame.is_table:
        raise Rejected(
            f"{calls[0].name} gives several rows for one key, so it cannot read a table",
            position=calls[0].position,
        )
    binder = context.binder(frame)
    by_node = {frame.qualified(call): binder.table_call(call) for call in calls}
    places = {node: index for index, node in enumerate(by_node, len(frame.slots))}
    return replace(
        frame,
        step=nodes.FlatMap(frame.step, tuple(array for array, _ in by_node.values())),
        slots=frame.slots + tuple(Slot(of) for _, of in by_node.values()),
        computed={**frame.computed, **places},
    )


def _grouped(query: tree.Select, frame: Frame, calls: list[tree.Call], context: Context) -> Planned:
    grouping = Grouping(frame, query, calls, context)
    binder = context.binder(grouping)
    items = project(query, frame, binder)
    step: nodes.Step = grouping.step
    if query.having:
        step = nodes.Filter(step, binder.predicate(query.having, "HAVING"))
    if not calls:
        raise Rejected(
            "GROUP BY needs an aggregate function, such as COUNT(*), in SELECT or HAVING",
            position=query.group_by[0].position,
        )
    key = tuple((node,) for node in grouping.key)
    return Planned(step, items, key, grouping.window, tuple(frame.sources.values()))
