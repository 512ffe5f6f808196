"""Coordination on one node: it always leads, and commits to a journal on its own disk."""

import logging
import sqlite3
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tailrace.cluster.replication.positions import Place
from tailrace.delivery.committing.coordination import Commit, Position, Positions
from tailrace.delivery.definition.settings import Subscription
from tailrace.delivery.definition.spec import FeedSpec
from tailrace.errors import Fenced, TailraceError, Unavailable, UnknownVersion
from tailrace.log import Partition
from tailrace.warehouse.staging import landing
from tailrace.warehouse.staging.graph import Graph
from tailrace.warehouse.staging.landing import LinkedPart
from tailrace.warehouse.store import Store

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

_PUT_POSITION = "INSERT OR REPLACE INTO positions VALUES (?, ?, ?, ?, ?)"

logger = logging.getLogger(__name__)


class Journal:
    """Offsets, committed parts and ON/OFF switches, in SQLite. Feeds and targets go by their ids.

    It is thread-safe, and every write is durable when it returns.
    """

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect(path, check_same_thread=False)
        # A write-ahead log that was cut short would take offsets back unnoticed.
        self._database.execute("PRAGMA journal_mode = TRUNCATE")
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
                _PUT_POSITION,
                [(feed, *partition, *position) for partition, position in after.items()],
            )
            database.executemany("DELETE FROM parts WHERE name = ?", [(name,) for name in landed])
            database.executemany(
                "INSERT INTO parts VALUES (NULL, ?, ?, ?)", [(feed, *part) for part in parts]
            )

    def relocate(self, move: Callable[[Partition, Position], tuple[Partition, Place]]) -> None:
        """Replaces every feed's positions, for topics that were restored from a backup."""
        with self._transaction() as database:
            rows = database.execute("SELECT * FROM positions").fetchall()
            database.execute("DELETE FROM positions")
            for feed, topic, number, *position in rows:
                partition, place = move(Partition(topic, number), Position(*position))
                database.execute(_PUT_POSITION, (feed, *partition, *place))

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


class LocalCommitter:
    def __init__(
        self, feed: str, journal: Journal, store: Store, pending: list[LinkedPart]
    ) -> None:
        self._feed = feed
        self._journal = journal
        self._store = store
        self._lock = threading.Lock()
        self._pending = deque(pending)
        self._landed: list[str] = []
        """Attached parts. The next commit takes them out of the journal, which saves a write."""

    def stored(self) -> Positions:
        return self._journal.positions(self._feed)

    def shards(self) -> Sequence[int]:
        return ()

    def last_sequence(self) -> None:
        return None

    def commit(self, commit: Commit) -> None:
        linked = landing.link(commit.parts)
        parts = [(part.target.id, part.name) for part in linked]
        with self._lock:
            try:
                self._journal.commit(self._feed, commit.before, commit.after, parts, self._landed)
            except TailraceError:
                landing.discard(linked)
                raise
            self._landed = []
            self._pending += linked

    def settle(self) -> None:
        with self._lock:
            if not self._pending:
                return
            with self._store.connect() as connection:
                try:
                    while self._pending:
                        landing.attach(self._pending[0], connection)
                        self._landed.append(self._pending.popleft().name)
                except TailraceError:
                    # The table may be renamed or dropped before the next attempt.
                    targets = {target.id: target for target in landing.find_targets(connection)}
                    self._pending = deque(
                        LinkedPart(targets[part.target.id], part.name)
                        for part in self._pending
                        if part.target.id in targets
                    )
                    raise


class _AlwaysLeading:
    def leads(self) -> bool:
        return True

    def term(self) -> int:
        return 0

    def has_standby(self) -> bool:
        return False

    def check(self, partitions: Sequence[Partition]) -> None:
        """Other shards may be other nodes', which this one knows nothing of."""

    def close(self) -> None:
        """There is no election to leave."""


class SingleNode:
    """Making one recovers from a crash: what was committed is kept, and the rest is discarded."""

    def __init__(self, journal: Journal, store: Store) -> None:
        self._journal = journal
        self._store = store
        with store.connect() as connection:
            targets = {target.id: target for target in landing.find_targets(connection)}
        parts = journal.parts()
        landing.discard_uncommitted(targets.values(), {name for _, _, name in parts})
        pending: defaultdict[str, list[LinkedPart]] = defaultdict(list)
        for feed, target, name in parts:
            if target in targets:
                pending[feed].append(LinkedPart(targets[target], name))
        self._committers = {
            feed: LocalCommitter(feed, journal, store, linked) for feed, linked in pending.items()
        }

    def validate(self, subscription: Subscription, graph: Graph) -> None:
        """One node can run any graph."""

    def follow(self) -> None:
        pass

    def placed(self, spec: FeedSpec) -> FeedSpec:
        return spec

    def committer(self, spec: FeedSpec) -> LocalCommitter:
        feed = spec.feed.id
        return self._committers.setdefault(
            feed, LocalCommitter(feed, self._journal, self._store, [])
        )

    def leadership(self, spec: FeedSpec, changed: Callable[[], None]) -> _AlwaysLeading:
        return _AlwaysLeading()

    def settle(self) -> None:
        for committer in list(self._committers.values()):
            try:
                committer.settle()
            except (TailraceError, OSError) as error:
                # Its feed shows the error and tries again. DROP must still work on a full disk.
                logger.warning("a committed block has not landed yet: %s", error)
