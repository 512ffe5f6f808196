"""Points each table that a query reads at what really holds its rows."""

import json
import math
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from tailrace.errors import Unsupported
from tailrace.schema import Row
from tailrace.warehouse.catalog import merges, unique
from tailrace.warehouse.catalog.snapshot import DistributedTable, KafkaTable, Table, TableColumn
from tailrace.warehouse.execute import distributed, streams
from tailrace.warehouse.execute.context import PLAIN_DESCRIPTION, Context
from tailrace.warehouse.external import LiveTable, Stream
from tailrace.warehouse.failures import failure
from tailrace.warehouse.guard import filters
from tailrace.warehouse.guard.sources import RESERVED_DATABASES
from tailrace.warehouse.names import STREAMS, TableName, encode, literal, quote
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.references import Reference, references, spell_out_in
from tailrace.warehouse.syntax.trees import Tree
from tailrace.warehouse.values import ROWS_FORMAT, encode_rows

_BATCH_ROWS = 1 << 15
_LOAD_IT = "load it into a table with a materialized view, and read that table"
_FETCHED = (KafkaTable, DistributedTable)
_PLAIN_SELECT = {"type", "select", "tables", "limit_length", "limit_offset", "settings"}


def find_references(context: Context, tree: Tree) -> list[Reference]:
    def is_special(name: Tree) -> bool:
        table = trees.table_of(name, context.database)
        known = context.catalog.tables.get(table)
        if known is None:
            return len(trees.parts(name)) == 2 and table.database in RESERVED_DATABASES
        shown = merges.unique_target(context.catalog, known)
        return bool(known.unique or known.merges or shown or isinstance(known, _FETCHED))

    spell_out_in(tree, is_special, context.parser.parse("SELECT * FROM t"))
    found = references(tree, context.database, context.temporary)
    for reference in found:
        if _is_replaced(context, reference.name):
            _refuse_filter(context, reference)
            reference.prefer_alias()
    return found


def _is_replaced(context: Context, name: TableName) -> bool:
    """Whether chDB reads a subquery or a temporary table in its place."""
    table = context.catalog.tables.get(name)
    if table is None:
        return name.database in RESERVED_DATABASES
    return isinstance(table, _FETCHED) or bool(merges.unique_target(context.catalog, table))


def _refuse_filter(context: Context, reference: Reference) -> None:
    """chDB matches filters by name, so it would pass over one for a table that is replaced."""
    clauses = map(trees.settings_of, trees.find(context.statement.tree, "SetQuery"))
    names = {".".join(reference.name), reference.alias}
    if reference.name.database == context.database:
        names.add(reference.name.name)
    for settings in (context.run.session.settings, context.run.request.settings, *clauses):
        value = settings.get(filters.SETTING)
        if value and names & dict(filters.read(value, context.parser)).keys():
            message = f"{filters.SETTING} cannot filter {reference.name}, which stores no rows"
            raise Unsupported(message, hint="put the condition in the WHERE")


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
                hint=_LOAD_IT,
            )
    resolve_merges(context, tree)


def resolve_stored(context: Context, tree: Tree, reference: Reference) -> bool:
    """Says False, and does nothing, if the rows have to be fetched first."""
    name = reference.name
    table = context.catalog.tables.get(name)
    if name.database == STREAMS or isinstance(table, _FETCHED):
        return False
    if table and _needs_final(context, table):
        unique.read_final(reference.select, reference.expression)
    elif table and (target := merges.unique_target(context.catalog, table)):
        _read_target(context, reference, table, target)
        trees.drop_qualifier(tree, name)
    elif name.database in RESERVED_DATABASES:
        if context.system.condition(name, context.run.session):
            return False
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
    for merge, expression, select in merges.calls(tree, context.database):
        if merges.reads_unique(context.catalog, merge):
            unique.read_final(select, expression)


def _needs_final(context: Context, table: Table) -> bool:
    if table.merges:
        return merges.reads_unique(context.catalog, merges.Merge(*table.merges))
    return table.unique is not None


def _read_target(context: Context, reference: Reference, view: Table, target: Table) -> None:
    """chDB would read the view's rows without FINAL, or look for them in an inlet."""
    stored = {column.name for column in target.columns}
    names = [quote(column.name) for column in view.columns if column.name in stored]
    query = context.parser.parse(f"SELECT {', '.join(names) or '*'} FROM {target.name.sql}")
    unique.read_final(trees.find(query, "SelectQuery")[0], trees.find(query, "TableExpression")[0])
    reference.replace_with(query)
    reference.expression.pop("final", None)
    if prewhere := reference.select.pop("prewhere", None):
        trees.add_condition(reference.select, prewhere)


def _load(context: Context, tree: Tree, reference: Reference, with_rows: bool) -> None:
    table = context.catalog.tables.get(reference.name)
    if isinstance(table, KafkaTable):
        temporary = context.run.temporary_table(map(_definition, table.all_columns))
        if with_rows:
            context.run.set({"insert_allow_materialized_columns": 1})
            limit = _enough_rows(context, reference.select)
            context.consumption.peek(table, limit, context.run.connection, temporary)
    elif isinstance(table, DistributedTable):
        temporary = distributed.load(context, tree, reference, with_rows)
    elif reference.name.database == STREAMS:
        streams.unify_qualifiers(tree, reference)
        temporary = _load_stream(context, tree, reference, with_rows)
    else:
        temporary = _load_system(context, reference.name, with_rows)
    reference.point_at(temporary)
    trees.drop_qualifier(tree, reference.name)


