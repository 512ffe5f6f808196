"""The views and tables that an insert into one source reaches."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

from tailrace.errors import Rejected
from tailrace.warehouse.catalog.snapshot import (
    VIRTUAL_COLUMNS,
    Catalog,
    DistributedTable,
    KafkaTable,
    Table,
    View,
)
from tailrace.warehouse.names import TableName


@dataclass(frozen=True)
class Graph:
    tables: Mapping[TableName, Table]
    """Each comes after all those that feed it, so the source is the first."""
    views: tuple[View, ...] = ()
    mirrored_key: tuple[str, ...] = ()
    """When the source is a changelog that its view must mirror: the view's key columns."""
    routes: Mapping[TableName, "Graph"] = field(default_factory=dict)
    """For each Distributed table among `tables`, what its rows reach on each shard."""

    @property
    def source(self) -> Table:
        return next(iter(self.tables.values()))

    @property
    def stored(self) -> list[Table]:
        return [table for table in self.tables.values() if is_stored(table)]

    @property
    def routed(self) -> list[Table]:
        """The stored tables that are written on every shard."""
        return list({t.name: t for route in self.routes.values() for t in route.stored}.values())

    @property
    def reached(self) -> list[Table]:
        """Its own tables, and those of its routes."""
        return [table for graph in (self, *self.routes.values()) for table in graph.tables.values()]

    @property
    def reads_its_targets(self) -> bool:
        """Whether one block must have landed before the next is staged."""
        return any(table.inlet for table in self.tables.values())


def is_stored(table: Table) -> bool:
    return table.engine.endswith("MergeTree")


def virtual_columns(table: Table) -> list[str]:
    """Those that the user has not hidden with a column of the same name."""
    return [
        column.name
        for column in table.all_columns
        if column.name in VIRTUAL_COLUMNS and column.default_kind == "MATERIALIZED"
    ]


def input_columns(table: Table) -> list[tuple[str, str]]:
    """The names and types of the columns that a message can fill."""
    computed = ("MATERIALIZED", "ALIAS")
    return [(c.name, c.type) for c in table.all_columns if c.default_kind not in computed]


def graph_below(source: TableName, catalog: Catalog) -> Graph:
    """Raises `Rejected` if some table in it cannot be written exactly once."""
    graph = _on_one_shard(source, catalog)
    routing = [table for table in graph.tables.values() if isinstance(table, DistributedTable)]
    return replace(graph, routes={table.name: _route(table, catalog) for table in routing})


def _route(table: DistributedTable, catalog: Catalog) -> Graph:
    graph = _on_one_shard(table.remote, catalog)
    for each in graph.tables.values():
        if each.inlet:
            why = "is a unique table with a version, whose rows are ranked where they are stored"
        elif isinstance(each, DistributedTable | KafkaTable):
            why = "stores no rows"
        elif each.engine != "Null" and not (is_stored(each) and each.path is not None):
            why = "is no Ha* table, so another node cannot write it exactly once"
        else:
            continue
        hint = f"write to {table.remote} on a node of the shard that should hold the rows"
        raise Rejected(f"{table.name} cannot route rows: {each.name} {why}", hint=hint)
    known = {column.name for column in graph.source.all_columns}
    if extra := [name for name, _ in input_columns(table) if name not in known]:
        raise Rejected(f"{table.name} cannot route rows: {table.remote} has no column {extra[0]}")
    return graph


def _on_one_shard(source: TableName, catalog: Catalog) -> Graph:
    feeders: dict[TableName, list[TableName]] = {source: []}
    views: list[View] = []
    pending = [source]
    while pending:
        for view in sorted(catalog.views_from(pending.pop()), key=lambda view: view.name):
            _check_target(view, catalog.table(view.target))
            views.append(view)
            if view.target not in feeders:
                pending.append(view.target)
            feeders.setdefault(view.target, []).append(view.source)
    try:
        order = list(TopologicalSorter(feeders).static_order())
    except CycleError as cycle:
        raise Rejected(
            f"views go round in a circle: {' -> '.join(map(str, cycle.args[1]))}"
        ) from None
    return Graph({name: catalog.table(name) for name in order}, tuple(views))


def _check_target(view: View, target: Table) -> None:
    if isinstance(target, KafkaTable):
        raise Rejected(f"view {view.name} writes to {view.table}, but a HaKafka table only reads")
    if not is_stored(target) and target.engine != "Null":
        raise Rejected(
            f"view {view.name} writes to {view.table}, and a {target.engine} table cannot take "
            "messages exactly once",
            hint="use an engine of the MergeTree family, or Null for a step in a chain of views",
        )
