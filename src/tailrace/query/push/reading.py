"""Push queries that read for themselves, on a thread of their own."""

import shutil
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from threading import Condition

from tailrace.errors import LimitExceeded, Unavailable
from tailrace.log import Batch, Log, Partition
from tailrace.log.follower import BATCH_RECORDS, POLL_SECONDS, Follower, FollowerThread
from tailrace.plan.physical.stages import LatestByKey, PhysicalPlan, Stage, StreamTableJoin
from tailrace.query.cursor import Push, client_rows
from tailrace.runtime.exchange.ends import WATCH_SECONDS, End, Ends
from tailrace.runtime.local import LocalDisk, LocalQuery
from tailrace.runtime.processor import Environment
from tailrace.runtime.state import MemoryDisk
from tailrace.runtime.tasks.disk import Rocks, RocksDisk
from tailrace.runtime.tasks.pace import Timer
from tailrace.schema import Column, DeadLetter, Row

_ROCKS_BYTES = 16 << 20
_MAX_WAITING_BATCHES = 4


class ReadingPush(Push):
    """Its reader waits for a slow client, since nobody else depends on it."""

    def __init__(
        self,
        query_id: str,
        columns: Sequence[Column],
        limit: int | None,
        reader: Follower,
        transform: Callable[[Batch], list[Row]],
        ended: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(query_id, columns, limit)
        self._reader = reader
        self._transform = transform
        self._on_end = ended
        self._waiting: deque[list[Row]] = deque()
        self._has_room = Condition()
        self._ended = False
        self._failure: Exception | None = None
        self.follower = FollowerThread(f"push {query_id}", self._run, self._end)
        self.on_close(lambda _: self.follower.stop())
        self.follower.start()

    def stop(self) -> None:
        self.follower.stop()
        super().stop()

    def _fetch(self) -> list[Row] | None:
        with self._has_room:
            if self._waiting:
                self._has_room.notify()
                return self._waiting.popleft()
            if self._failure:
                raise self._failure
            return None if self._ended else []

    def _run(self) -> None:
        for batch in self.follower.batches(self._reader):
            rows = self._transform(batch)
            for start in range(0, len(rows), BATCH_RECORDS):
                self._hand_over(rows[start : start + BATCH_RECORDS])

    def _hand_over(self, rows: list[Row]) -> None:
        with self._has_room:
            while len(self._waiting) >= _MAX_WAITING_BATCHES:
                if self.follower.stopping.is_set():
                    return
                self._has_room.wait(POLL_SECONDS)
            self._waiting.append(rows)
        self.wake()

    def _end(self, error: Exception | None) -> None:
        with self._has_room:
            self._ended, self._failure = True, error
        self.wake()
        self._reader.close()
        self._on_end()


class Pipeline:
    """Runs a plan over a follower's batches, as a persistent query would."""

    def __init__(
        self,
        plan: PhysicalPlan,
        environment: Environment,
        log: Log,
        follower: Follower,
        folder: Path,
        max_state_bytes: int,
        set_aside: Callable[[Sequence[DeadLetter]], None],
    ) -> None:
        self._set_aside = set_aside
        self._plan = plan
        self._follower = follower
        self._folder = folder
        self._max_state_bytes = max_state_bytes
        self._ends = Ends(log)
        self._watching = Timer(WATCH_SECONDS)
        self._rocks: Rocks | None = None
        self._disks: list[RocksDisk] = []
        self._query = LocalQuery(plan, environment, follower.positions, self._disk)

    def _disk(self, stage: Stage, number: int) -> LocalDisk:
        """A stage that keeps every row of a table would not fit in memory."""
        if not any(isinstance(each, LatestByKey | StreamTableJoin) for each in stage.operators):
            return MemoryDisk()
        self._rocks = self._rocks or Rocks(_ROCKS_BYTES)
        self._disks.append(RocksDisk(self._rocks, self._folder / stage.id))
        return self._disks[-1]

    def __call__(self, batch: Batch) -> list[Row]:
        follower, watch = self._follower, self._watching.due()
        if watch and self._plan.has_watermark:
            follower.check_topics_soon()
        ends = follower.known_ends()
        output = self._query.feed(batch, follower.positions, ends, self._look_up, watch)
        self._set_aside(output.dead_letters)
        follower.pause_only(self._query.crowded)
        if self._query.state_bytes > self._max_state_bytes:
            raise LimitExceeded(
                f"the push query holds more than {self._max_state_bytes:,} bytes of state",
                hint="run it as CREATE ... AS SELECT, whose state is on disk, "
                "or raise ksql.query.push.max.state.bytes",
            )
        return client_rows(output)

    def _look_up(self, partitions: Collection[Partition]) -> Mapping[Partition, End] | None:
        try:
            return self._ends.look_up(partitions)
        except Unavailable:
            return None

    def close(self) -> None:
        for disk in self._disks:
            disk.close()
        shutil.rmtree(self._folder, ignore_errors=True)
