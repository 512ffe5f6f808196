"""Keeps the catalog equal to what chDB holds, and our hidden objects equal to the catalog."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from tailrace.warehouse.catalog import unique
from tailrace.warehouse.catalog.entries import (
    DistributedEntry,
    Entries,
    Entry,
    HaEntry,
    KafkaEntry,
    UniqueEntry,
    ViewEntry,
)
from tailrace.warehouse.catalog.snapshot import (
    Catalog,
    DistributedTable,
    KafkaTable,
    Table,
    TableColumn,
    Unique,
    View,
)
from tailrace.warehouse.catalog.unfinished import undo
from tailrace.warehouse.failures import ClickHouseError
from tailrace.warehouse.names import HIDDEN, TableName, literal
from tailrace.warehouse.store import Store
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.lexer import tokens
from tailrace.warehouse.syntax.parser import SIZES, Parser
from tailrace.warehouse.syntax.trees import Tree

MACRO = re.compile(r"\{(\w+)\}")
DRAFT = TableName(HIDDEN, "draft_table")
"""Where a definition is tried out before it takes effect."""

_HELPERS = "^(inlet|settle|source|draft)_"
_USERS = f"""NOT startsWith(database, '{HIDDEN}')
    AND database NOT IN ('system', 'information_schema', 'INFORMATION_SCHEMA', '')"""


class Stored(NamedTuple):
    """A row of `system.tables`."""

    name: TableName
    id: str
    engine: str
    statement: str
    storage: str
    select: str
    sorting_key: str
    comment: str
    target: TableName


def source_of(view_id: str) -> TableName:
    """The table that stands in for the stream which a view reads."""
    return TableName(HIDDEN, f"source_{view_id.replace('-', '')}")


def leftmost_table(select: Tree) -> Tree | None:
    """The name of the table whose inserts a materialized view sees."""
    while expressions := trees.find(
        trees.find(select, "SelectQuery")[0].get("tables"), "TableExpression"
    ):
        if "subquery" not in expressions[0]:
            return expressions[0].get("database_and_table_name")
        select = expressions[0]["subquery"]
    return None


class Definitions:
    """Not thread-safe, but `catalog`, `stored` and `functions` may be read at any time."""

    def __init__(self, store: Store, parser: Parser, macros: Mapping[str, str]) -> None:
        self.entries = Entries(store.path / "definitions.json")
        self.connection = store.connect(SIZES | {"allow_suspicious_low_cardinality_types": 1})
        self.macros = macros
        self.catalog = Catalog()
        self.stored: Mapping[TableName, Stored] = {}
        self.unwritable: dict[TableName, ClickHouseError] = {}
        """Versioned tables whose inlet could not be made, and why."""
        self._parser = parser
        self.reread_functions()
        self.recover()

    def recover(self) -> None:
        """After a crash or a failed statement."""
        if self.entries.unfinished:
            undo(self.entries.unfinished, self.connection)
            self.entries.note(None)
        self.reconcile()

    def reread_functions(self) -> None:
        """It is not part of `reconcile`, which it would make twice as slow."""
        sql = "SELECT name, create_query FROM system.functions WHERE origin = 'SQLUserDefined'"
        self.functions: Mapping[str, str] = {row[0]: row[1] for row in self.connection.rows(sql)}

    def reconcile(self) -> None:
        """Finishes or undoes whatever a statement, or a crash in one, has left half done."""
        stored, catalog = self._read()
        detached = self.connection.rows("SELECT toString(uuid) FROM system.detached_tables")
        self.entries.keep_only({row.id for row in stored.values()} | {id for (id,) in detached})
        if self._sync_helpers(stored, catalog):
            stored, catalog = self._read()
        self.stored, self.catalog = stored, catalog

    def columns_of(self, name: TableName) -> tuple[TableColumn, ...]:
        condition = f"database = {literal(name.database)} AND table = {literal(name.name)}"
        return tuple(self._columns(condition)[name])

    def expand(self, text: str) -> str:
        return MACRO.sub(lambda macro: self.macros.get(macro[1], macro[0]), text)

    def _sync_helpers(self, stored: Mapping[TableName, Stored], catalog: Catalog) -> bool:
        """Drops the hidden objects that nothing needs, makes those missing, and says if it did."""
        views = ((id, e) for id, e in self.entries.by_id.items() if isinstance(e, ViewEntry))
        keep = {source_of(entry.stand_in or id) for id, entry in views if entry.stream}
        # A crash may have come between a view's new query and its new entry.
        keep |= {view.source for view in catalog.stream_views}
        missing: dict[TableName, tuple[str, str]] = {}
        for table in catalog.tables.values():
            if table.unique and table.inlet:
                inlet, view = unique.inlet_definitions(table, stored[table.name].sorting_key)
                digest = hashlib.sha256(ascii((inlet, view)).encode()).hexdigest()
                made, settle = stored.get(table.inlet), unique.view_of(table.inlet)
                if made and made.comment == digest and settle in stored:
                    keep |= {table.inlet, settle}
                else:
                    missing[table.name] = f"{inlet} COMMENT '{digest}'", view
        unneeded = sorted(name for name in stored.keys() - keep if name.hidden)
        for name in unneeded:
            self.connection.execute(f"DROP TABLE {name.sql}")
        self.unwritable = {}
        for name, statements in missing.items():
            self._make_inlet(name, statements)
        return bool(unneeded or missing)

    def _make_inlet(self, table: TableName, statements: tuple[str, str]) -> None:
        """A failure must not stop the node, nor leave an inlet without its view, losing rows."""
        try:
            for statement in statements:
                self.connection.execute(statement)
        except ClickHouseError as error:
            self.unwritable[table] = error
            self.connection.execute(f"DROP TABLE IF EXISTS {unique.inlet_of(table).sql}")

    def _read(self) -> tuple[dict[TableName, Stored], Catalog]:
        ours = f"({_USERS} OR database = '{HIDDEN}' AND match(table, '{_HELPERS}'))"
        rows = self.connection.rows(
            f"""SELECT [database, name], [target_database, target_table], toString(uuid), engine,
                create_table_query, engine_full, as_select, sorting_key, comment
            FROM system.tables WHERE {ours}"""
        )
        listed = [
            Stored._make([TableName(*name), *rest, TableName(*to)]) for name, to, *rest in rows
        ]
        columns = self._columns(ours)
        materialized = [row for row in listed if row.engine == "MaterializedView"]
        refreshed = {row.name: row.target for row in materialized if self._refreshes(row)}
        views = (self._view(row) for row in materialized if row.name not in refreshed)
        databases = self.connection.rows(f"SELECT name FROM system.databases WHERE {_USERS}")
        return {row.name: row for row in listed}, Catalog(
            databases=frozenset(name for (name,) in databases),
            tables={row.name: self._table(row, tuple(columns[row.name])) for row in listed},
            views={view.name: view for view in views if view},
            functions=frozenset(self.functions),
            refreshed=refreshed,
        )

    def _refreshes(self, row: Stored) -> bool:
        words = (token.text for token in tokens(row.statement))
        head = list(takewhile(lambda word: word not in ("(", "AS"), words))
        return any(pair in (("REFRESH", "EVERY"), ("REFRESH", "AFTER")) for pair in pairwise(head))

    def _columns(self, condition: str) -> Mapping[TableName, list[TableColumn]]:
        columns = defaultdict(list)
        for database, table, *fields in self.connection.rows(
            f"""SELECT database, table, name, type, default_kind, default_expression
            FROM system.columns WHERE {condition} ORDER BY position"""
        ):
            columns[TableName(database, table)].append(TableColumn(*fields))
        return columns

    def _table(self, row: Stored, columns: tuple[TableColumn, ...]) -> Table:
        entry: Entry | None = self.entries.by_id.get(row.id)
        common: dict[str, Any] = {"name": row.name, "id": row.id, "all_columns": columns}
        common["engine"] = row.engine
        if isinstance(entry, HaEntry | KafkaEntry):
            common |= {"path": self.expand(entry.path), "replica": self.expand(entry.replica)}
        if isinstance(entry, KafkaEntry):
            return KafkaTable(**common, settings=entry.settings)
        if isinstance(entry, DistributedEntry):
            keys = trees.arguments(self._parser.expression(entry.engine))[3:]
            key = "".join(map(self._parser.format_expression, keys))
            return DistributedTable(**common, remote=entry.remote, sharding_key=key)
        if isinstance(entry, HaEntry) and entry.unique:
            storage = self._storage(row)
            common["unique"] = self.describe_unique(entry.unique, storage)
            common["inlet"] = unique.inlet_of(row.name) if entry.unique.version else None
        elif row.engine == "Merge":
            engine = self._storage(row)["engine"]
            common["merges"] = tuple(map(trees.text_of, trees.arguments(engine)))
        return Table(**common)

    def _storage(self, row: Stored) -> Tree:
        storage: Tree = self._parser.parse(f"CREATE TABLE t ENGINE = {row.storage}")["storage"]
        return storage

    def describe_unique(self, entry: UniqueEntry, storage: Tree) -> Unique:
        key = self._parser.expression(entry.key)
        return Unique(
            key=tuple(map(self._parser.format_expression, trees.members(key))),
            key_columns=frozenset(trees.names_in(key)),
            partition_columns=frozenset(trees.names_in(storage.get("partition_by"))),
            version=entry.version,
            table_wide=entry.table_wide,
        )

    def _view(self, row: Stored) -> View | None:
        select = self._parser.parse(row.select)
        source = leftmost_table(select)
        if source is None:
            return None
        entry = self.entries.by_id.get(row.id)
        known = entry if isinstance(entry, ViewEntry) else None
        return View(
            name=row.name,
            id=row.id,
            source=trees.table_of(source, row.name.database),
            target=row.target,
            table=TableName(*known.target) if known and known.target else row.target,
            select=select,
            stream=known.stream if known else None,
        )
