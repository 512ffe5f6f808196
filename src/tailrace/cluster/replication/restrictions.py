"""Definitions that would leave the replicas of a table with different rows."""

from collections.abc import Sequence

from tailrace.errors import Rejected, Unsupported
from tailrace.warehouse.catalog.snapshot import Catalog, DistributedTable, Table
from tailrace.warehouse.ddl import tables
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.guard.allowed import HA_ENGINES
from tailrace.warehouse.names import TableName
from tailrace.warehouse.staging.graph import is_stored
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree

_THEN_INSERT = "create it empty, and then run INSERT ... SELECT on one replica"


def is_replicated(table: Table) -> bool:
    return table.path is not None and is_stored(table)


def reaches_replicas(table: Table, catalog: Catalog) -> bool:
    """Whether an insert into it writes a replicated table, here or on other shards."""
    reached = map(catalog.tables.get, catalog.downstream(table.inlet or table.name))
    return any(
        each and (is_replicated(each) or isinstance(each, DistributedTable)) for each in reached
    )


def check(context: Context, tree: Tree, shared: Sequence[Table]) -> None:
    """`shared` are the replicated tables that the statement names."""
    if tree["type"] == "CreateQuery":
        _check_table(context, tree)
        _check_view(context, tree)
    if shared and tree.get("kind") == "Detach":
        raise Unsupported(f"{shared[0].name} has replicas, so it cannot be detached")
    for command in trees.find(tree, "AlterCommand"):
        name = TableName(
            command.get("to_database") or context.database, command.get("to_table", "")
        )
        if (target := context.catalog.tables.get(name)) and is_replicated(target):
            raise Unsupported(f"{name} has replicas, so parts cannot be moved into it")


def _check_table(context: Context, tree: Tree) -> None:
    if tables.engine_of(tree) not in tables.OUR_ENGINES:
        return
    if ("select" in tree and not tree.get("is_create_empty")) or tree.get("is_clone_as"):
        raise Unsupported("a replicated table cannot be filled as it is created", hint=_THEN_INSERT)
    path = tables.path_of(context, tree)
    is_kafka = not tables.engine_of(tree).endswith("MergeTree")
    for other in context.catalog.tables.values():
        if other.path == path and other.name != context.name and is_stored(other) != is_kafka:
            hint = "replicas belong on different nodes; give this table a path of its own"
            raise Rejected(f"{other.name} already has the path {path} on this node", hint=hint)


def _check_view(context: Context, tree: Tree) -> None:
    for to in tree.get("targets", {}).get("targets", ()):
        if (engine := to.get("inner_engine", {}).get("engine", {}).get("name")) in HA_ENGINES:
            hint = "create the table first, and name it with TO"
            raise Unsupported(f"a view's own {engine} table would have no replicas", hint=hint)
    target = target_of_view(context, tree)
    if tree.get("is_populate") and target and reaches_replicas(target, context.catalog):
        raise Unsupported("POPULATE cannot fill a replicated table", hint=_THEN_INSERT)


def target_of_view(context: Context, create: Tree) -> Table | None:
    for to in create.get("targets", {}).get("targets", ()):
        name = TableName(to.get("table_database") or context.database, to.get("table_name", ""))
        return context.catalog.tables.get(name)
    return None
