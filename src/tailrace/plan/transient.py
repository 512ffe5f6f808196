"""Plans a bare SELECT, whose rows go to a client: a push query or a pull query."""

from dataclasses import dataclass

from tailrace.errors import Rejected
from tailrace.plan.context import Context
from tailrace.plan.expressions import Expression
from tailrace.plan.logical import nodes
from tailrace.plan.lookup import Bounds, pinned_keys, window_starts
from tailrace.plan.physical.planner import plan_physical
from tailrace.plan.physical.stages import PhysicalPlan
from tailrace.plan.select import Item, Planned, Purpose, plan_clauses
from tailrace.plan.select.grouping import calls_in
from tailrace.plan.select.keys import unwindowed
from tailrace.plan.select.projection import check_distinct
from tailrace.schema import WINDOW_BOUNDS, Column, Source
from tailrace.sql import tree, walking


@dataclass(frozen=True)
class Selection:
    """A filter and a projection of one source, over the row of `nodes.Scan`."""

    source: Source
    predicate: Expression | None
    projection: tuple[Expression, ...]
    key_positions: tuple[int | None, ...]
    """As in `nodes.Output`."""
    arrays: tuple[Expression, ...] = ()
    """As in `nodes.FlatMap`, which comes before the projection."""


@dataclass(frozen=True)
class Push:
    columns: tuple[Column, ...]
    limit: int | None
    plan: nodes.Plan
    physical: PhysicalPlan
    sources: tuple[Source, ...]
    selection: Selection | None
    """The same query, if it only filters and projects."""
    row_key: tuple[int, ...] = ()
    """The columns that identify a row, if the result is a table and they are all there."""


@dataclass(frozen=True)
class Pull:
    columns: tuple[Column, ...]
    limit: int | None
    selection: Selection
    keys: tuple[tuple[Expression, ...], ...] | None
    """The only keys whose rows can pass the predicate, or None if any can."""
    window_start: Bounds


@dataclass(frozen=True)
class ComputedPull:
    """A pull query that is more than a selection. It runs over all that its topics hold.

    The plan's rows have the result's columns, then the values to sort by, then a table's key.
    """

    columns: tuple[Column, ...]
    limit: int | None
    plan: nodes.Plan
    physical: PhysicalPlan
    sources: tuple[Source, ...]
    order: tuple[nodes.Sort, ...]


Query = Push | Pull | ComputedPull


def plan_select(query: tree.Select, context: Context) -> Query:
    return plan_push(query, context) if query.emit else plan_pull(query, context)


def plan_pull(query: tree.Select, context: Context) -> Pull | ComputedPull:
    if _reads_rows(query, context):
        return _plan_reading(query, context)
    return _plan_computed(query, context)


def plan_push(query: tree.Select, context: Context) -> Push:
    if query.order_by and query.top is None:
        raise Rejected(
            "a push query has no end to sort up to",
            hint="add LIMIT after ORDER BY to follow the first rows, or leave out EMIT",
            position=query.order_by[0].position,
        )
    planned = plan_clauses(query, context, Purpose())
    check_distinct(planned.items)
    project = nodes.Project(planned.step, tuple(item.expression for item in planned.items))
    row_key = _row_key(planned)
    output = nodes.Output(
        project, _key_positions(planned), not row_key and _has_unseen_key(planned)
    )
    columns = tuple(Column(item.name, item.type) for item in planned.items)
    selection = _selection(planned)
    selection = None if selection and selection.arrays else selection
    return Push(columns, query.limit, *_plans(output, context), selection, row_key)


def _plans(
    output: nodes.Output, context: Context
) -> tuple[nodes.Plan, PhysicalPlan, tuple[Source, ...]]:
    plan = nodes.Plan(root=output, stop_on_bad_timestamp=context.stops_on_bad_timestamp)
    physical = plan_physical(plan, context.catalog.retimed(), in_one_thread=True)
    return plan, physical, nodes.sources_of(output)


