"""The `system` and `information_schema` tables that users see in place of chDB's own."""

import time
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from tailrace.config import Config
from tailrace.rights import ANY, Rights
from tailrace.warehouse.catalog.definitions import Definitions
from tailrace.warehouse.catalog.show_create import ShowCreate
from tailrace.warehouse.catalog.snapshot import Catalog, Table
from tailrace.warehouse.execute.running import Running
from tailrace.warehouse.external import ExternalTables, LiveTable, Sourced
from tailrace.warehouse.guard.allowed import SYSTEM_TABLES, denied
from tailrace.warehouse.guard.sources import RESERVED_DATABASES
from tailrace.warehouse.names import HIDDEN, TableName, literal
from tailrace.warehouse.session import Session
from tailrace.warehouse.syntax.parser import Parser
from tailrace.warehouse.syntax.trees import Tree

_NO_PATHS = "CAST([], 'Array(String)')"
OVERLAYS: dict[str, dict[str, str]] = {
    "tables": {"data_paths": _NO_PATHS, "metadata_path": "''"},
    "databases": {"data_path": "''", "metadata_path": "''"},
    "detached_tables": {"metadata_path": "''"},
    "merges": {"source_part_paths": _NO_PATHS, "result_part_path": "''"},
    **{name: {"path": "''"} for name in ("parts", "parts_columns", "detached_parts")},
    **{name: {} for name in ("columns", "mutations", "data_skipping_indices", "projections")},
    **{name: {} for name in ("dictionaries", "constraints", "view_refreshes")},
}
"""Tables with a `database` column, and what replaces those of their columns that show paths."""

_STANDARD = ("tables", "columns", "schemata", "views", "key_column_usage", "statistics")
_OF_THE_NODE = ("macros", "clusters")
_MACROS = {"macro": "String", "substitution": "String"}
_PROCESSES = {"query_id": "String", "user": "String", "elapsed": "Float64", "query": "String"}


