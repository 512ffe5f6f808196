"""CREATE TABLE ... ENGINE = Distributed, which chDB holds as a Null table."""

from tailrace.errors import Rejected
from tailrace.warehouse.catalog.entries import DistributedEntry
from tailrace.warehouse.catalog.snapshot import DistributedTable
from tailrace.warehouse.ddl.change import Change, assign_id, check_shapes
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.failures import failure
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.names import TableName
from tailrace.warehouse.syntax.trees import Tree


def create_distributed(context: Context, tree: Tree) -> Change:
    storage, engine = tree["storage"], tree["storage"]["engine"]
    if "select" in tree or storage.keys() - {"type", "engine"}:
        raise Rejected("a Distributed table stores nothing, so it has no keys, SETTINGS or SELECT")
    operands = trees.arguments(engine)
    if len(operands) not in (3, 4):
        raise Rejected("Distributed takes a cluster, a database, a table, and perhaps a key")
    cluster, database, name = (_name(context, operand) for operand in operands[:3])
    if context.definitions.expand(cluster) != (own := context.config.cluster.name):
        hint = f"this cluster is called {own}, by the setting cluster.name"
        raise failure("CLUSTER_DOESNT_EXIST", f"Requested cluster {cluster!r} not found", hint=hint)
    remote = TableName(database or context.name.database, name)
    if remote == context.name:
        raise Rejected(f"{remote} cannot be distributed over itself")
    if "columns_list" not in tree and not tree.get("as_table"):
        raise Rejected("a Distributed table needs columns", hint=f"add AS {remote} before ENGINE")
    table = DistributedTable(name=context.name, id="", engine="", all_columns=(), remote=remote)
    check_shapes(context, {table.name: table})
    spelled = map(trees.constant, (cluster, *remote))
    written = context.parser.format_expression(trees.call(engine["name"], *spelled, *operands[3:]))
    engine.update(name="Null", arguments=trees.listing([]))
    entry = DistributedEntry(engine=written, remote=remote)
    return Change(tree=tree, before=(assign_id(tree), entry))


def _name(context: Context, operand: Tree) -> str:
    if operand["type"] == "Identifier":
        return str(operand["name"])
    if operand["type"] == "Function" and operand["name"] == "currentDatabase":
        return context.database
    if (text := trees.text_of(operand)) is None:
        raise Rejected("Distributed takes its cluster, database and table as names or strings")
    return text