def _has_unseen_key(planned: Planned) -> bool:
    """Whether it is a table whose key a client could not select even if it wished to."""
    made_up = nodes.HashJoin | nodes.TopN | nodes.Union | nodes.Identify
    steps = [*nodes.bottom_up(planned.step), planned.step]
    frame = planned.frame
    if any(part.is_side for part in frame.key):
        return True
    return frame.is_table and not frame.one_row and any(isinstance(s, made_up) for s in steps)


def _reads_rows(query: tree.Select, context: Context) -> bool:
    """Whether it only filters and projects one stream or table."""
    if not isinstance(query.source, tree.Relation) or query.source.name in context.catalog.views:
        return False
    if query != tree.Select(query.items, query.source, where=query.where, limit=query.limit):
        return False
    parts = (part for root in walking.children(query) for part in walking.walk(root))
    is_complex = any(isinstance(part, tree.Over | tree.Subquery) for part in parts)
    return not is_complex and not calls_in(query.items, "AGGREGATE", context)


def _plan_reading(query: tree.Select, context: Context) -> Pull:
    planned = plan_clauses(query, context, Purpose(check_topics=False, reads_rows=True))
    check_distinct(planned.items)
    selection = _selection(planned)
    assert selection is not None
    source = selection.source
    is_table = source.kind == "TABLE"
    return Pull(
        tuple(_pulled_column(item, source) for item in planned.items),
        query.limit,
        selection,
        pinned_keys(query.where, source, context) if query.where and is_table else None,
        window_starts(selection.predicate, source),
    )


def _plan_computed(query: tree.Select, context: Context) -> ComputedPull:
    planned = plan_clauses(query, context, Purpose())
    check_distinct(planned.items)
    frame = unwindowed(planned.frame)
    values = [item.expression for item in planned.items] + [s.expression for s in planned.order]
    key = [frame.column(part.index) for part in frame.key] if frame.is_table else []
    places = (*[None] * len(values), *range(len(key)))
    output = nodes.Output(nodes.Project(frame.step, (*values, *key)), places)
    columns = tuple(Column(item.name, item.type) for item in planned.items)
    return ComputedPull(columns, query.limit, *_plans(output, context), planned.order)


def _pulled_column(item: Item, source: Source) -> Column:
    # ksqlDB goes by the result's name, so an aliased key is not marked.
    key_names = [field.name for field in source.key_fields] + list(WINDOW_BOUNDS)
    is_key = source.kind == "TABLE" and item.name in key_names
    return Column(item.name, item.type, "key" if is_key else "value")


def _selection(planned: Planned) -> Selection | None:
    step, arrays = planned.step, tuple[Expression, ...]()
    if isinstance(step, nodes.FlatMap):
        arrays = step.arrays
        step = step.input
    match step:
        case nodes.Scan(source):
            predicate = None
        case nodes.Filter(nodes.Scan(source), predicate):
            pass
        case _:
            return None
    projection = tuple(item.expression for item in planned.items)
    return Selection(source, predicate, projection, _key_positions(planned), arrays)


def _row_key(planned: Planned) -> tuple[int, ...]:
    positions = _key_positions(planned)
    needed = range(len(planned.frame.key) + bool(planned.frame.window))
    if not nodes.is_table(planned.step) or not all(place in positions for place in needed):
        return ()
    return tuple(column for column, place in enumerate(positions) if place is not None)


def _key_positions(planned: Planned) -> tuple[int | None, ...]:
    frame = planned.frame
    places = {
        item.node: place
        for place, part in enumerate(frame.key)
        for item in planned.items_for(part.names)
    }
    bounds = zip(frame.bounds, WINDOW_BOUNDS, strict=False)
    for place, (index, bound) in enumerate(bounds, len(frame.key)):
        places |= dict.fromkeys(frame.names_of_bound(index, bound), place)
    return tuple(places.get(item.node) for item in planned.items)
