"""Plans a bare SELECT, whose rows go to a client: a push query or a pull query."""

from dataclasses import dataclass

from tailrace.errors import Rejected
from tailrace.plan.context import Context
from tailrace.plan.expressions import Expression
from tailrace.plan.logical import nodes
from tailrace.plan.lookup import Bounds, pinned_keys, window_starts
from tailrace.plan.physical.planner import plan_physical
from tailrace.plan.physical.stages import PhysicalPlan
from tailrace.plan.select import Item, Planned, plan_clauses
from tailrace.plan.select.grouping import calls_in
from tailrace.plan.select.projection import check_distinct
from tailrace.schema import WINDOW_BOUNDS, Column, Source
from tailrace.sql import tree


@dataclass(frozen=True)
class Selection:
    """A filter and a projection of one source, over the row of `nodes.Scan`."""

    source: Source
    predicate: Expression | None
    projection: tuple[Expression, ...]
    key_positions: tuple[int | None, ...]
    """As in `nodes.Output`."""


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


def plan_select(query: tree.Select, context: Context) -> Push | Pull:
    return plan_push(query, context) if query.emit else _plan_pull(query, context)


def plan_push(query: tree.Select, context: Context) -> Push:
    planned = plan_clauses(query, context)
    check_distinct(planned.items)
    project = nodes.Project(planned.step, tuple(item.expression for item in planned.items))
    plan = nodes.Plan(
        root=nodes.Output(project, _key_positions(planned)),
        stop_on_bad_timestamp=context.stops_on_bad_timestamp,
    )
    columns = tuple(Column(item.name, item.type) for item in planned.items)
    physical = plan_physical(plan, context.catalog.retimed())
    selection, row_key = _selection(planned), _row_key(planned)
    return Push(columns, query.limit, plan, physical, planned.sources, selection, row_key)


def _plan_pull(query: tree.Select, context: Context) -> Pull:
    _check_pullable(query, context)
    planned = plan_clauses(query, context, check_topics=False)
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


def _check_pullable(query: tree.Select, context: Context) -> None:
    clauses = {
        "JOIN": query.joins,
        "WINDOW": [query.window] if query.window else [],
        "GROUP BY": query.group_by,
        "PARTITION BY": query.partition_by,
        "HAVING": [query.having] if query.having else [],
        "aggregate function": calls_in(query, "AGGREGATE", context),
        "table function": calls_in(query, "TABLE", context),
    }
    for name, found in clauses.items():
        if found:
            raise Rejected(
                f"a pull query has no {name}",
                hint="add EMIT CHANGES, or read streams.<name> in the ClickHouse dialect",
                position=found[0].position,
            )


def _pulled_column(item: Item, source: Source) -> Column:
    # ksqlDB goes by the result's name, so an aliased key is not marked.
    key_names = [field.name for field in source.key_fields] + list(WINDOW_BOUNDS)
    is_key = source.kind == "TABLE" and item.name in key_names
    return Column(item.name, item.type, "key" if is_key else "value")


def _selection(planned: Planned) -> Selection | None:
    match planned.step:
        case nodes.Scan(source):
            predicate = None
        case nodes.Filter(nodes.Scan(source), predicate):
            pass
        case _:
            return None
    projection = tuple(item.expression for item in planned.items)
    return Selection(source, predicate, projection, _key_positions(planned))


def _row_key(planned: Planned) -> tuple[int, ...]:
    positions = _key_positions(planned)
    needed = range(len(planned.key) + bool(planned.window))
    if not nodes.is_table(planned.step) or not all(place in positions for place in needed):
        return ()
    return tuple(column for column, place in enumerate(positions) if place is not None)


def _key_positions(planned: Planned) -> tuple[int | None, ...]:
    places = {
        item.node: place
        for place, names in enumerate(planned.key)
        for item in planned.items_for(names)
    }

    def place_of(node: tree.Expression) -> int | None:
        if planned.window and isinstance(node, tree.ColumnRef) and node.name in WINDOW_BOUNDS:
            return len(planned.key) + WINDOW_BOUNDS.index(node.name)
        return places.get(node)

    return tuple(place_of(item.node) for item in planned.items)
