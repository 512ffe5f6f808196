"""Replaces the rows that earlier queries left in a table's topic with those of a new one.

1. Each task holds its results in its state, and announces their keys in an internal topic.
2. One worker waits until the query has caught up, and deletes the old keys that were not announced.
   Nothing else writes to the table meanwhile, so no new row can be deleted.
3. Its transaction then carries a marker, and each task that sees it writes what it holds.
"""

import sqlite3
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

from tailrace.errors import Unavailable
from tailrace.log import Follower, Log, Partition, Record, partitions_of
from tailrace.log.follower import reached
from tailrace.plan.changes import Rebuild
from tailrace.plan.physical import stages
from tailrace.runtime.tasks.assignment import Assignment
from tailrace.runtime.tasks.held import HeldRows, slot_of
from tailrace.runtime.tasks.layout import Layout
from tailrace.runtime.tasks.pace import Timer
from tailrace.runtime.tasks.transaction import Transaction
from tailrace.sources.starts import source_topic

_KEYS, _MARKER = 0, 1
_AT_ONCE = 4096
_OPTIONS = {"fetch.wait.max.ms": "50"}
WAIT_SECONDS = 0.1

_Steps = Generator[bool, None, None]
"""Bounded steps, each of which says whether the next can follow at once."""


class Rebuilder:
    """One worker's part, for one assignment. After a failure, step 2 starts again."""

    def __init__(
        self,
        log: Log,
        layout: Layout,
        rebuild: Rebuild,
        assignment: Assignment,
        transaction: Transaction,
    ) -> None:
        self._log = log
        self._layout = layout
        self._rebuild = rebuild
        self._transaction = transaction
        self._topic = layout.rebuild_topic()
        self._held: list[HeldRows] = []
        for task in assignment.tasks:
            if isinstance(task.stage.operators[-1], stages.Write):
                task.held = HeldRows(task.state, self._announce)
                self._held.append(task.held)
        # The group's check of our offsets then fences a worker that has lost this role.
        self._leads = Partition(min(layout.sources), 0) in assignment.offsets
        self._marker = Partition(self._topic, _MARKER)
        self._waiting = Timer(2 * WAIT_SECONDS)
        self._steps = self._run()
        self.is_busy = True
        self.is_done = False
        # Rows may have been released already, and then none may be held any more.
        if self._is_marked():
            self._stop_holding()

    @property
    def is_due(self) -> bool:
        return self.is_busy or self._waiting.due()

    def step(self) -> None:
        busy = next(self._steps, None)
        self.is_busy, self.is_done = bool(busy), busy is None

    def close(self) -> None:
        self._steps.close()

    def _run(self) -> _Steps:
        if self._leads and not self._is_marked():
            yield from self._await_end_of_replaced()
            yield from self._await_catching_up()
            yield from self._delete_stale_keys()
            self._transaction.send(self._marker, [None], [b"ready"])
            yield True
        while not self._is_marked():
            yield False
        self._stop_holding()
        for held in self._held:
            while held.pending:
                self._transaction.write(held.release())
                yield True
        if self._leads:
            self._log.purge(self._log.ends([Partition(self._topic, _KEYS)]))

    def _announce(self, keys: Sequence[bytes | None], values: Sequence[bytes | None]) -> None:
        self._transaction.send(Partition(self._topic, _KEYS), keys, values)

    def _is_marked(self) -> bool:
        return any(self._read([self._marker]))

    def _stop_holding(self) -> None:
        for held in self._held:
            held.holding = False

    def _await_end_of_replaced(self) -> _Steps:
        """A group can be deleted only once it is empty, and its members can then commit nothing."""
        for group in map(self._layout.group_of, self._rebuild.replaces):
            while True:
                try:
                    self._log.delete_group(group)
                    break
                except Unavailable:
                    yield False

    def _await_catching_up(self) -> _Steps:
        """Each round takes what the sources held at first through at least one more stage."""
        layout, last = self._layout, None
        partitions = [p for topic in layout.inputs.values() for p in partitions_of(topic)]
        operators = [each for stage in layout.plan.stages for each in stage.operators]
        answers = sum(isinstance(each, stages.ForeignKeyLeft) for each in operators)
        for _ in range(len(layout.plan.stages) + answers):
            yield False
            if (ends := self._log.ends(partitions)) == last:
                return
            while not reached(layout.positions(partitions), ends):
                yield False
            last = ends

    def _delete_stale_keys(self) -> _Steps:
        sink = source_topic(self._log, self._layout.sink.name)
        # A temporary file, since a table's keys need not fit in memory.
        with closing(sqlite3.connect("")) as keys:
            keys.execute("CREATE TABLE old (slot, place, key, time, PRIMARY KEY (slot, place))")
            keys.execute("CREATE TABLE new (slot PRIMARY KEY, present) WITHOUT ROWID")
            for records in self._read(partitions_of(sink)):
                keys.executemany("REPLACE INTO old VALUES (?, ?, ?, ?)", map(_old_key, records))
                yield True
            for records in self._read([Partition(self._topic, _KEYS)]):
                announced = [(slot_of(each.key), each.value is not None) for each in records]
                keys.executemany("REPLACE INTO new VALUES (?, ?)", announced)
                yield True
            for partition in partitions_of(sink):
                stale = keys.execute(
                    "SELECT key, time FROM old LEFT JOIN new USING (slot) "
                    "WHERE place = ? AND time IS NOT NULL AND present IS NOT 1",
                    [partition.number],
                )
                while rows := stale.fetchmany(_AT_ONCE):
                    gone, times = zip(*rows, strict=True)
                    # Other bytes may now mean the same key. Between partitions, the later one wins.
                    times = (1,) * len(rows) if self._rebuild.changes_key else times
                    self._transaction.send(partition, gone, [None] * len(rows), times)
                    yield True

    def _read(self, partitions: list[Partition]) -> Iterator[list[Record]]:
        # The stable end could hide commits behind a dead writer's open transaction.
        starts, ends = self._log.starts(partitions), self._log.ends(partitions, uncommitted=True)
        if starts != ends:
            topic = source_topic(self._log, partitions[0].topic)
            whole = [topic] if topic.name != self._topic else []
            with closing(Follower(self._log, starts, whole, options=_OPTIONS)) as follower:
                for batch in follower.read_to(ends, _AT_ONCE):
                    yield list(batch.records())


def _old_key(record: Record) -> tuple[bytes, int, bytes | None, int | None]:
    """A key that is already deleted has no time."""
    time = None if record.value is None else max(record.timestamp, 1)
    return slot_of(record.key), record.partition, record.key, time
