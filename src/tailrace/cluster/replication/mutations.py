"""Statements that every replica runs for itself, and what makes their results equal."""

import time

from tailrace.errors import Rejected, Unsupported
from tailrace.warehouse.catalog.snapshot import Table
from tailrace.warehouse.names import TableName, literal, quote
from tailrace.warehouse.store import Connection
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.parser import Parser
from tailrace.warehouse.syntax.trees import Tree

SETTINGS = {
    "mutations_sync": 2,
    "alter_sync": 2,
    "lightweight_deletes_sync": 2,
    "lightweight_delete_mode": "alter_update",
    "max_execution_time": 0,
}
"""The next block must find the statement finished, however slow this replica is."""

_OF_ONE_DISK = (
    *("ATTACH_PARTITION", "REPLACE_PARTITION", "MOVE_PARTITION", "FETCH_PARTITION"),
    "DROP_DETACHED_PARTITION",
)
_IN = ("in", "notin", "globalin", "globalnotin", "nullin", "notnullin")
_OTHER_TABLES = ("dictget", "dicthas", "dictisin", "joinget")
_WRITE_IT_OUT = "work the values out first, and write them into the statement"


def changes_table(tree: Tree) -> bool:
    """Whether a statement changes a table's rows or structure, other than by adding parts."""
    match tree:
        case {"type": "DropQuery", "kind": kind}:
            return bool(kind == "Truncate")
        case {"type": "OptimizeQuery"}:
            return bool(tree.get("deduplicate") or tree.get("cleanup"))
    kinds = ("AlterQuery", "DeleteQuery", "UpdateQuery", "CreateIndexQuery", "DropIndexQuery")
    return tree["type"] in kinds


def changes_only_rows(tree: Tree) -> bool:
    """Of a statement that changes a table: whether it leaves the definition as it is."""
    if tree["type"] != "AlterQuery":
        return tree["type"] in ("DeleteQuery", "UpdateQuery", "DropQuery", "OptimizeQuery")
    kinds = {command["command_type"] for command in trees.find(tree, "AlterCommand")}
    return kinds <= {"DELETE", "UPDATE", "DROP_PARTITION"}


def check(tree: Tree, table: Table, connection: Connection, parser: Parser) -> None:
    """Raises if replicas could get different results."""
    expressions = [node.get(key) for node in trees.walk(tree) for key in ("predicate", "partition")]
    expressions += trees.find(tree, "Assignment")
    for command in trees.find(tree, "AlterCommand"):
        kind = command["command_type"]
        if kind in _OF_ONE_DISK or command.get("part") or command.get("detach"):
            raise Unsupported(
                f"each replica of {table.name} has parts of its own, so none can be moved or named",
                hint="use DROP PARTITION, DELETE or INSERT ... SELECT",
            )
        # Each replica would work out the value for the rows that it has.
        if kind == "ADD_COLUMN":
            expressions.append(command["col_decl"].get("default_expression"))
        elif kind == "MATERIALIZE_COLUMN" or command.get("clear_column"):
            defaults = {column.name: column.default_expression for column in table.all_columns}
            if default := defaults.get(command["column"]["name"]):
                expressions.append(parser.expression(default))
    if cause := _unrepeatable(expressions, table, connection):
        message = f"{cause} may differ between the replicas of {table.name}"
        raise Rejected(f"the statement is not deterministic: {message}", hint=_WRITE_IT_OUT)


def _unrepeatable(expressions: object, table: Table, connection: Connection) -> str | None:
    if trees.find(expressions, "Subquery"):
        return "a subquery"
    changing = connection.rows(
        "SELECT lower(name) FROM system.functions "
        "WHERE deterministic = 0 OR origin = 'SQLUserDefined'"
    )
    for call in trees.find(expressions, "Function"):
        name, operands = call["name"].lower(), trees.arguments(call)
        if [name] in changing or name.startswith(_OTHER_TABLES):
            return f"{call['name']}()"
        if name in _IN and operands and operands[-1]["type"].endswith("Identifier"):
            return f"the table {operands[-1]['name']}"
    declared = {column.name for column in table.all_columns} | {"_partition_id", "_partition_value"}
    virtual = ("_part", "_block", "_disk")
    return min(
        (n for n in trees.names_in(expressions) - declared if n.startswith(virtual)), default=None
    )


def as_mutation(tree: Tree, parser: Parser) -> Tree:
    """A lightweight UPDATE leaves patches, which a snapshot could not carry."""
    if tree["type"] != "UpdateQuery":
        return tree
    alter = parser.parse("ALTER TABLE t UPDATE a = 1 WHERE 1")
    [command] = trees.find(alter, "AlterCommand")
    command["update_assignments"] = tree["assignments"]
    command.update({key: tree[key] for key in ("predicate", "partition") if key in tree})
    return alter


def rehearse(tree: Tree, table: Table, connection: Connection, parser: Parser) -> None:
    """Makes the outcome depend on the rows alone, and not on how this replica has merged them.

    A mutation that failed on some row would leave some parts changed, so it is tried as a SELECT.
    """
    mutations = [node for node in trees.walk(tree) if "predicate" in node]
    if mutations and table.engine != "MergeTree":
        connection.execute(f"OPTIMIZE TABLE {table.name.sql} FINAL")
    types = {column.name: column.type for column in table.all_columns}
    for command in trees.find(tree, "AlterCommand"):
        column = command.get("col_decl", {})
        retyped = command["command_type"] == "MODIFY_COLUMN" and "data_type" in column
        if retyped and column["name"] in types:
            name, type = quote(column["name"]), literal(parser.format(column["data_type"]))
            connection.execute(
                f"SELECT CAST({name}, {type}) FROM {table.name.sql} WHERE {name} IS NOT NULL"
            )
    for mutation in (mutation for mutation in mutations if "partition" not in mutation):
        values = [
            trees.call("CAST", *trees.children(item), trees.constant(types[item["column_name"]]))
            for item in trees.find(mutation, "Assignment")
            if item["column_name"] in types
        ]
        select = parser.parse(f"SELECT 1 FROM {table.name.sql}")
        query = trees.find(select, "SelectQuery")[0]
        trees.children(query["select"]).extend(values)
        trees.add_condition(query, mutation["predicate"])
        connection.execute(parser.format(select))


def finish(table: TableName, connection: Connection) -> None:
    """Waits for mutations that a crash has left running, and ends one that cannot finish."""
    unfinished = (
        f"database = {literal(table.database)} AND table = {literal(table.name)} AND NOT is_done"
    )
    while found := connection.rows(
        f"SELECT latest_fail_reason FROM system.mutations WHERE {unfinished}"
    ):
        if reasons := [reason for (reason,) in found if reason]:
            connection.execute(f"KILL MUTATION WHERE {unfinished}")
            raise Rejected(reasons[0])
        time.sleep(0.05)
