"""Pull queries that join, group or sort: a pipeline that ends where its topics now end."""

import math
import time
from collections import Counter
from collections.abc import Collection

from tailrace.log import Batch, Partition
from tailrace.log.follower import Follower
from tailrace.plan.logical import nodes
from tailrace.plan.transient import ComputedPull
from tailrace.query.pull import check_time
from tailrace.query.push.pipeline import Means, Pipeline
from tailrace.runtime.exchange.ends import End
from tailrace.runtime.operators.base import NEVER
from tailrace.runtime.outbox import Outbox
from tailrace.runtime.sorting import sort_key
from tailrace.runtime.values import decode, encode

_ENTRY_BYTES = 150


class Computed(Pipeline):
    """A stream's rows go out as they come. A table's, or sorted ones, are held until the end."""

    endless = False
    limit_message = None

    def __init__(self, pull: ComputedPull, reader: Follower, means: Means) -> None:
        self._pull = pull
        self._is_table = nodes.is_table(pull.plan.root.input)
        self._held: dict[bytes | int, bytes] = {}
        self._held_bytes = 0
        self._started = time.monotonic()
        self._quiet_ms = 0
        self._records: Counter[str] = Counter()
        self._letters: Counter[str] = Counter()
        """Both are by topic."""
        super().__init__(pull, reader, means)

    def _read(self) -> None:
        for batch in self._reader.read_to(self._first_ends, patience=math.inf):
            for partition, records in batch.by_partition().items():
                self._records[partition.topic] += len(records)
            self._take(batch)
        self._quiet_ms = NEVER
        self._take(Batch())
        passed_over = self._means.letters.passed_over
        steps = self._plan.steps
        scans = Counter(step.source.topic for step in steps if isinstance(step, nodes.Scan))
        passed_over.any_read = all(
            self._letters[t] < n * scans[t] for t, n in self._records.items()
        )
        passed_over.refuse_everything()
        width, rows = len(self.columns), list(map(decode, self._held.values()))
        if self._pull.order:
            rows.sort(key=sort_key(self._pull.order, width))
        self._hand_over([tuple(row[:width]) for row in rows])

    def _take(self, batch: Batch) -> None:
        reader, is_last = self._reader, self._quiet_ms > 0
        self._deliver(
            self._query.feed(batch, reader.positions, self._first_ends, self._look_up, is_last)
        )
        reader.pause_only(self._query.crowded)

    def _look_up(self, partitions: Collection[Partition]) -> dict[Partition, End]:
        stops, positions = self._first_ends, self._reader.positions
        return {p: End(max(stops.get(p, 0), positions[p]), self._quiet_ms) for p in partitions}

    def _show(self, output: Outbox) -> None:
        self._letters.update(letter.topic for letter in output.dead_letters)
        check_time(self._started, self._means.settings.pull_timeout_seconds)
        if not self._is_table and not self._pull.order:
            self._hand_over([row for row, _ in output.rows])
            return
        key_start = len(self.columns) + len(self._pull.order)
        for row, deleted in output.rows:
            key = encode(row[key_start:]) if self._is_table else len(self._held)
            self._held_bytes -= len(self._held.pop(key, b""))
            if not deleted:
                self._held[key] = data = encode(row[:key_start])
                self._held_bytes += len(data)
        self._check_size(
            self._query.state_bytes + self._held_bytes + _ENTRY_BYTES * len(self._held)
        )
        self._check_wanted()
