"""Follows one table's topic: attaches its blocks in order, and stops at each barrier."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from itertools import takewhile

from tailrace.cluster.replication.entries import (
    Barrier,
    Block,
    Chunk,
    Entry,
    IncomingParts,
    Restored,
)
from tailrace.cluster.replication.missed import Missed
from tailrace.cluster.replication.table import LocalTable
from tailrace.cluster.replication.transactions import CLAIM_SECONDS, Contended
from tailrace.cluster.stored import pack, unpack
from tailrace.errors import Unavailable
from tailrace.log import Batch, Follower, FollowerThread, Log, OffsetOutOfRange, Partition, Record

_OPTIONS = {"queued.max.messages.kbytes": "16384", "max.partition.fetch.bytes": str(8 << 20)}
_POLL_RECORDS = 128
_NEAR_RECORDS = 64


@dataclass(frozen=True)
class _Waiting:
    entry: Block | Barrier | Restored
    offset: int
    timestamp: int
    incoming: IncomingParts


class Replica:
    """`done` gives the last command that this node has finished. `restore` copies a snapshot."""

    def __init__(
        self,
        table: LocalTable,
        structure: str,
        log: Log,
        topic: str,
        done: Callable[[], int],
        restore: Callable[["Replica"], None],
    ) -> None:
        self.table = table
        self.structure = structure
        self.partition = Partition(topic, 0)
        self.read = table.applied.offset
        self.end: int | None = None
        """The topic's last known end offset."""
        self.sequence = table.applied.sequence
        """The greatest of the blocks that were read."""
        self.missed = Missed(table.applied.command)
        self.barrier = 0
        """The command of the last barrier that was read."""
        self.stopped_at = 0
        """The command of the last barrier that was reached, with all earlier blocks attached."""
        self._log = log
        self._done = done
        self._restore = restore
        self._queue: deque[_Waiting] = deque()
        self._last_timestamp = 0
        self._has_caught_up = False
        self._first_end: int | None = None
        self.follower = FollowerThread(f"replica of {table.target.name}", self._run)

    def __str__(self) -> str:
        return str(self.table.target.name)

    @property
    def error(self) -> str:
        return "; ".join(filter(None, (self.table.applied.lost, self.follower.error)))

    @property
    def behind(self) -> int:
        """In records of the topic."""
        return max(0, (self.end or 0) - self.table.applied.offset)

    @property
    def is_current(self) -> bool:
        return self.end is not None and self.behind <= _NEAR_RECORDS and not self.error

    @property
    def is_rebuilding(self) -> bool:
        """Whether it lacks rows that were written before it started, or before it was copied."""
        if self.table.applied.lost:
            self._has_caught_up = False
        elif not self._has_caught_up and (end := self._first_end) is not None:
            self._has_caught_up = self.holds(end)
        return not self._has_caught_up

    @property
    def is_changing(self) -> bool:
        return self.barrier > self.table.applied.command

    @property
    def delay(self) -> float:
        """About the age of the oldest write that the table lacks."""
        waiting = next(iter(self._queue.copy()), None)
        since = waiting.timestamp if waiting else self._last_timestamp
        lacks = waiting or self.behind > _NEAR_RECORDS or self.error
        return max(0.0, time.time() - since / 1000) if lacks and since else 0.0

    def holds(self, offset: int) -> bool:
        """Whether everything before an offset is visible."""
        applied = self.table.applied
        return applied.offset >= offset and not (
            applied.pending or applied.replacing or applied.lost
        )

    def reach(self, offset: int, seconds: float) -> None:
        self.follower.notify()
        if not self.follower.wait(lambda: self.holds(offset), seconds):
            raise self.unready()

    def catch_up(self, seconds: float, *, or_until_changing: bool = False) -> None:
        """Waits for every write that was committed before the call."""
        end = self._log.ends([self.partition], uncommitted=True)[self.partition]
        self.follower.notify()
        if not self.follower.wait(
            lambda: self.holds(end) or (or_until_changing and self.is_changing), seconds
        ):
            raise self.unready()

    def read_to_end(self, seconds: float) -> None:
        """As `catch_up`, without waiting for the blocks to land. It yields to a command."""
        end = self._log.ends([self.partition], uncommitted=True)[self.partition]
        self.follower.notify()
        self.follower.wait(lambda: self.read >= end or self.is_changing or self.error, seconds)
        if self.error or self.read < end:
            why = f"{self} is being altered" if self.is_changing else self.unready().message
            raise Contended(why)

    def await_current(self) -> None:
        """A claim holds up every other writer, so a replica that is far behind makes none."""
        if not self.follower.wait(lambda: self.is_current or self.is_changing, CLAIM_SECONDS):
            raise Contended(self.unready().message)
        self._refuse_during_change()

    def check_claim(self, claim: int, structure: str) -> None:
        """Reads up to a claim, and raises unless parts of that structure fit the table there."""
        self.follower.notify()
        if not self.follower.wait(lambda: self.read >= claim or self.is_changing, CLAIM_SECONDS):
            raise Contended(self.error or f"another node's write to {self} has not ended")
        self._refuse_during_change()
        if self.structure != structure or self.error:
            raise Contended(
                self.error or f"{self} has other columns or keys than the rows were read for"
            )

    def _refuse_during_change(self) -> None:
        # The change waits for this write to end, so this write must not wait for the change.
        if self.is_changing:
            raise Contended(f"{self} is being altered")

    def unready(self) -> Unavailable:
        why = self.error or f"it is {self.behind} records behind"
        return Unavailable(f"this replica of {self} is not up to date: {why}")

    def require_snapshot(self, why: str) -> None:
        """Stops following the topic until the table has been copied from another replica."""
        self.table.record(lost=self.table.applied.lost or why)
        self.follower.notify()

    def append(self, entry: Barrier | Restored) -> int:
        """Writes outside any transaction, and gives the offset after the entry."""
        with closing(self._log.producer()) as producer:
            producer.send(self.partition.topic, [pack(entry)], partition=0)
            end = producer.flush().get(self.partition)
        if end is None:
            raise Unavailable(f"Kafka did not say where in {self.partition.topic} it put a record")
        return end

    def _run(self) -> None:
        # A snapshot may be from before the barrier at which the table had stopped.
        self.end, self.stopped_at = None, 0
        self._queue.clear()
        self.table.recover()
        if self.table.applied.lost:
            self._first_end, self._has_caught_up = None, False
            self._last_timestamp = self._last_timestamp or time.time_ns() // 1_000_000
            self._restore(self)
        self.sequence = max(self.sequence, self.table.applied.sequence)
        self.read, self.barrier = self.table.applied.offset, 0
        with closing(
            Follower(self._log, {self.partition: self.read}, options=_OPTIONS)
        ) as follower:
            self.end = self._first_end = self._log.ends([self.partition])[self.partition]
            try:
                for batch in self.follower.batches(follower, _POLL_RECORDS):
                    if not self.table.applied.lost:
                        self._step(follower, batch)
                    if self.table.applied.lost:
                        return
            except OffsetOutOfRange as gap:
                self.require_snapshot(f"its topic no longer has offset {gap.offset}")

    def _step(self, follower: Follower, batch: Batch) -> None:
        before = self.read, self.table.applied
        for record in batch.records():
            self._take(record)
        self.read = follower.positions[self.partition]
        self.end = follower.known_ends().get(self.partition, self.end)
        if self._queue:
            self.follower.notify()
        while self._queue and self._advance():
            pass
        if not self.table.applied.lost:
            self.table.record(offset=self._queue[0].offset if self._queue else self.read)
        if before != (self.read, self.table.applied):
            self.follower.notify()

    def _take(self, record: Record) -> None:
        entry: Entry = unpack(record.value, Entry, f"a record in {record.topic}")
        self._last_timestamp = record.timestamp
        if isinstance(entry, Chunk):
            # One whose block is not waiting is from before the offset at which we started.
            for waiting in self._queue:
                if isinstance(waiting.entry, Block) and waiting.entry.id == entry.block:
                    waiting.incoming.add(entry)
            return
        if isinstance(entry, Barrier):
            self.barrier = max(self.barrier, entry.command)
        elif isinstance(entry, Block):
            self.sequence = max(self.sequence, entry.sequence)
        self._queue.append(_Waiting(entry, record.offset, record.timestamp, self.table.incoming()))

    def _advance(self) -> bool:
        """Applies what is at the head of the queue, and says whether it could."""
        head = self._queue[0].entry
        if isinstance(head, Barrier):
            if passed := self._pass(head.command):
                self._queue.popleft()
            return passed
        if isinstance(head, Restored):
            self.require_snapshot("SYSTEM RESTORE REPLICA was run on another replica")
        elif head.structure != self.structure:
            self.require_snapshot("its columns or keys differ from those of another replica")
        # Blocks that are waiting land together, which lets a replica catch up sooner.
        blocks = list(takewhile(self._can_land, self._queue))
        if not blocks or self.table.applied.lost:
            return False
        parts = tuple(name for block in blocks for name in block.incoming.sync())
        following = self._queue[len(blocks)].offset if len(self._queue) > len(blocks) else self.read
        with self.table.lock:
            self.table.record(offset=following, pending=parts, sequence=self.sequence)
            self.table.land()
        for _ in blocks:
            self._queue.popleft()
        return True

    def _can_land(self, waiting: _Waiting) -> bool:
        entry = waiting.entry
        fits = isinstance(entry, Block) and entry.structure == self.structure
        return fits and waiting.incoming.complete

    def _repeat(self, command: int, run: Callable[[], None]) -> None:
        with self.table.lock:
            if not self.table.applied.lost:
                self.table.land()
                # After a crash or a failure in between, the table is copied again.
                self.table.record(lost=f"command {command} has not finished")
                run()
                self.table.record(lost="", command=command)

    def _pass(self, command: int) -> bool:
        self.stopped_at = command
        self.follower.notify()
        table = self.table
        while table.applied.command < command and not table.applied.lost:
            if self.follower.stopping.is_set():
                return False
            if repeat := self.missed.run_of(command):
                self._repeat(command, repeat)
            elif self._done() >= command > table.applied.command:
                self.require_snapshot(
                    f"command {command} changed the other replicas, and not this one"
                )
            self.follower.wait(lambda: table.applied.command >= command, 0.2)
        return not table.applied.lost
