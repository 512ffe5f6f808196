"""What statements need from the rest of the node: consumers, streams, system tables and shards."""

from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Literal, Protocol

from tailrace.rights import Rights
from tailrace.schema import Column, Field, Row
from tailrace.warehouse.catalog.snapshot import Catalog, KafkaTable, View
from tailrace.warehouse.names import TableName
from tailrace.warehouse.store import Connection, SettingValue


@dataclass(frozen=True)
class Control:
    """SYSTEM START|STOP|RESTART CONSUME, RESET CONSUME OFFSET, or REPLAY|DISCARD DEAD LETTERS."""

    action: Literal["start", "stop", "restart", "reset", "replay", "discard"]
    table: TableName
    """Any kind of table or view. Only for `replay` and `discard` may it not exist."""
    position: Literal["earliest", "latest"] | int | None = None
    """Where a reset goes. A number is milliseconds since the epoch."""


Message = tuple[bytes | None, bytes | None]
"""A key and a value."""


@dataclass(frozen=True)
class TableSink:
    """How rows get to a HaKafka table's topic."""

    expression: Callable[[Sequence[str]], str]
    """From quoted columns to the SQL that gives a row's message."""
    settings: Mapping[str, SettingValue]
    write: Callable[[Sequence[Message]], None]
    """All of them or none."""


@dataclass(frozen=True)
class StreamSink:
    """How rows get to the topic of a stream or table of the ksqlDB dialect."""

    fields: Sequence[Field]
    """The columns that can be written, in their declared order."""
    encode: Callable[[Row], Message]
    write: Callable[[Sequence[Message]], None]
    """All of them or none."""


class Consumption(Protocol):
    """Whatever consumes for HaKafka tables and for views over streams."""

    def validate_table(self, table: KafkaTable) -> None:
        """Raises if the table cannot be so. Called before CREATE and ALTER take effect."""

    def validate_view(self, view: View, catalog: Catalog) -> None:
        """Likewise for every materialized view. `catalog` holds it, its source and its target."""

    def masked(self, settings: Mapping[str, SettingValue]) -> Mapping[str, SettingValue]:
        """A HaKafka table's settings as users may see them."""

    def changing(self) -> AbstractContextManager[None]:
        """Held around each change of definitions, which never overlap.

        Inside, no block is staged or pending. On exit, `Warehouse.catalog` is up to date.
        """

    def control(self, control: Control) -> None: ...

    def sink(self, table: KafkaTable) -> TableSink:
        """Raises if the table takes no INSERT."""

    def peek(self, table: KafkaTable, limit: int | None, connection: Connection, into: str) -> None:
        """Inserts the next messages' rows into a temporary table, moving no offset.

        `into` is its quoted name. It has all the table's columns, the virtual ones as
        MATERIALIZED, and `connection` has `insert_allow_materialized_columns` on.
        `limit` is None unless that many rows are sure to be enough.
        """


@dataclass(frozen=True)
class Stream:
    """A stream or table of the ksqlDB dialect, as `streams.<name>`."""

    name: str
    columns: tuple[Column, ...]
    rows: Callable[[], Iterable[Sequence[Row]]]
    """Its current rows, in batches."""
    warning: Callable[[], str | None] = lambda: None
    """Once they have been read: which records were passed over."""


class Streams(Protocol):
    """The database `streams`."""

    def find(self, name: str) -> Stream | None:
        """By its name in any letter case."""

    def sink(self, name: str) -> StreamSink:
        """By its exact name. Raises if it takes no INSERT."""

    def names(self) -> Iterable[str]: ...


@dataclass(frozen=True)
class LiveTable:
    """A table in `system` whose rows are asked for by each statement that reads it."""

    columns: Mapping[str, str]
    """From name to ClickHouse type."""
    rows: Callable[[], Iterable[Sequence[object]]]
    """Values that JSON can hold, and datetimes."""


@dataclass(frozen=True)
class Sourced:
    """A table in `system` whose rows each need the right to what one column names."""

    table: LiveTable | TableName
    column: str
    """An expression over the table's columns."""
    readable: Callable[[Rights], Collection[str]]


ExternalTables = Mapping[str, LiveTable | TableName | Sourced]
"""By name in `system`: live rows, or the hidden table that stores them."""

SHARD_FORMAT = "Native"
SHARD_PARAMETER = "_tailrace_shard"
"""The query parameter that each shard sets to its own number."""


@dataclass(frozen=True, kw_only=True)
class ShardRead:
    """The SELECT that a Distributed table has every shard run on `table`."""

    table: TableName
    sql: str
    settings: dict[str, SettingValue]
    parameters: dict[str, str]
    user: str


ShardReader = Callable[[ShardRead, Callable[[], None]], Generator[IO[bytes], None, None]]
"""Gives each shard's whole answer. The callback raises once the statement is cancelled."""
