"""Reads a Distributed table: asks the shards for no more columns and rows than the query needs."""

import re
from contextlib import closing
from functools import partial

from tailrace.warehouse.catalog.snapshot import INTERNAL_PREFIX, DistributedTable, TableColumn
from tailrace.warehouse.execute import pushdown
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.external import SHARD_FORMAT, SHARD_PARAMETER, ShardRead
from tailrace.warehouse.names import literal, quote
from tailrace.warehouse.store import SettingValue
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.references import Reference
from tailrace.warehouse.syntax.trees import Tree

_SHARD = TableColumn("_shard_num", "UInt32", "MATERIALIZED")
_ROW = TableColumn(f"{INTERNAL_PREFIX}row", "UInt8")
"""Stands for each row when the query names no column."""
_CHUNK_BYTES = 1 << 20
_PASSED_ON = re.compile(
    r"session_timezone|final|transform_null_in|(date_time|cast)_\w+"
    r"|max_(execution_time|memory_usage|threads)"
)
_OF_NO_FILTER = re.compile(r"(\w+_)?(format|http|max|join|insert)_\w+|readonly|log_comment")
"""Any other setting might change what a filter means, which then has to run here."""


def load(context: Context, tree: Tree, reference: Reference, with_rows: bool) -> str:
    """Fetches the rows into a temporary table, and takes out of the tree what the shards did."""
    table = context.catalog.table(reference.name)
    assert isinstance(table, DistributedTable)
    trees.drop_qualifier(tree, reference.name)
    settings = _chosen_settings(context)
    remote = context.parser.parse(f"SELECT 1 FROM {table.remote.sql} AS {quote(reference.alias)}")
    select = trees.find(remote, "SelectQuery")[0]
    _move_modifiers(reference, trees.find(select, "TableExpression")[0])
    can_move = all(_PASSED_ON.fullmatch(n) or _OF_NO_FILTER.fullmatch(n) for n in settings)
    if can_move:
        _move_filters(context, tree, reference, table, select)
    starred = _takes_all_columns(reference.select)
    columns = _needed(table, trees.names_in(tree), starred)
    select["select"] = trees.listing(_selected(context, column) for column in columns)
    temporary = context.run.temporary_table(f"{quote(c.name)} {c.type}" for c in columns)
    names = [column.name for column in columns]
    if (
        with_rows
        and can_move
        and (split := pushdown.split(context, tree, reference, names, temporary))
    ):
        remote = _over(context, split.on_shards, remote, columns)
        if split.here:
            trees.become(reference.select, split.here)
            temporary, names = split.results, list(split.columns)
    if with_rows:
        run = context.run
        read = ShardRead(
            table=table.remote,
            sql=context.parser.format(remote),
            settings={name: v for name, v in settings.items() if _PASSED_ON.fullmatch(name)},
            parameters={**run.session.parameters, **run.request.parameters},
            user=run.session.user,
        )
        _fill(context, temporary, names, read)
    if starred:
        _hide_from_asterisk(context, temporary, [c for c in columns if not c.in_asterisk])
    return temporary


def _over(context: Context, select: Tree, rows: Tree, columns: list[TableColumn]) -> Tree:
    """`select`, reading `rows` with the types that the Distributed table declares."""
    typed = ", ".join(
        f"CAST({quote(c.name)}, {literal(c.type)}) AS {quote(c.name)}" for c in columns
    )
    query = context.parser.parse(f"SELECT 1 FROM (SELECT {typed} FROM (SELECT 1))")
    outer = trees.find(query, "SelectQuery")[0]
    trees.become(trees.find(query, "SelectWithUnionQuery")[-1], rows)
    outer.update(select)
    return query


def _fill(context: Context, temporary: str, names: list[str], read: ShardRead) -> None:
    insert = f"INSERT INTO {temporary} ({', '.join(map(quote, names))})"
    with closing(context.read_shards(read, context.run.check)) as answers:
        for answer in answers:
            chunks = iter(partial(answer.read, _CHUNK_BYTES), b"")
            context.run.connection.load(insert, SHARD_FORMAT, chunks)


