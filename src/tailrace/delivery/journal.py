"""What ingestion keeps on the node's disk: offsets, committed parts and ON/OFF switches."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tailrace.errors import Fenced, Unavailable, UnknownVersion
from tailrace.log import Partition

VERSION = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE positions (
    feed TEXT, topic TEXT, partition INTEGER, identity TEXT NOT NULL, offset INTEGER NOT NULL,
    PRIMARY KEY (feed, topic, partition)
);
CREATE TABLE parts (sequence INTEGER PRIMARY KEY, feed TEXT, target TEXT, name TEXT UNIQUE);
CREATE TABLE stopped (feed TEXT PRIMARY KEY);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Position(NamedTuple):
    identity: str
    """The topic's. An offset means nothing in another topic of the same name."""
    offset: int


Positions = Mapping[Partition, Position]


class Journal:
    """Thread-safe. Every write is durable when it returns. Feeds and targets go by their ids."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect(path, check_same_thread=False)
        self._database.execute("PRAGMA journal_mode = WAL")
        self._database.execute("PRAGMA synchronous = FULL")
        [(version,)] = self._database.execute("PRAGMA user_version")
        if version == 0:
            self._database.executescript(_SCHEMA)
        elif version != VERSION:
            self._database.close()
            raise UnknownVersion(str(path), version, VERSION)

    def positions(self, feed: str) -> dict[Partition, Position]:
        with self._transaction() as database:
            return _positions(database, feed)

    def commit(
        self,
        feed: str,
        before: Positions,
        after: Positions,
        parts: Iterable[tuple[str, str]],
        landed: Iterable[str],
    ) -> None:
        """Records (target, name) of each part with the new positions, and forgets landed parts.

        Raises `Fenced` unless the positions are still `before`, so that no message counts twice.
        """
        with self._transaction() as database:
            if not before.items() <= _positions(database, feed).items():
                raise Fenced("the offsets have moved since this block was read")
            database.executemany(
                "INSERT OR REPLACE INTO positions VALUES (?, ?, ?, ?, ?)",
                [(feed, *partition, *position) for partition, position in after.items()],
            )
            database.executemany("DELETE FROM parts WHERE name = ?", [(name,) for name in landed])
            database.executemany(
                "INSERT INTO parts VALUES (NULL, ?, ?, ?)", [(feed, *part) for part in parts]
            )

    def parts(self) -> list[tuple[str, str, str]]:
        """The feed, target and name of the parts that may not have landed, in commit order."""
        with self._transaction() as database:
            return list(database.execute("SELECT feed, target, name FROM parts ORDER BY sequence"))

    def is_on(self, feed: str) -> bool:
        with self._transaction() as database:
            return not database.execute("SELECT 1 FROM stopped WHERE feed = ?", [feed]).fetchall()

    def switch(self, feed: str, *, on: bool) -> None:
        change = "DELETE FROM stopped WHERE feed = ?" if on else "REPLACE INTO stopped VALUES (?)"
        with self._transaction() as database:
            database.execute(change, [feed])

    def close(self) -> None:
        with self._lock:
            self._database.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.Error as error:
            raise Unavailable(f"cannot use the stored offsets: {error}") from None


def _positions(database: sqlite3.Connection, feed: str) -> dict[Partition, Position]:
    rows = database.execute(
        "SELECT topic, partition, identity, offset FROM positions WHERE feed = ?", [feed]
    )
    return {Partition(topic, number): Position(*position) for topic, number, *position in rows}
