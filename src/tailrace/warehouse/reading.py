"""Points each table that a query reads at what really holds its rows."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from tailrace.errors import Unsupported
from tailrace.warehouse import bridge, distributed, trees, unique
from tailrace.warehouse.catalog import DistributedTable, KafkaTable, TableColumn
from tailrace.warehouse.context import Context
from tailrace.warehouse.guard.sources import RESERVED_DATABASES
from tailrace.warehouse.hooks import LiveTable
from tailrace.warehouse.names import STREAMS, TableName, encode, quote
from tailrace.warehouse.references import Reference, references, spell_out_in, table_functions
from tailrace.warehouse.trees import Tree
from tailrace.warehouse.values import ROWS_FORMAT, encode_rows

_FETCHED = (KafkaTable, DistributedTable)
_PLAIN_SELECT = {"type", "select", "tables", "limit_length", "limit_offset", "settings"}


def find_references(context: Context, tree: Tree) -> list[Reference]:
    def is_special(name: Tree) -> bool:
        table = trees.table_of(name, context.database)
        known = context.catalog.tables.get(table)
        if known is None:
            return len(trees.parts(name)) == 2 and table.database in RESERVED_DATABASES
        return bool(known.unique or known.merges or isinstance(known, _FETCHED))

    spell_out_in(tree, is_special, context.parser.parse("SELECT * FROM t"))
    return references(tree, context.database, context.temporary)


def resolve(context: Context, tree: Tree, *, with_rows: bool = True) -> None:
    """For a query that runs now. `with_rows` is off when only its columns matter."""
    for reference in find_references(context, tree):
        if not resolve_stored(context, tree, reference):
            _load(context, tree, reference, with_rows)
    resolve_merges(context, tree)


def resolve_lasting(context: Context, tree: Tree, found: Iterable[Reference]) -> None:
    """For a query that is kept and run later, such as a view's."""
    for reference in found:
        reference.qualify()
        if isinstance(context.catalog.tables.get(reference.name), DistributedTable):
            hint = "define it ON CLUSTER over the shards' table, and distribute that"
            message = f"the Distributed table {reference.name} cannot be read here"
            raise Unsupported(message, hint=hint)
        if not resolve_stored(context, tree, reference):
            raise Unsupported(
                f"{reference.name} has no stored rows, so it cannot be read here",
                hint="load it into a table with a materialized view, and read that table",
            )
    resolve_merges(context, tree)


def resolve_stored(context: Context, tree: Tree, reference: Reference) -> bool:
    """Says False, and does nothing, if the rows have to be fetched first."""
    name = reference.name
    table = context.catalog.tables.get(name)
    if name.database == STREAMS or isinstance(table, _FETCHED):
        return False
    if table and (table.unique or (table.merges and _merges_unique(context, *table.merges))):
        unique.read_final(reference.select, reference.expression)
    elif name.database in RESERVED_DATABASES:
        match context.system.replacement(name):
            case LiveTable():
                return False
            case TableName() as hidden:
                reference.point_at(*hidden)
            case str(sql):
                reference.replace_with(context.parser.parse(sql))
            case None:
                reference.qualify()
        trees.drop_qualifier(tree, name)
    return True


def resolve_merges(context: Context, tree: Tree) -> None:
    for expression, select in table_functions(tree):
        call = expression["table_function"]
        if call["name"].lower() == "merge" and (operands := trees.arguments(call)):
            database = trees.text_of(operands[0]) if len(operands) > 1 else None
            if _merges_unique(
                context, database or context.database, operands[-1]["value"]["value"]
            ):
                unique.read_final(select, expression)


def _merges_unique(context: Context, database: str, pattern: str) -> bool:
    tables = [table for name, table in context.catalog.tables.items() if name.database == database]
    with suppress(re.error):
        tables = [table for table in tables if re.search(pattern, table.name.name)]
    for table in tables:
        if isinstance(table, DistributedTable):
            raise Unsupported(f"a merge cannot read the Distributed table {table.name}")
    return any(table.unique for table in tables)


def _load(context: Context, tree: Tree, reference: Reference, with_rows: bool) -> None:
    table = context.catalog.tables.get(reference.name)
    if isinstance(table, KafkaTable):
        temporary = context.run.temporary_table(map(_definition, table.all_columns))
        if with_rows:
            context.run.set({"insert_allow_materialized_columns": 1})
            limit = _enough_rows(context, reference.select)
            context.hooks.consumer().peek(table, limit, context.run.connection, temporary)
    elif isinstance(table, DistributedTable):
        temporary = distributed.load(context, tree, reference, with_rows)
    elif reference.name.database == STREAMS:
        bridge.unify_qualifiers(tree, reference)
        temporary = _load_stream(context, tree, reference.name.name, with_rows)
    else:
        live = context.system.replacement(reference.name)
        assert isinstance(live, LiveTable)
        temporary = load_rows(context, live.columns, live.rows() if with_rows else ())
    reference.point_at(temporary)
    trees.drop_qualifier(tree, reference.name)


def _definition(column: TableColumn) -> str:
    return f"{quote(column.name)} {column.type} {column.default_kind} {column.default_expression}"


def _enough_rows(context: Context, select: Tree) -> int | None:
    """The LIMIT, if each row that is read is a row of the result."""
    if "limit_length" not in select or len(trees.children(select["tables"])) > 1:
        return None
    if any(value for key, value in select.items() if key not in _PLAIN_SELECT):
        return None
    for call in trees.find(select["select"], "Function"):
        if context.guard.functions.is_aggregate(call["name"]) or call["name"] == "arrayJoin":
            return None
    bounds = [
        select[key].get("value", {}) for key in ("limit_length", "limit_offset") if key in select
    ]
    if all(bound.get("field_type") == "UInt64" for bound in bounds):
        return sum(int(bound["value"]) for bound in bounds)
    return None


def _load_stream(context: Context, tree: Tree, name: str, with_rows: bool) -> str:
    stream = bridge.find_stream(context.hooks, name)
    names = [column.name for column in stream.columns]
    types = [column.type for column in stream.columns]
    columns = bridge.stand_in_columns(stream, dict(zip(names, names, strict=True)), tree)
    temporary = context.run.temporary_table(columns)
    for batch in stream.rows() if with_rows else ():
        context.run.check()
        data = encode_rows(names, types, batch)
        context.run.connection.insert(f"INSERT INTO {temporary}", ROWS_FORMAT, data)
    return temporary


def load_rows(
    context: Context, columns: Mapping[str, str], rows: Iterable[Sequence[object]]
) -> str:
    """Puts a few rows into a temporary table, and gives its name."""
    temporary = context.run.temporary_table(f"{quote(n)} {type}" for n, type in columns.items())
    if lines := [json.dumps(row, ensure_ascii=False, default=str) for row in rows]:
        sql = f"INSERT INTO {temporary} SETTINGS date_time_input_format = 'best_effort'"
        context.run.connection.insert(sql, "JSONCompactEachRow", encode("\n".join(lines)))
    return temporary
