"""Runs an INSERT whose rows go to a topic: into `streams.<name>`, or into a HaKafka table.

The rows gather in a temporary table and are then written in one transaction, so a statement
that fails writes nothing.
"""

from collections.abc import Iterable, Iterator

from tailrace.errors import NotFound, Rejected, did_you_mean
from tailrace.schema import BYTES
from tailrace.warehouse.catalog.snapshot import KafkaTable
from tailrace.warehouse.execute import streams, writing
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.execute.results import Result
from tailrace.warehouse.external import Message
from tailrace.warehouse.failures import failure
from tailrace.warehouse.names import quote
from tailrace.warehouse.store import Summary
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree
from tailrace.warehouse.values import clickhouse_type, read_rows

MAX_BYTES = 256 << 20
"""Of one statement's messages, which are all held until they are committed."""
_MESSAGE_OVERHEAD = 128
_KEY = "_key"


def insert(context: Context, tree: Tree) -> Result:
    if "partition_by" in tree:
        raise Rejected("a topic is partitioned by its messages' keys, so leave out PARTITION BY")
    if isinstance(table := context.table, KafkaTable):
        return _into_kafka_table(context, tree, table)
    return _into_stream(context, tree)


def _into_stream(context: Context, tree: Tree) -> Result:
    name = streams.find_stream(context.streams, context.name.name).name
    sink = context.streams.sink(name)
    types = {field.name: field.type for field in sink.fields}
    names = [_column(written, types, name) for written in _named_columns(tree)] or list(types)
    if len(set(names)) < len(names):
        raise Rejected("the INSERT names a column twice")
    tree.pop("columns", None)
    columns = (f"{quote(column)} {clickhouse_type(types[column])}" for column in names)
    temporary, summary = _gather(context, tree, columns)
    rows = read_rows(context.run.connection, temporary, [types[column] for column in names])
    named = (dict(zip(names, row, strict=True)) for row in rows)
    sink.write(_held(context, (sink.encode(tuple(map(row.get, types))) for row in named)))
    return Result(summary=summary)


def _into_kafka_table(context: Context, tree: Tree, table: KafkaTable) -> Result:
    sink = context.consumption.sink(table)
    columns = [
        f"{quote(c.name)} {c.type} {c.default_kind} {c.default_expression}"
        for c in table.columns
        if c.in_asterisk
    ]
    values = [quote(c.name) for c in table.columns if c.in_asterisk and c.name != _KEY]
    if _KEY in _named_columns(tree) and len(values) == len(columns):
        columns.append(f"{_KEY} Nullable(String)")
    temporary, summary = _gather(context, tree, columns)
    context.run.set(sink.settings)
    key = _KEY if len(values) < len(columns) else "NULL"
    select = f"SELECT CAST({key}, 'Nullable(String)'), {sink.expression(values)} FROM {temporary}"
    pairs = read_rows(context.run.connection, f"({select})", [BYTES, BYTES])
    sink.write(_held(context, ((key, value) for key, value in pairs)))
    return Result(summary=summary)


def _named_columns(tree: Tree) -> list[str]:
    columns = trees.children(tree.get("columns"))
    if any(column["type"] != "Identifier" for column in columns):
        raise Rejected("an INSERT into a topic takes only names in its list of columns")
    return [column["name"] for column in columns]


def _column(written: str, names: Iterable[str], stream: str) -> str:
    if name := streams.match_name(written, names):
        return name
    hint = did_you_mean(written.upper(), names)
    raise NotFound(f"{stream} has no column {written} that can be written", hint=hint)


def _gather(context: Context, tree: Tree, columns: Iterable[str]) -> tuple[str, Summary]:
    temporary = context.run.temporary_table(columns)
    tree.pop("database", None)
    tree["table"] = trees.identifier(temporary)
    # One thread keeps the order of an ORDER BY. ksqlDB's names are in upper case.
    settings = {"max_insert_threads": 1, "input_format_column_name_matching_mode": "auto"}
    trees.put_settings(tree, "settings_ast", settings)
    summary = writing.insert(context, tree, None).summary
    [[size]] = context.run.connection.rows(f"SELECT sum(byteSize(*)) FROM {temporary}")
    _check_size(int(size or 0))
    return temporary, summary


def _held(context: Context, messages: Iterator[Message]) -> list[Message]:
    held, size = [], 0
    for key, value in messages:
        context.run.check()
        _check_size(size := size + len(key or b"") + len(value or b"") + _MESSAGE_OVERHEAD)
        held.append((key, value))
    return held


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        message = f"an INSERT may write at most {MAX_BYTES >> 20} MiB to a topic, and wrote nothing"
        raise failure("TOO_MANY_BYTES", message, hint="insert the rows in parts, with WHERE")
