"""How the warehouse calls up to the packages above it."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Literal, Protocol

from tailrace.errors import Unsupported
from tailrace.schema import Column, Row
from tailrace.warehouse.catalog.snapshot import Catalog, KafkaTable, View
from tailrace.warehouse.store import Connection, SettingValue
from tailrace.warehouse.syntax.names import TableName
from tailrace.warehouse.syntax.trees import Tree

if TYPE_CHECKING:
    from tailrace.warehouse.execute.context import Context
    from tailrace.warehouse.execute.results import Result


@dataclass(frozen=True)
class Control:
    """SYSTEM START|STOP|RESTART CONSUME, RESET CONSUME OFFSET, or REPLAY DEAD LETTERS."""

    action: Literal["start", "stop", "restart", "reset", "replay"]
    table: TableName
    """Any kind of table or view. Only for `replay` may it not exist."""
    position: Literal["earliest", "latest"] | int | None = None
    """Where a reset goes. A number is milliseconds since the epoch."""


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


@dataclass(frozen=True)
class LiveTable:
    """A table in `system` whose rows are asked for by each statement that reads it."""

    columns: Mapping[str, str]
    """From name to ClickHouse type."""
    rows: Callable[[], Iterable[Sequence[object]]]
    """Values that JSON can hold, and datetimes."""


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


@dataclass
class Hooks:
    """Filled in by whoever owns each part, after the warehouse has opened."""

    consumption: Consumption | None = None
    stream: Callable[[str], Stream | None] = lambda name: None
    """Finds a stream or table by its name in any letter case."""
    stream_names: Callable[[], Iterable[str]] = tuple
    system_tables: dict[str, LiveTable | TableName] = field(default_factory=dict)
    """By name in `system`: live rows, or the hidden table that stores them."""
    observe: Callable[[str, str, str], AbstractContextManager[object]] = lambda *_: nullcontext()
    """Given a statement, its query id and its user. Held until its result has ended."""
    reroute: "Callable[[Context, Tree], Result | None] | None" = None
    """Offered each write, definition and control, with no lock held. None runs it here."""
    shards: ShardReader | None = None

    def shard_reader(self) -> ShardReader:
        if self.shards is None:
            raise Unsupported("this warehouse was opened without a cluster")
        return self.shards

    def consumer(self) -> Consumption:
        if self.consumption is None:
            raise Unsupported("this warehouse was opened without ingestion")
        return self.consumption
