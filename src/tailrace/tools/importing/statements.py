"""Writes an import's three statements. Names are quoted, and ClickHouse spells the types."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from tailrace.errors import Rejected
from tailrace.log.names import is_legal
from tailrace.tools.importing.column_types import is_name
from tailrace.tools.importing.layouts import unused
from tailrace.tools.importing.spec import BY_POSITION, METADATA, ImportColumn, ImportSpec, Origin
from tailrace.warehouse.catalog.snapshot import DELETE_FLAG
from tailrace.warehouse.failures import ClickHouseError
from tailrace.warehouse.names import STREAMS, TableName, literal, quote
from tailrace.warehouse.store import Connection, SettingValue, Store

# Someone is watching for the first rows, so they should not wait out the default.
_FLUSH_MS = 1000
_PLACE = re.compile(r"c\d+")
_NO_KEY = "the message has no value for the unique key"


class Names(NamedTuple):
    """In the order in which they are made. Nothing is consumed until the view exists."""

    kafka: TableName
    table: TableName
    view: TableName

    @classmethod
    def of(cls, spec: ImportSpec) -> "Names":
        return cls(*(TableName(spec.database, spec.table + end) for end in ("_kafka", "", "_view")))


class Placement(NamedTuple):
    on_cluster: str = ""
    """The clause, with a space before it."""
    shards: int = 1


def checked(spec: ImportSpec, store: Store) -> ImportSpec:
    """The same import, with types that are safe to put in a statement."""
    names = [column.name for column in spec.stored]
    if not is_legal(spec.topic):
        raise Rejected(f"{spec.topic[:300]!r} cannot be the name of a topic")
    for name in (spec.database, spec.table, *names, *(field.source for field in spec.fields)):
        if not is_name(name):
            raise Rejected(f"{name[:50]!r} cannot be a name: it needs 1 to 200 visible characters")
    for name in (spec.database, spec.table):
        if name != name.strip():
            raise Rejected(f"the name {name!r} has a space at its start or end")
    if not any(field.stored for field in spec.fields):
        raise Rejected("an import needs a column that is read from the message's value")
    for listed in (names, [field.source for field in spec.fields], spec.keys):
        if twice := [name for name, count in Counter(listed).items() if count > 1]:
            raise Rejected(f"the column {twice[0]} appears twice")
    if unknown := [key for key in spec.keys if key not in names]:
        raise Rejected(f"the key {unknown[0]} is not one of the columns")
    if spec.mode == "upsert" and not spec.keys:
        raise Rejected("an upsert needs a key", hint="choose the columns that identify a row")
    if spec.streaming_table and (spec.mode != "upsert" or spec.fields != spec.columns):
        raise Rejected("a database's changes are imported as upserts, with its own columns only")
    _check_metadata(spec)
    with store.connect({"print_pretty_type_names": 0}) as connection:
        spellings: dict[str, str] = {}
        columns = [replace(c, type=_type(c, connection, spellings)) for c in spec.columns]
    return _with_named_places(replace(spec, columns=columns))


def _with_named_places(spec: ImportSpec) -> ImportSpec:
    """Gives the HaKafka table the user's names in place of `c1`, `c2`, which no message has.

    A header that comes later is compared with that table's names, and known by them.
    """
    if spec.format.lower() not in BY_POSITION:
        return spec
    columns = [
        replace(column, field=None)
        if column.stored and _PLACE.fullmatch(column.source) and not column.name.startswith("_")
        else column
        for column in spec.columns
    ]
    named = replace(spec, columns=columns)
    return named if len({field.source for field in named.fields}) == len(spec.fields) else spec


def statements(spec: ImportSpec, placement: Placement) -> list[str]:
    """For a spec that was `checked`."""
    kafka, table, view = Names.of(spec)
    where = placement.on_cluster
    fields = _lines([f"{quote(name)} {kind}" for name, kind in read_columns(spec)])
    columns = _lines([f"{quote(column.name)} {column.type}" for column in spec.stored])
    settings = _lines([f"{k} = {literal(v)}" for k, v in _settings(spec, placement).items()])
    # A column's new name would otherwise hide the field of that name from the other columns.
    renamed = {
        column.name
        for column in spec.stored
        if column.name != column.source or column.origin != "field"
    }
    renamed |= {column.name for column in spec.stored if _from_tombstone(spec, column)}
    is_hidden = any(field.path[0] in renamed for field in spec.fields)
    alias = quote(unused("message", [*renamed, *(name for name, _ in read_columns(spec))]))
    prefix = f"{alias}." if is_hidden else ""
    selected = [_selected(spec, column, prefix) for column in spec.stored]
    selected += [f"_tombstone AS {DELETE_FLAG}"] if spec.deletes else []
    feed = f"CREATE TABLE {kafka.sql}{where} (\n{fields}\n) ENGINE = HaKafka\nSETTINGS\n{settings};"
    source = TableName(STREAMS, spec.streaming_table) if spec.streaming_table else kafka
    return [
        *([] if spec.streaming_table else [feed]),
        f"CREATE TABLE {table.sql}{where} (\n{columns}\n) {_storage(spec)};",
        f"CREATE MATERIALIZED VIEW {view.sql}{where}\nTO {table.sql} AS\n"
        f"SELECT\n{_lines(selected)}\nFROM {source.sql}"
        f"{f' AS {alias}' if prefix else ''}{_key_check(spec, prefix)};",
    ]


def read_columns(spec: ImportSpec) -> list[tuple[str, str]]:
    """The HaKafka table's names and types. Members of one object share a Tuple."""
    whole = {field.source: field.type for field in spec.fields if not field.nested}
    members = [(field.path, field.type) for field in spec.fields if field.nested]
    for (parent, *path), _ in members:
        if parent in whole and not (
            whole[parent].startswith("Tuple(") and path[-1] in whole[parent]
        ):
            raise Rejected(f"the type of {parent} is no Tuple with the member {'.'.join(path)}")
    return [*whole.items(), *_nested([each for each in members if each[0][0] not in whole])]


