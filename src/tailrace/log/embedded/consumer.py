"""Reads embedded topics. It looks at the database only when it has been woken."""

import sqlite3
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from tailrace.errors import Fenced, Unavailable
from tailrace.log.batch import Batch, Partition
from tailrace.log.embedded import chunks, wakeups
from tailrace.log.embedded.chunks import Chunk
from tailrace.log.embedded.database import (
    Database,
    bounds,
    store_offsets,
)
from tailrace.log.embedded.groups import Membership, live_members
from tailrace.log.interface import OffsetOutOfRange, Offsets

# A process that dies wakes nobody, so a quiet consumer still looks this often.
_LOOK_SECONDS = 3.0
_MAX_POLL_BYTES = 16 << 20


class _Subscription(NamedTuple):
    membership: Membership
    assigned: Callable[[Sequence[Partition]], Offsets]
    revoked: Callable[[Sequence[Partition]], None]
    lost: Callable[[Sequence[Partition]], None]


class EmbeddedConsumer:
    def __init__(self, database: Database, group: str | None, member: str | None) -> None:
        self._database = database
        self._group = group
        self._wakeup = wakeups.WakeupPipe(database.folder)
        self._member = member or self._wakeup.name
        self._subscription: _Subscription | None = None
        self._owned: list[Partition] | None = None
        self._listening: set[str] = set()
        self._positions: dict[Partition, int] = {}
        self._ends: dict[Partition, int] = {}
        self._paused: set[Partition] = set()
        self._next_look = 0.0
        self._turn = 0
        self._closed = False

    def assign(self, offsets: Offsets) -> None:
        if not self._subscription:
            self._listen({partition.topic for partition in offsets})
        self._positions, self._ends, self._paused = dict(offsets), {}, set()
        self._next_look = 0

    def _listen(self, topics: set[str]) -> None:
        if topics == self._listening:
            return
        with self._database.writing() as connection:
            connection.execute("DELETE FROM listeners WHERE bell = ?", (self._wakeup.name,))
            connection.executemany(
                "INSERT INTO listeners VALUES (?, ?)", [(t, self._wakeup.name) for t in topics]
            )
        self._listening = topics

    def subscribe(
        self,
        topics: Sequence[str],
        assigned: Callable[[Sequence[Partition]], Offsets],
        revoked: Callable[[Sequence[Partition]], None],
        lost: Callable[[Sequence[Partition]], None],
    ) -> None:
        assert self._group is not None, "subscribing needs a group"
        self._listen(set(topics))
        membership = Membership(
            self._database, self._group, self._member, self._wakeup.name, topics
        )
        self._subscription = _Subscription(membership, assigned, revoked, lost)
        self._owned, self._next_look = None, 0
        self.assign({})

    def poll(self, max_records: int, timeout: float) -> Batch:
        deadline = time.monotonic() + timeout
        while True:
            woken = self._wakeup.wait(min(deadline, self._next_look) - time.monotonic())
            if woken or time.monotonic() >= self._next_look:
                # Should looking fail, the next poll must look again.
                self._next_look = 0
                rebalanced = self._subscription and self._rebalance(self._subscription)
                parts = {} if rebalanced else self._fetch(max_records)
                if parts or rebalanced:
                    return Batch([chunk.as_run(partition) for partition, chunk in parts.items()])
                self._next_look = time.monotonic() + _LOOK_SECONDS
            if time.monotonic() >= deadline:
                return Batch()

    def _rebalance(self, subscription: _Subscription) -> bool:
        """Moves towards this member's assignment, and says whether a callback ran."""
        try:
            wanted = subscription.membership.assignment()
        except Fenced:
            self._give_up(subscription.lost)
            raise
        if wanted == self._owned:
            return False
        if self._owned is not None:
            self._give_up(subscription.revoked)
            subscription.membership.own([])
            return True
        if not subscription.membership.own(wanted):
            return False
        self._owned = wanted
        self.assign(subscription.assigned(wanted))
        return True

    def _give_up(self, tell: Callable[[Sequence[Partition]], None]) -> None:
        try:
            if self._owned is not None:
                tell(self._owned)
        finally:
            self._owned = None
            self.assign({})

    def _fetch(self, max_records: int) -> dict[Partition, Chunk]:
        parts: dict[Partition, Chunk] = {}
        moved: dict[Partition, int] = {}
        with self._database.reading() as connection:
            behind = self._behind(connection)
            for left, partition in zip(range(len(behind), 0, -1), behind, strict=True):
                if max_records <= 0:
                    break
                quota, budget = -(-max_records // left), _MAX_POLL_BYTES // len(behind)
                part, moved[partition] = self._read(connection, partition, quota, budget)
                if part:
                    parts[partition] = part
                    max_records -= len(part)
        self._positions |= moved
        return parts

    def _behind(self, connection: sqlite3.Connection) -> list[Partition]:
        """The partitions that have records to read. They take turns at being first."""
        behind = []
        for partition, position in self._positions.items():
            start, self._ends[partition] = bounds(connection, partition)
            if partition in self._paused:
                continue
            if not start <= position <= self._ends[partition]:
                raise OffsetOutOfRange(partition, position)
            if position < self._ends[partition]:
                behind.append(partition)
        self._turn = (self._turn + 1) % max(len(behind), 1)
        return behind[self._turn :] + behind[: self._turn]

    def _read(
        self, connection: sqlite3.Connection, partition: Partition, quota: int, budget: int
    ) -> tuple[Chunk, int]:
        """Up to `quota` records, and the position after them."""
        position, part = self._positions[partition], Chunk()
        query = """SELECT start, data FROM chunks WHERE topic = ? AND number = ? AND stop > ?
            ORDER BY stop"""
        with closing(connection.execute(query, (*partition, position))) as rows:
            for start, data in rows:
                chunk, offsets = chunks.decode(data, start)
                first = bisect_left(offsets, position)
                part.extend(chunk.slice(first, first + quota - len(part)))
                budget -= len(data)
                if part.offsets and (len(part) >= quota or budget <= 0):
                    return part, part.offsets[-1] + 1
        return part, self._ends[partition]

    def positions(self) -> dict[Partition, int]:
        return dict(self._positions)

    def known_ends(self) -> dict[Partition, int]:
        return dict(self._ends)

    def seek(self, partition: Partition, offset: int) -> None:
        self._positions[partition] = offset
        self._next_look = 0

    def pause(self, partitions: Iterable[Partition]) -> None:
        self._paused.update(partitions)

    def resume(self, partitions: Iterable[Partition]) -> None:
        self._paused.difference_update(partitions)
        self._next_look = 0

    def commit(self, offsets: Offsets) -> None:
        with self._database.writing() as connection:
            self.store(connection, offsets, {})

    def store(
        self, connection: sqlite3.Connection, offsets: Offsets, notes: Mapping[Partition, str]
    ) -> None:
        """Stores offsets in the group, unless their partitions have passed to another member."""
        assert self._group is not None, "committing offsets needs a group"
        if self._subscription:
            self._subscription.membership.check(connection)
            if not set(offsets).issubset(self._owned or ()):
                raise Fenced("the consumer no longer owns its partitions")
        store_offsets(connection, self._group, offsets, notes)

    def close(self, *, stay: bool = False) -> None:
        if self._closed:
            return
        self._closed = True
        self._wakeup.close()
        # With its pipe gone it counts as dead, so the rest only saves the others some time.
        with suppress(Unavailable):
            with self._database.writing() as connection:
                wakeups.forget(connection, self._wakeup.name)
                others = live_members(self._database, connection, self._group or "")
            wakeups.wake(self._database.folder, [member.pipe for member in others])
