"""What users have defined in the ClickHouse dialect, as one unchanging snapshot.

Every object is a real chDB object under the user's name. A HaKafka table is a Null table, an
Ha* table is the MergeTree of the same family, and a view is a materialized view. So copying
the tables and views below a source reproduces what an insert into it does.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from tailrace.errors import did_you_mean
from tailrace.warehouse.failures import failure
from tailrace.warehouse.names import TableName
from tailrace.warehouse.store import SettingValue
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree

VIRTUAL_COLUMNS = {
    "_topic": "String",
    "_partition": "UInt64",
    "_key": "String",
    "_offset": "UInt64",
    "_content": "String",
    "_timestamp": "Nullable(DateTime)",
    "_timestamp_ms": "Nullable(DateTime64(3))",
    "_headers.name": "Array(String)",
    "_headers.value": "Array(String)",
    "_tombstone": "UInt8",
}
"""MATERIALIZED columns of a HaKafka table, which keeps them out of `*`."""

DELETE_FLAG = "_delete_flag_"
INTERNAL_PREFIX = "_tailrace_"
"""Starts the names of the columns that we add to a user's table."""


@dataclass(frozen=True)
class TableColumn:
    name: str
    type: str
    default_kind: str = ""
    """DEFAULT, MATERIALIZED, ALIAS, EPHEMERAL or empty."""
    default_expression: str = ""

    @property
    def in_asterisk(self) -> bool:
        return self.default_kind in ("", "DEFAULT")


@dataclass(frozen=True)
class Unique:
    """What makes a HaUniqueMergeTree unique."""

    key: tuple[str, ...]
    """The UNIQUE KEY's expressions, as SQL."""
    key_columns: frozenset[str]
    partition_columns: frozenset[str]
    version: str | None
    table_wide: bool


@dataclass(frozen=True, kw_only=True)
class Table:
    """Anything with a name and columns: a table, a view, a dictionary."""

    name: TableName
    id: str
    """chDB's UUID. It survives a rename, and is new when the table is made again."""
    engine: str
    """The engine that chDB runs."""
    all_columns: tuple[TableColumn, ...]
    """With the virtual and internal ones."""
    path: str | None = None
    """Of an Ha* table: what its replicas share, with macros expanded."""
    replica: str | None = None
    unique: Unique | None = None
    inlet: TableName | None = None
    """Of a unique table with a version: the hidden Null table that takes its writes. A view from
    there reads the table, so one write must have landed before the next is staged."""
    merges: tuple[str, str] | None = None
    """Of a Merge table: the database, and the pattern of the tables that it reads."""

    @property
    def columns(self) -> tuple[TableColumn, ...]:
        """Those that the user declared."""
        return tuple(column for column in self.all_columns if not self._added(column))

    def _added(self, column: TableColumn) -> bool:
        internal = column.name == DELETE_FLAG or column.name.startswith(INTERNAL_PREFIX)
        return internal and self.unique is not None


@dataclass(frozen=True, kw_only=True)
class KafkaTable(Table):
    settings: Mapping[str, SettingValue]
    """As written: macros are not expanded."""

    def _added(self, column: TableColumn) -> bool:
        return column.name in VIRTUAL_COLUMNS and column.default_kind == "MATERIALIZED"


@dataclass(frozen=True, kw_only=True)
class DistributedTable(Table):
    remote: TableName
    """The table that it reads and writes on each shard."""
    sharding_key: str = ""


class StreamInput(Struct, frozen=True):
    """The stream or table that a view reads as `streams.<name>`."""

    name: str
    """As the ksqlDB dialect's catalog spells it."""
    columns: dict[str, str]
    """From each of its columns, in order, to the column of the view's source that takes it."""


@dataclass(frozen=True, kw_only=True)
class View:
    """A materialized view: each insert into `source` passes through `select` into `target`."""

    name: TableName
    id: str
    source: TableName
    """With `stream`: a hidden Null table, which has the virtual columns too."""
    target: TableName
    """The table that chDB writes: `table` or its inlet."""
    table: TableName
    """The target as the user knows it."""
    select: Tree
    """Shared: copy it before changing it. Every table is named with its database."""
    stream: StreamInput | None = None

    def reading(self, table: TableName) -> Tree:
        """A copy of the SELECT that reads `table` in place of the source."""
        select = trees.copy(self.select)
        trees.redirect(select, self.source, table)
        return select


@dataclass(frozen=True)
class Catalog:
    databases: frozenset[str] = frozenset()
    tables: Mapping[TableName, Table] = field(default_factory=dict)
    """With the hidden tables that views read or write."""
    views: Mapping[TableName, View] = field(default_factory=dict)
    functions: frozenset[str] = frozenset()
    """Made by CREATE FUNCTION."""
    refreshed: Mapping[TableName, TableName] = field(default_factory=dict)
    """Each refreshable view's target, which chDB replaces with a table of another id."""

    @property
    def kafka_tables(self) -> list[KafkaTable]:
        return [table for table in self.tables.values() if isinstance(table, KafkaTable)]

    @property
    def stream_views(self) -> list[View]:
        return [view for view in self.views.values() if view.stream]

    def views_from(self, source: TableName) -> list[View]:
        return [view for view in self.views.values() if view.source == source]

    def downstream(self, source: TableName) -> set[TableName]:
        """Every table that an insert into `source` writes, itself included."""
        reached, pending = set(), [source]
        while pending:
            if (name := pending.pop()) not in reached:
                reached.add(name)
                pending += (view.target for view in self.views_from(name))
        return reached

    def check_database(self, name: str) -> None:
        if name not in self.databases:
            hint = did_you_mean(name, self.databases)
            raise failure("UNKNOWN_DATABASE", f"Database {name} does not exist", hint=hint)

    def table(self, name: TableName) -> Table:
        if table := self.tables.get(name):
            return table
        self.check_database(name.database)
        known = (str(other) for other in self.tables if not other.hidden)
        hint = did_you_mean(str(name), known)
        raise failure("UNKNOWN_TABLE", f"Table {name} does not exist", hint=hint)
