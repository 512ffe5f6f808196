"""The few queries that the embedded log's parts have in common."""

import sqlite3
import time
from collections.abc import Mapping

from tailrace.log.batch import Partition
from tailrace.log.interface import Offsets
from tailrace.log.names import no_partition, no_topic


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def partition_count(connection: sqlite3.Connection, topic: str) -> int:
    """0 for a topic that does not exist."""
    query = "SELECT count(*) FROM partitions WHERE topic = ?"
    return int(connection.execute(query, (topic,)).fetchone()[0])


def bounds(connection: sqlite3.Connection, partition: Partition) -> tuple[int, int]:
    """The first offset, and the one after the last."""
    query = "SELECT start, stop FROM partitions WHERE topic = ? AND number = ?"
    if found := connection.execute(query, partition).fetchone():
        return found[0], found[1]
    if partition_count(connection, partition.topic):
        raise no_partition(*partition)
    raise no_topic(partition.topic)


def insert_chunk(
    connection: sqlite3.Connection,
    partition: Partition,
    offsets: range,
    max_timestamp: int,
    written: int,
    data: bytes,
) -> None:
    connection.execute(
        "INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (*partition, offsets.start, offsets.stop, max_timestamp, written, len(data), data),
    )


def truncate(connection: sqlite3.Connection, partition: Partition, before: int) -> None:
    connection.execute(
        "UPDATE partitions SET start = max(start, ?) WHERE topic = ? AND number = ?",
        (before, *partition),
    )
    connection.execute(
        "DELETE FROM chunks WHERE topic = ? AND number = ? AND stop <= ?", (*partition, before)
    )


def store_offsets(
    connection: sqlite3.Connection, group: str, offsets: Offsets, notes: Mapping[Partition, str]
) -> None:
    connection.executemany(
        "INSERT OR REPLACE INTO offsets VALUES (?, ?, ?, ?, ?)",
        [(group, *p, offset, notes.get(p, "")) for p, offset in offsets.items()],
    )
