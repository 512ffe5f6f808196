"""Orders the records of several topics by time, for a push query that joins them."""

import heapq
from collections import deque
from collections.abc import Collection, Iterator

from tailrace.log import Batch, Log, Partition, Record
from tailrace.log.follower import BATCH_RECORDS, Follower


class Merger:
    """Holds records back while another partition still has earlier ones to fetch."""

    def __init__(self, log: Log, reader: Follower, tables: Collection[str]) -> None:
        self._log = log
        self._reader = reader
        self._tables = tables
        self._held: dict[Partition, deque[Record]] = {}
        self._ends: dict[Partition, int] = {}

    def add(self, batch: Batch) -> list[Record]:
        """The records that are now certain to be next. Ties go to a table."""
        if len(batch):
            for partition, records in batch.by_partition().items():
                self._held.setdefault(partition, deque()).extend(records.records())
            self._ends = self._log.ends(self._reader.positions)
        ready = list(self._ready())
        full = {p for p, records in self._held.items() if len(records) > 4 * BATCH_RECORDS}
        self._reader.pause_only(full)
        return ready

    def _ready(self) -> Iterator[Record]:
        if any(self._is_awaited(partition) for partition in self._ends):
            return
        heads = [self._head(partition) for partition, records in self._held.items() if records]
        heapq.heapify(heads)
        while heads:
            partition = heapq.heappop(heads)[-1]
            yield self._held[partition].popleft()
            if self._held[partition]:
                heapq.heappush(heads, self._head(partition))
            elif self._is_awaited(partition):
                return

    def _head(self, partition: Partition) -> tuple[int, bool, Partition]:
        return self._held[partition][0].timestamp, partition.topic not in self._tables, partition

    def _is_awaited(self, partition: Partition) -> bool:
        behind = self._reader.positions[partition] < self._ends[partition]
        return behind and not self._held.get(partition)
