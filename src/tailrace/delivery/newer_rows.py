"""Keeps a replayed message from overwriting what a unique table has taken since it failed.

A row's rank holds the time of its write, and a dead letter the time just before its block's writes.
The order within that block is not known, so its rows count as newer too.
"""

from collections.abc import Mapping

from tailrace.warehouse.catalog.snapshot import Table
from tailrace.warehouse.catalog.unique import DELETED, EPOCH, RANK, sequence_at
from tailrace.warehouse.names import TableName, literal
from tailrace.warehouse.store import Connection

SETTINGS = {"max_query_size": 1 << 26, "transform_null_in": 1}

_SEQUENCE = f"toUInt64({RANK})"
_VERSION = f"toUInt64(bitShiftRight({RANK}, 64))"


class NewerRows:
    def __init__(self, connection: Connection, tables: list[Table]) -> None:
        self._connection = connection
        self._tables = tables
        self._keys = {table.name: self._sorting_key(table.name) for table in tables}
        self._own: list[tuple[int, int]] = []
        """The sequence numbers that this replay has used. It lands letters in their order."""

    def conflict(self, staged: Mapping[TableName, TableName], failed_ms: int) -> str | None:
        """Why the staged rows must not land. `staged` gives each table's private copy."""
        own = []
        for table in self._tables:
            copy = staged[table.name].sql
            where = self._overwritten(table, copy, sequence_at(failed_ms))
            if self._connection.rows(f"SELECT 1 FROM {table.name.sql} WHERE {where} LIMIT 1"):
                return (
                    f"table {table.name} has taken a row of the same key since the message failed, "
                    "which may be newer: discard the letter, or produce the message again"
                )
            found = f"SELECT min({_SEQUENCE}), max({_SEQUENCE}) FROM {copy} HAVING count() > 0"
            own += [(int(first), int(last)) for first, last in self._connection.rows(found)]
        self._own += own
        return None

    def _overwritten(self, table: Table, copy: str, since: int) -> str:
        key = f"tuple({self._keys[table.name]})"
        same_key, written = f"{key} IN (SELECT {key} FROM {copy})", self._since(_SEQUENCE, since)
        if not table.inlet:
            return f"{same_key} AND {written}"
        # Versions decide, except between equal ones and around a delete that has none.
        same_version = f"({key}, {_VERSION}) IN (SELECT {key}, {_VERSION} FROM {copy})"
        deletes = f"{key} IN (SELECT {key} FROM {copy} WHERE {DELETED} AND {_VERSION} = 0)"
        deleted = self._since(EPOCH, since)
        return f"{same_key} AND ({deleted} OR {written} AND ({same_version} OR {deletes}))"

    def _since(self, sequence: str, since: int) -> str:
        ranges = ", ".join(f"({first}, {last})" for first, last in [(0, 0), *self._own])
        is_own = f"arrayExists(own -> {sequence} BETWEEN own.1 AND own.2, [{ranges}])"
        return f"({sequence} >= {since} AND NOT {is_own})"

    def _sorting_key(self, table: TableName) -> str:
        database, name = map(literal, table)
        [[key]] = self._connection.rows(
            f"SELECT sorting_key FROM system.tables WHERE database = {database} AND name = {name}"
        )
        return str(key)