def _load_system(context: Context, name: TableName, with_rows: bool) -> str:
    """The rows that a user may see are copied by a statement of their own.

    Inside the user's query, its aliases could change the condition, and its expressions could run
    before the condition and quote a hidden row in an error.
    """
    run, condition = context.run, context.system.condition(name, context.run.session)
    match context.system.replacement(name):
        case LiveTable(columns, rows):
            whole = load_rows(context, columns, rows() if with_rows else ())
            if not condition:
                return whole
            shown = _copy(context, f"SELECT * FROM {whole} WHERE {condition}", with_rows)
            # The user's query could name it.
            run.connection.execute(f"TRUNCATE TABLE {whole}")
            return shown
        case TableName() as hidden:
            return _copy(context, f"SELECT * FROM {hidden.sql} WHERE {condition}", with_rows)
        case sql:
            return _copy(context, f"SELECT * FROM ({sql}) WHERE {condition}", with_rows)


def _copy(context: Context, select: str, with_rows: bool) -> str:
    run = context.run
    described = run.connection.rows(f"DESCRIBE ({select}) SETTINGS {PLAIN_DESCRIPTION}")
    temporary = run.temporary_table(f"{quote(column)} {type}" for column, type, *_ in described)
    if with_rows:
        run.connection.execute(f"INSERT INTO {temporary} {select} SETTINGS limit = 0, offset = 0")
    return temporary


def _definition(column: TableColumn) -> str:
    return f"{quote(column.name)} {column.type} {column.default_kind} {column.default_expression}"


def _enough_rows(context: Context, select: Tree) -> int | None:
    """The LIMIT, if each row that is read is a row of the result."""
    if "limit_length" not in select or len(trees.children(select["tables"])) > 1:
        return None
    if any(value for key, value in select.items() if key not in _PLAIN_SELECT):
        return None
    if trees.find(select["select"], "ColumnsApplyTransformer"):
        return None
    for name in (call["name"] for call in trees.find(select["select"], "Function")):
        is_opaque = name in context.catalog.functions or name.lower() in ("arrayjoin", "unnest")
        if is_opaque or context.guard.functions.is_aggregate(name):
            return None
    bounds = [
        select[key].get("value", {}) for key in ("limit_length", "limit_offset") if key in select
    ]
    if all(bound.get("field_type") == "UInt64" for bound in bounds):
        return min(sum(int(bound["value"]) for bound in bounds), sys.maxsize)
    return None


def _load_stream(context: Context, tree: Tree, reference: Reference, with_rows: bool) -> str:
    stream = streams.find_stream(context.streams, reference.name.name)
    names = [column.name for column in stream.columns]
    types = [column.type for column in stream.columns]
    columns = streams.stand_in_columns(stream, dict(zip(names, names, strict=True)), tree)
    temporary = context.run.temporary_table(columns)
    limit = _enough_rows(context, reference.select) if with_rows else 0
    rows = islice(_stream_rows(context, stream), limit)
    held, most = 0, _limit(context, "max_memory_usage")
    while batch := list(islice(rows, _BATCH_ROWS)):
        data = encode_rows(names, types, batch)
        held += len(data)
        if held > most:
            message = f"the rows of {reference.name} take more than {most:,.0f} bytes of memory"
            raise failure("MEMORY_LIMIT_EXCEEDED", message, hint=_LOAD_IT)
        context.run.connection.load(f"INSERT INTO {temporary}", ROWS_FORMAT, data)
    return temporary


def _stream_rows(context: Context, stream: Stream) -> Iterator[Row]:
    seconds = _limit(context, "max_execution_time")
    for batch in stream.rows():
        context.run.check()
        if time.monotonic() - context.run.started > seconds:
            message = f"reading {stream.name} took more than {seconds:g} s"
            raise failure("TIMEOUT_EXCEEDED", message, hint=_LOAD_IT)
        yield from batch
    context.run.request.warnings.extend(filter(None, [stream.warning()]))


def _limit(context: Context, setting: str) -> float:
    """chDB counts its limits by query, so they would not hold for what we do between two."""
    clauses = trees.find(context.statement.tree, "SetQuery")
    own = [s[setting] for s in map(trees.settings_of, clauses) if setting in s]
    clause = f"SETTINGS {setting} = {literal(own[-1])}" if own else ""
    sql = f"SELECT toFloat64(getSetting({literal(setting)})) {clause}"
    [[value]] = context.run.connection.rows(sql)
    return float(value) or math.inf


def load_rows(
    context: Context, columns: Mapping[str, str], rows: Iterable[Sequence[object]]
) -> str:
    """Puts a few rows into a temporary table, and gives its name."""
    temporary = context.run.temporary_table(f"{quote(n)} {type}" for n, type in columns.items())
    if lines := [json.dumps(row, ensure_ascii=False, default=str) for row in rows]:
        settings = "SETTINGS date_time_input_format = 'best_effort'"
        data = encode("\n".join(lines))
        context.run.connection.load(
            f"INSERT INTO {temporary}", "JSONCompactEachRow", data, settings
        )
    return temporary
