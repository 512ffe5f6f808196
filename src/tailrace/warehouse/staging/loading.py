"""Loads the rows of a block into a Memory table, with their virtual columns."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tailrace.errors import BadRecord
from tailrace.warehouse.catalog.snapshot import VIRTUAL_COLUMNS, Table
from tailrace.warehouse.names import literal, quote
from tailrace.warehouse.staging.graph import input_columns, virtual_columns
from tailrace.warehouse.store import Connection
from tailrace.warehouse.values import ROWS_FORMAT

_PARSED = "_tailrace_parsed"
_VIRTUAL = "_tailrace_virtual"


@dataclass(frozen=True)
class Rows:
    format: str
    data: bytes | Sequence[bytes]
    count: int
    settings: Mapping[str, object] = field(default_factory=dict)
    virtual: bytes = b""
    """The wanted virtual columns of each row, as `ROWS_FORMAT`."""


class Loader:
    """Fills `into`, an empty table with the columns of `source`. A connection has one loader."""

    def __init__(
        self, connection: Connection, source: Table, into: str, virtuals: Sequence[str]
    ) -> None:
        self._connection = connection
        self._into = into
        self._inputs = [name for name, _ in input_columns(source)]
        self._virtuals = virtuals
        self._paste = ""
        if not virtuals:
            return
        declared = ", ".join(f"{quote(name)} {VIRTUAL_COLUMNS[name]}" for name in virtuals)
        for name, structure in ((_PARSED, f"AS {source.name.sql}"), (_VIRTUAL, f"({declared})")):
            connection.execute(f"DROP TEMPORARY TABLE IF EXISTS {name}")
            connection.execute(f"CREATE TEMPORARY TABLE {name} {structure} ENGINE = Memory")
        late = computed_from(source, virtual_columns(source))
        parsed = [name for name in stored_columns(source) if name not in late]
        self._paste = (
            f"INSERT INTO {into} ({listed([*parsed, *virtuals])}) "
            f"SELECT * FROM (SELECT {listed(parsed)} FROM {_PARSED}) AS parsed "
            f"PASTE JOIN {_VIRTUAL} SETTINGS max_threads = 1"
        )

    def load(self, rows: Rows) -> None:
        if not rows.count:
            return
        if not self._paste:
            insert_rows(self._connection, self._into, self._inputs, rows)
            return
        try:
            insert_rows(self._connection, _PARSED, self._inputs, rows)
            # PASTE JOIN would drop rows silently, but each side is now known to have them all.
            virtual = Rows(ROWS_FORMAT, rows.virtual, rows.count)
            insert_rows(self._connection, _VIRTUAL, self._virtuals, virtual)
            self._connection.execute(self._paste)
        finally:
            self._connection.execute(f"TRUNCATE TABLE {_PARSED}")
            self._connection.execute(f"TRUNCATE TABLE {_VIRTUAL}")


def insert_rows(connection: Connection, table: str, columns: Sequence[str], rows: Rows) -> None:
    """Fills an empty table with exactly these rows, or raises."""
    pairs = [f"{quote(name)} = {literal(str(value))}" for name, value in rows.settings.items()]
    settings = f"SETTINGS {', '.join(pairs)}" if pairs else ""
    into = f"INSERT INTO {table} ({listed(columns)})"
    connection.insert(f"{into} {settings}", rows.format, rows.data)
    if _count(connection, table) == rows.count:
        return
    # `insert` silently drops rows when a default or the table fails. `load` raises the cause.
    connection.execute(f"TRUNCATE TABLE {table}")
    connection.load(into, rows.format, rows.data, settings)
    if (found := _count(connection, table)) != rows.count:
        raise BadRecord(f"ClickHouse finds {found} rows in it, where there are {rows.count}")


def _count(connection: Connection, table: str) -> int:
    return int(connection.rows(f"SELECT count() FROM {table}")[0][0])


def listed(columns: Sequence[str]) -> str:
    return ", ".join(map(quote, columns))


def stored_columns(table: Table) -> list[str]:
    return [c.name for c in table.all_columns if c.default_kind not in ("ALIAS", "EPHEMERAL")]


def computed_from(table: Table, names: Collection[str]) -> set[str]:
    """These columns, and those whose expression uses one, directly or not."""
    found = set(names)
    while more := {
        column.name
        for column in table.all_columns
        if column.name not in found and mentioned(found, column.default_expression)
    }:
        found |= more
    return found


def mentioned(names: Collection[str], expression: str) -> list[str]:
    return [name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", expression)]