class SystemTables:
    def __init__(
        self,
        config: Config,
        definitions: Definitions,
        show_create: ShowCreate,
        parser: Parser,
        external: ExternalTables,
        running: Running,
    ) -> None:
        self._definitions = definitions
        self._show_create = show_create
        self._parser = parser
        self._shown: tuple[Catalog | None, dict[str, str]] = (None, {})
        self._provided: ExternalTables = {
            "macros": LiveTable(_MACROS, config.node.all_macros.items),
            "processes": LiveTable(_PROCESSES, partial(_processes, running)),
            **external,
        }

    @property
    def names(self) -> frozenset[str]:
        return SYSTEM_TABLES.union(OVERLAYS, self._provided)

    def replacement(self, name: TableName) -> LiveTable | TableName | str | None:
        """Live rows, a hidden table, a SELECT, or None for chDB's own table."""
        if name.database != "system":
            return self._standard(name)
        if provided := self._provided.get(name.name):
            return provided.table if isinstance(provided, Sourced) else provided
        if name.name not in OVERLAYS:
            return None
        replaced = OVERLAYS[name.name] | (self._as_written() if name.name == "tables" else {})
        visible = f"NOT startsWith(database, '{HIDDEN}')"
        if name.name in ("tables", "columns"):
            listed = ", ".join(map(literal, sorted(self.names)))
            visible += f" AND (database != 'system' OR table IN ({listed}))"
            visible += f" AND NOT (database = '' AND startsWith(table, '{HIDDEN}'))"
        if name.name == "columns":
            visible += f" AND {self._declared('database', 'table', 'name')}"
        # These are ALIAS columns, which `*` leaves out.
        aliases = {"tables": ", name AS table", "columns": ", name AS column"}.get(name.name, "")
        return _select(name, replaced, visible, aliases)

    def condition(self, name: TableName, session: Session) -> str | None:
        """Which of a table's rows a user may see. None for all, and none for a table of no rule."""
        rights = session.rights
        if not rights.limited:
            return None
        if name.database != "system":
            if name.name.lower() == "schemata":
                return _in_databases(rights, "schema_name")
            return _in_tables(rights, "table_schema", "table_name")
        match self._provided.get(name.name):
            case _ if name.name in SYSTEM_TABLES or name.name in _OF_THE_NODE:
                return None
            case Sourced(_, column, readable):
                return f"has([{', '.join(map(literal, readable(rights)))}], {column})"
            case LiveTable(columns) if {"database", "table"} <= columns.keys():
                return _in_tables(rights, "database", "table")
            case LiveTable(columns) if "user" in columns:
                return f"user = {literal(session.user)}"
            case None if name.name == "databases":
                return _in_databases(rights, "name")
            case None if name.name == "view_refreshes":
                return _in_tables(rights, "database", "view")
            case None:
                is_named = name.name in ("tables", "dictionaries")
                return _in_tables(rights, "database", "name" if is_named else "table")
        return "0"

    def _standard(self, name: TableName) -> str:
        kind = name.name.lower()
        if kind not in _STANDARD:
            raise denied(f"the table {name}")
        schema = "schema_name" if kind == "schemata" else "table_schema"
        visible = f"NOT startsWith({schema}, '{HIDDEN}')"
        if kind == "columns":
            visible += f" AND {self._declared('table_schema', 'table_name', 'column_name')}"
        return _select(name, {}, visible, "")

    def _declared(self, *columns: str) -> str:
        added = (
            f"({', '.join(map(literal, (*table.name, column.name)))})"
            for table in self._definitions.catalog.tables.values()
            for column in set(table.all_columns) - set(table.columns)
        )
        return f"({', '.join(columns)}) NOT IN ({', '.join([repr(('', '', '')), *added])})"

    def _as_written(self) -> dict[str, str]:
        """Expressions for the columns of `system.tables` that would show how we store things."""
        catalog = self._definitions.catalog
        if (shown := self._shown)[0] is not catalog:
            by_column: dict[str, dict[str, str]] = {}
            for table in catalog.tables.values():
                for column, text in self._written_columns(table, catalog):
                    by_column.setdefault(column, {})[table.id] = text
            expressions = {column: _by_id(column, texts) for column, texts in by_column.items()}
            shown = self._shown = catalog, expressions
        return shown[1]

    def _written_columns(self, table: Table, catalog: Catalog) -> Iterator[tuple[str, str]]:
        create = self._show_create.create(table)
        if create is None:
            return
        yield "create_table_query", self._parser.format(create)
        if "select" in create:
            yield "as_select", self._parser.format(create["select"])
        if view := catalog.views.get(table.name):
            yield from zip(("target_database", "target_table"), view.table, strict=True)
        if storage := create.get("storage"):
            yield "engine", storage["engine"]["name"]
            yield "engine_full", self._engine_full(storage)
        if table.unique:
            yield "unique_key", ", ".join(table.unique.key)

    def _engine_full(self, storage: Tree) -> str:
        bare = self._parser.parse("CREATE TABLE t ENGINE = Null") | {"storage": storage}
        return self._parser.format(bare).partition("ENGINE = ")[2]


def _in_databases(rights: Rights, column: str) -> str:
    seen = {database for database, _ in rights.readable | rights.writable} | RESERVED_DATABASES
    return f"{column} IN ({', '.join(map(literal, seen))})"


def _in_tables(rights: Rights, database: str, table: str) -> str:
    grants = {*rights.readable, *rights.writable, *((each, ANY) for each in RESERVED_DATABASES)}
    pairs = ", ".join(f"({literal(each)}, {literal(name)})" for each, name in grants)
    return f"(({database}, {table}) IN ({pairs}) OR ({database}, '{ANY}') IN ({pairs}))"


def _select(name: TableName, replaced: Mapping[str, str], visible: str, more: str) -> str:
    items = ", ".join(f"{expression} AS {column}" for column, expression in replaced.items())
    asterisk = f"* REPLACE ({items})" if items else "*"
    return f"SELECT {asterisk}{more} FROM (SELECT * FROM {name.sql} WHERE {visible})"


def _by_id(column: str, texts: Mapping[str, str]) -> str:
    ids, values = (", ".join(map(literal, side)) for side in (texts, texts.values()))
    return f"transform(toString(uuid), [{ids}], [{values}], {column})"


def _processes(running: Running) -> Iterable[tuple[str, str, float, str]]:
    now = time.monotonic()
    return [(run.id, run.session.user, now - run.started, run.text) for run in running.all()]