def _chosen_settings(context: Context) -> dict[str, SettingValue]:
    chosen = {**context.run.session.settings, **context.run.request.settings}
    for clause in trees.find(context.statement.tree, "SetQuery"):
        chosen |= trees.settings_of(clause)
    return chosen


def _move_modifiers(reference: Reference, remote: Tree) -> None:
    for key in ("final", "sample_size", "sample_offset"):
        if key in reference.expression:
            remote[key] = reference.expression.pop(key)
    if prewhere := reference.select.pop("prewhere", None):
        trees.add_condition(reference.select, prewhere)


def _move_filters(
    context: Context, tree: Tree, reference: Reference, table: DistributedTable, remote: Tree
) -> None:
    if "where" not in reference.select or not _filters_before_joins(reference):
        return
    shadowed = {node["alias"] for node in trees.walk(tree) if "alias" in node}
    shadowed |= {trees.parts(name)[-1] for name in trees.find(tree, "TableIdentifier")}
    columns = {column.name for column in table.columns}
    functions = context.guard.functions.deterministic | pushdown.CLOCKS

    def is_portable(node: Tree) -> bool:
        match node.get("type"):
            case _ if "alias" in node:
                return False
            case "Identifier":
                path = trees.parts(node)
                if len(path) > 1 and path[0] == reference.alias:
                    path = path[1:]
                elif {path[0], node["name"]} & shadowed:
                    return False
                return path[0] in columns or ".".join(path) in columns
            case "Function":
                return node["name"].lower() in functions
            case kind:
                return kind in (None, "Literal", "ExpressionList", "QueryParameter")

    for condition in reversed(list(trees.conjuncts(reference.select.pop("where")))):
        portable = all(map(is_portable, trees.walk(condition)))
        trees.add_condition(remote if portable else reference.select, condition)


def _filters_before_joins(reference: Reference) -> bool:
    """Whether a WHERE on the table's own columns gives the same before its joins as after."""
    first, *rest = trees.children(reference.select["tables"])
    joins = (element.get("table_join", {}) for element in rest)
    return first.get("table_expression") is reference.expression and all(
        join.get("kind") in ("LEFT", "CROSS", "COMMA")
        or (join.get("kind") == "INNER" and join.get("strictness", "ALL") == "ALL")
        for join in joins
    )


def _takes_all_columns(select: Tree) -> bool:
    nodes = list(trees.walk(select, stop_at="SelectQuery"))
    counts = (node for node in nodes if node.get("type") == "Function")
    counted = {id(a) for c in counts if c["name"].lower() == "count" for a in trees.arguments(c)}
    return any(
        node.get("is_natural") or re.search("Asterisk|Matcher", node.get("type", ""))
        for node in nodes
        if id(node) not in counted
    )


def _needed(table: DistributedTable, names: set[str], starred: bool) -> list[TableColumn]:
    columns = [column for column in table.columns if column.default_kind != "EPHEMERAL"]
    if all(column.name != _SHARD.name for column in columns):
        columns.append(_SHARD)
    return [
        column
        for column in columns
        if (starred and column.in_asterisk) or {column.name, column.name.split(".")[0]} & names
    ] or [_ROW]


def _selected(context: Context, column: TableColumn) -> Tree:
    if column is _SHARD:
        return context.parser.expression(f"{{{SHARD_PARAMETER}:UInt32}} AS {_SHARD.name}")
    if column is _ROW:
        return trees.constant(0) | {"alias": _ROW.name}
    return trees.identifier(column.name) | {"alias": column.name}


def _hide_from_asterisk(context: Context, temporary: str, columns: list[TableColumn]) -> None:
    """It comes after the rows, since a MATERIALIZED column cannot be loaded from a file."""
    for column in columns:
        context.run.connection.execute(
            f"ALTER TABLE {temporary} MODIFY COLUMN {quote(column.name)} "
            f"MATERIALIZED defaultValueOfTypeName({literal(column.type)})"
        )
