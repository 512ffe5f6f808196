"""Keeps the write sequence of unique tables rising across a restart.

The sequence is `generateSnowflakeID()`: the clock's milliseconds and a counter. It never falls
within a process, but a new process starts from the clock, which may have been set back.
"""

import logging

from tailrace.warehouse.catalog.snapshot import Catalog, Table
from tailrace.warehouse.catalog.unique import EPOCH, RANK
from tailrace.warehouse.store import Connection
from tailrace.warehouse.syntax.names import literal

logger = logging.getLogger(__name__)

_CLOCK_SHIFT = 22
_IDS_A_MILLISECOND = 4096
_MAX_CATCH_UP_MS = 600_000
_NEWEST_PARTS = 8


def catch_up(connection: Connection, catalog: Catalog) -> None:
    """Draws numbers until they pass those stored: a full counter carries into the clock's part."""
    stored = (_highest(connection, table) for table in catalog.tables.values() if table.unique)
    highest = max(stored, default=0) >> _CLOCK_SHIFT
    while highest and (behind := highest + 1 - _now(connection)) > 0:
        if behind > _MAX_CATCH_UP_MS:
            logger.error(
                "the clock is %d s behind the last write to a unique table, so until it is put "
                "right, new rows lose to stored ones of the same key and version",
                behind // 1000,
            )
            return
        count = behind * _IDS_A_MILLISECOND
        connection.execute(f"SELECT max(generateSnowflakeID()) FROM numbers({count})")


def _now(connection: Connection) -> int:
    return int(connection.query("SELECT generateSnowflakeID()", "TSV")) >> _CLOCK_SHIFT


def _highest(connection: Connection, table: Table) -> int:
    database, name = map(literal, table.name)
    newest = f"""SELECT name FROM system.parts WHERE database = {database} AND table = {name}
        AND active ORDER BY max_block_number DESC LIMIT {_NEWEST_PARTS}"""
    sequence = f"greatest(toUInt64({RANK}), {EPOCH if table.inlet else 0})"
    sql = f"SELECT max({sequence}) FROM {table.name.sql} WHERE _part IN ({newest})"
    return int(connection.query(sql, "TSV"))
