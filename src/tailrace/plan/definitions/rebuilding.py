"""Checks that a table can be computed afresh from a new SELECT, under whatever reads it."""

from collections.abc import Collection
from dataclasses import replace

from tailrace.errors import Rejected
from tailrace.plan.changes import Query
from tailrace.plan.context import Context
from tailrace.plan.definitions.encoding import key_layout
from tailrace.plan.definitions.views import check_readers
from tailrace.plan.expressions import columns_used
from tailrace.plan.logical import nodes
from tailrace.schema import ArrayType, MapType, Source, SqlType, StructType

_BY_POSITION = ("DELIMITED", "KAFKA")
_FORMAT_PARTS = ("name", "wrapped", "delimiter", "nullable_representation")


def check_rebuild(old: Source, query: Query, context: Context) -> None:
    catalog, new = context.catalog, query.sink
    fed, pending = set[str](), [old.name]
    while pending:
        if (name := pending.pop()) not in fed:
            fed.add(name)
            pending += [reader.sink.name for reader in catalog.readers(name)]
    if circular := [source.name for source in query.sources if source.name in fed]:
        raise Rejected(f"{old.name} would read its own output, through {circular[0]}")
    for reader in catalog.readers(old.name):
        seen = next(source for source in reader.sources if source.name == old.name)
        if what := breaking_change(seen, new, _columns_read(reader, old.name)):
            raise Rejected(
                f"cannot change the {what} of {old.name}, which {reader.id} uses",
                hint=f"replace or drop {reader.sink.name} first",
            )
    after = replace(catalog, sources={**catalog.sources, new.name: new})
    check_readers(new.name, replace(context, catalog=after))


def changes_key(old: Source, new: Source) -> bool:
    def key(of: Source) -> object:
        return of.key_fields, of.key_format, key_layout(of.window)

    return key(old) != key(new)


def breaking_change(old: Source, new: Source, used: Collection[str]) -> str | None:
    """What a reader that knows `old`, and uses those columns, could not read in `new`."""
    before, after = old.value_format, new.value_format
    if old.topic != new.topic:
        return "topic"
    if changes_key(old, new):
        return "key"
    if old.timestamp != new.timestamp:
        return "TIMESTAMP column"
    if before.name in _BY_POSITION and old.columns != new.columns:
        return f"{before.name} columns"
    if any(getattr(before, part) != getattr(after, part) for part in _FORMAT_PARTS):
        return "value format"
    types = {column.name: column.type for column in new.columns}
    for column in old.columns:
        is_used = column.name in used or (old.timestamp and old.timestamp.name == column.name)
        if is_used and not _extends(types.get(column.name), column.type):
            return f"column {column.name}"
    return None


def _extends(new: SqlType | None, old: SqlType) -> bool:
    """Whether they differ at most in fields that a STRUCT has gained."""
    match new, old:
        case StructType(fields), StructType(known):
            types = {field.name: field.type for field in fields}
            return all(_extends(types.get(field.name), field.type) for field in known)
        case ArrayType(item), ArrayType(known_item):
            return _extends(item, known_item)
        case MapType(key, value), MapType(known_key, known_value):
            return key == known_key and _extends(value, known_value)
    return new == old


def _columns_read(query: Query, name: str) -> set[str]:
    """In a pruned plan, the projection above a scan takes only what is needed."""
    return {
        column.name
        for step in query.physical.steps
        if isinstance(step, nodes.Project) and isinstance(scan := step.input, nodes.Scan)
        for index, column in enumerate(scan.source.columns)
        if scan.source.name == name and index in columns_used(*step.columns)
    }
