"""A statement that has been checked, and what is left to do."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass

from tailrace.errors import Rejected
from tailrace.warehouse.catalog.entries import Entry, ViewEntry
from tailrace.warehouse.catalog.merges import Merge
from tailrace.warehouse.catalog.snapshot import DistributedTable, KafkaTable, Table
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.names import TableName
from tailrace.warehouse.syntax.trees import Tree


@dataclass(frozen=True, kw_only=True)
class Change:
    tree: Tree | None = None
    """What chDB runs."""
    before: tuple[str, Entry] | None = None
    """The entry of a new object, which must be on disk before the object is."""
    after: tuple[str, Entry] | None = None
    """The new entry of an object that exists, which must wait until chDB has agreed."""
    fill: Tree | None = None
    """The SELECT whose rows a new table then gets."""
    pauses_ingestion: bool = True
    """False if no block in flight can be affected, so that ingestion need not wait for chDB."""


def assign_id(create: Tree) -> str:
    id = str(uuid.uuid4())
    create.update(uuid=id, has_uuid=True, has_uuid_clause=True)
    return id


def shape_of(table: Table | None) -> str:
    """What a query over a table, or into it, is rewritten for."""
    if isinstance(table, KafkaTable):
        return "a HaKafka table"
    if isinstance(table, DistributedTable):
        return "a Distributed table"
    if table and table.unique:
        return "a unique table with a version" if table.inlet else "a unique table"
    return "an ordinary table"


def check_shapes(context: Context, arriving: Mapping[TableName, Table | None]) -> None:
    """Views know tables by name, and were made for the kind of table that had the name then."""
    for name, target in context.catalog.refreshed.items():
        if target in arriving:
            hint = f"drop {name} first, and create it again afterwards"
            raise Rejected(f"the refreshable view {name} replaces the table {target}", hint=hint)
    for view in context.catalog.tables.values():
        entry = context.definitions.entries.by_id.get(view.id)
        if not isinstance(entry, ViewEntry) or view.name in arriving:
            continue
        hint = f"drop {view.name} first, and create it again afterwards"
        for database, table, shape in entry.shapes:
            name = TableName(database, table)
            if name in arriving and (new := shape_of(arriving[name])) != shape:
                message = f"{view.name} was made when {name} was {shape}, and it would now be {new}"
                raise Rejected(message, hint=hint)
        for name in (name for name, table in arriving.items() if table and table.unique):
            if any(Merge(*merge).takes(name) for merge in entry.merges):
                message = f"{view.name} would merge {name}, but was made for ordinary tables"
                raise Rejected(message, hint=hint)