def _nested(members: list[tuple[list[str], str]]) -> list[tuple[str, str]]:
    found = []
    for name in dict.fromkeys(path[0] for path, _ in members):
        own = [(path[1:], kind) for path, kind in members if path[0] == name]
        if not (kind := next((kind for path, kind in own if not path), None)):
            kind = f"Tuple({', '.join(f'{quote(n)} {of}' for n, of in _nested(own))})"
        found.append((name, kind))
    return found


def _check_metadata(spec: ImportSpec) -> None:
    """A field or a column would hide the virtual column of the same name."""
    used = {METADATA[c.origin].virtual for c in spec.columns if c.origin != "field"}
    used |= {"_tombstone", "_key"} if spec.deletes else set()
    for field in spec.fields:
        if hidden := used & {field.name, field.source}:
            raise Rejected(f"the field {hidden.pop()} hides the message's own: leave one out")


def _type(column: ImportColumn, connection: Connection, spellings: dict[str, str]) -> str:
    if column.origin != "field":
        return METADATA[column.origin].type
    if column.type not in spellings:
        try:
            sql = f"SELECT toTypeName(defaultValueOfTypeName({literal(column.type)}))"
            [[spellings[column.type]]] = connection.rows(sql)
        except ClickHouseError as error:
            raise Rejected(
                f"the column {column.name} cannot have the type {column.type[:100]!r}",
                hint=error.message[:300],
            ) from None
    return spellings[column.type]


def _settings(spec: ImportSpec, placement: Placement) -> Mapping[str, SettingValue]:
    settings: dict[str, SettingValue] = {
        "kafka_cluster": spec.cluster,
        "kafka_broker_list": spec.brokers,
        "kafka_topic_list": spec.topic,
        "kafka_group_name": spec.group,
        "kafka_format": spec.format,
        **spec.format_settings,
        "kafka_auto_offset_reset": spec.start,
        "stream_flush_interval_ms": _FLUSH_MS,
    }
    if placement.shards > 1:
        # A partition stays with one shard, and so does every version of a key.
        settings |= {"kafka_partition_num": "{shard}", "kafka_shard_count": placement.shards}
    return {name: value for name, value in settings.items() if value}


def _storage(spec: ImportSpec) -> str:
    key = f"({', '.join(map(quote, spec.keys))})" if spec.keys else "tuple()"
    clauses = ["ENGINE = HaMergeTree", f"ORDER BY {key}"]
    if spec.mode == "upsert":
        clauses = ["ENGINE = HaUniqueMergeTree", f"ORDER BY {key}", f"UNIQUE KEY {key}"]
    if any("Nullable" in column.type for column in spec.stored if column.name in spec.keys):
        clauses.append("SETTINGS allow_nullable_key = 1")
    return "\n".join(clauses)


def _from_tombstone(spec: ImportSpec, column: ImportColumn) -> Origin | None:
    return column.repeats_key if spec.deletes and column.name in spec.keys else None


def _value(spec: ImportSpec, column: ImportColumn, prefix: str) -> str:
    if column.origin != "field":
        return METADATA[column.origin].expression
    first, *members = column.path
    value = prefix + quote(first)
    for member in members:
        value = f"tupleElement({value}, {literal(member)})"
    if origin := _from_tombstone(spec, column):
        key = f"accurateCastOrDefault({METADATA[origin].expression}, {literal(column.type)})"
        return f"if(_tombstone, {key}, {value})"
    return value


def _selected(spec: ImportSpec, column: ImportColumn, prefix: str) -> str:
    name, value = quote(column.name), _value(spec, column, prefix)
    return name if value == name else f"{value} AS {name}"


def _key_check(spec: ImportSpec, prefix: str) -> str:
    """Makes dead letters of messages with no key, which would all replace one row."""
    keys = [column for column in spec.stored if column.name in spec.keys]
    can_lack = all(key.origin == "key" or "Nullable" in key.type for key in keys)
    if spec.mode != "upsert" or spec.streaming_table or not can_lack:
        return ""
    lacks = " AND ".join(
        "_key = ''" if key.origin == "key" else f"isNull({_value(spec, key, prefix)})"
        for key in keys
    )
    return f"\nWHERE NOT throwIf({lacks}, {literal(_NO_KEY)})"


def _lines(items: list[str]) -> str:
    return ",\n".join(f"  {item}" for item in items)
