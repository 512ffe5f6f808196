"""The SQLite file behind embedded topics, connections to it, and the queries that all share."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from tailrace.errors import ConfigError, Unavailable, UnknownVersion, damaged_file
from tailrace.log.batch import Partition
from tailrace.log.interface import Offsets
from tailrace.log.names import no_partition, no_topic

VERSION = 1
_BUSY_SECONDS = 30
_SPARE_CONNECTIONS = 4
_COUNT_FILE = "commits"
_READ_WRITE = os.O_RDWR | os.O_CREAT

_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE topics (name TEXT PRIMARY KEY, identity TEXT, config TEXT);
CREATE TABLE partitions (
    topic TEXT, number INT, start INT DEFAULT 0, stop INT DEFAULT 0, compacted INT DEFAULT 0,
    PRIMARY KEY (topic, number)) WITHOUT ROWID;
-- A chunk holds the offsets from `start` up to, but not including, `stop`.
CREATE TABLE chunks (
    topic TEXT, number INT, start INT, stop INT, max_timestamp INT, written INT, size INT,
    data BLOB);
CREATE UNIQUE INDEX chunks_in_order ON chunks (topic, number, stop);
CREATE TABLE writers (id TEXT PRIMARY KEY, epoch INT);
CREATE TABLE offsets (
    team TEXT, topic TEXT, number INT, next INT, note TEXT,
    PRIMARY KEY (team, topic, number)) WITHOUT ROWID;
-- `team` is a consumer group, since GROUP is a keyword. `bell` names a consumer's wake-up pipe.
CREATE TABLE members (
    team TEXT, name TEXT, bell TEXT, topics TEXT, owned TEXT DEFAULT '[]',
    PRIMARY KEY (team, name));
CREATE TABLE listeners (topic TEXT, bell TEXT, PRIMARY KEY (topic, bell)) WITHOUT ROWID;
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Database:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._spare: list[sqlite3.Connection] = []
        self._writing = threading.Lock()
        self._closed = False
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._count_file = os.fdopen(os.open(folder / _COUNT_FILE, _READ_WRITE, 0o666), "rb")
            """The number of commits, outside SQLite. Writers also lock it."""
            try:
                with self._only_writer():
                    self._prepare()
            except BaseException:
                self.close()
                raise
        except (OSError, Unavailable) as error:
            raise ConfigError(f"cannot keep topics in {folder}: {error}") from None

    def _prepare(self) -> None:
        with self._connection() as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version == 0:
                connection.executescript(_SCHEMA)
            elif version != VERSION:
                raise UnknownVersion(f"the embedded log in {self.folder}", version, VERSION)
            connection.execute("CREATE TABLE IF NOT EXISTS commits AS SELECT 0 AS count")
            (count,) = connection.execute("SELECT count FROM commits").fetchone()
        # SQLite reads a write-ahead log as far as it is sound, and says nothing of the rest.
        if (lost := int.from_bytes(os.pread(self._count_file.fileno(), 8, 0)) - count) > 0:
            error = damaged_file(self.folder / "log.sqlite-wal", f"{lost} commits are missing")
            error.hint = f"{error.hint}. To go on without them, delete {self.folder / _COUNT_FILE}"
            raise error

    @contextmanager
    def _only_writer(self) -> Iterator[None]:
        """Holds off the other writers, in all processes, until a commit and its checkpoint end.

        A checkpoint beside another connection's write can lose a commit in SQLite before 3.51.3
        (its WAL-reset bug). Apart from commits, only the last connection to close checkpoints.
        """
        with self._writing:
            if self._closed:
                raise Unavailable("the embedded log is closed")
            fcntl.flock(self._count_file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(self._count_file, fcntl.LOCK_UN)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        if self._closed:
            raise Unavailable("the embedded log is closed")
        connection = None
        try:
            connection = self._take()
            yield connection
        except sqlite3.DatabaseError as error:
            raise Unavailable(f"cannot use the topics in {self.folder}: {error}") from error
        finally:
            if connection:
                self._give_back(connection)

    def _take(self) -> sqlite3.Connection:
        try:
            return self._spare.pop()
        except IndexError:
            connection = sqlite3.connect(
                self.folder / "log.sqlite",
                timeout=_BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute("PRAGMA journal_size_limit = 67108864")
        return connection

    def _give_back(self, connection: sqlite3.Connection) -> None:
        connection.rollback()
        if self._closed or len(self._spare) >= _SPARE_CONNECTIONS:
            connection.close()
        else:
            self._spare.append(connection)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """One consistent view."""
        with self._connection() as connection:
            connection.execute("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, on disk when the block ends."""
        with self._only_writer(), self._connection() as connection:
            connection.execute("BEGIN IMMEDIATE")
            changes = connection.total_changes
            yield connection
            if connection.total_changes == changes:
                connection.commit()
                return
            connection.execute("UPDATE commits SET count = count + 1")
            (count,) = connection.execute("SELECT count FROM commits").fetchone()
            connection.commit()
            # A count that is behind raises no alarm, so this needs no sync, and may fail.
            with suppress(OSError):
                os.pwrite(self._count_file.fileno(), count.to_bytes(8), 0)

    def release_space(self) -> None:
        with self._only_writer(), self._connection() as connection:
            connection.executescript("PRAGMA incremental_vacuum(4096)")

    def close(self) -> None:
        self._closed = True
        spare, self._spare = self._spare, []
        for connection in spare:
            connection.close()
        with self._writing:
            self._count_file.close()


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
