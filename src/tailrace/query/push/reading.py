"""Push queries that read for themselves, on a thread of their own."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from threading import Condition

from tailrace.errors import LimitExceeded
from tailrace.log import Batch
from tailrace.log.follower import BATCH_RECORDS, POLL_SECONDS, Follower, FollowerThread
from tailrace.query.cursor import Push, Tombstone
from tailrace.query.merging import Merger
from tailrace.runtime.local import LocalQuery
from tailrace.schema import Column, Row

_MAX_WAITING_BATCHES = 4


class ReadingPush(Push):
    """Its reader waits for a slow client, since nobody else depends on it."""

    def __init__(
        self,
        query_id: str,
        columns: Sequence[Column],
        limit: int | None,
        reader: Follower,
        transform: Callable[[Batch], Iterable[list[Row]]],
    ) -> None:
        super().__init__(query_id, columns, limit)
        self._reader = reader
        self._transform = transform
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
            for rows in self._transform(batch):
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


class Pipeline:
    """Runs a plan over batches, with the operators of a persistent query and state in memory."""

    def __init__(self, query: LocalQuery, merger: Merger | None, max_state_bytes: int) -> None:
        self._query = query
        self._merger = merger
        self._max_state_bytes = max_state_bytes

    def __call__(self, batch: Batch) -> Iterator[list[Row]]:
        records = self._merger.add(batch) if self._merger else batch.records()
        for _, run in groupby(records, attrgetter("topic")):
            output = self._query.feed(list(run))
            yield [Tombstone(row) if deleted else row for row, deleted in output.rows]
        if records and self._query.state_bytes > self._max_state_bytes:
            raise LimitExceeded(
                f"the push query holds more than {self._max_state_bytes:,} bytes of state",
                hint="run it as CREATE ... AS SELECT, whose state is on disk, "
                "or raise ksql.query.push.max.state.bytes",
            )
