"""A client's query that runs a whole plan over its own reader, as a persistent query would."""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tailrace.config.queries import QuerySettings
from tailrace.errors import LimitExceeded, Unavailable
from tailrace.log import Batch, Log, Partition
from tailrace.log.follower import Follower, reached
from tailrace.plan.physical.stages import LatestByKey, Stage, StreamTableJoin
from tailrace.plan.transient import ComputedPull, Push
from tailrace.query.cursor import client_rows
from tailrace.query.passed_over import PushLetters
from tailrace.query.push.reading import ReadingPush
from tailrace.runtime.exchange.ends import WATCH_SECONDS, End, Ends
from tailrace.runtime.local import LocalDisk, LocalQuery
from tailrace.runtime.outbox import Outbox
from tailrace.runtime.processor import Environment
from tailrace.runtime.state import MemoryDisk
from tailrace.runtime.tasks.disk import Rocks, RocksDisk
from tailrace.runtime.tasks.pace import Timer

_ROCKS_BYTES = 16 << 20


class Means(NamedTuple):
    """What a pipeline works with. `folder` is its own, for state that is on disk."""

    settings: QuerySettings
    log: Log
    environment: Environment
    folder: Path
    letters: PushLetters


class Pipeline(ReadingPush):
    def __init__(self, planned: Push | ComputedPull, reader: Follower, means: Means) -> None:
        self._plan = planned.physical
        self._means = means
        self.passed_over = means.letters.passed_over
        self._ends = Ends(means.log)
        self._watching = Timer(WATCH_SECONDS)
        self._rocks: Rocks | None = None
        self._disks: list[RocksDisk] = []
        environment = replace(means.environment, overflow=self._deliver)
        self._query = LocalQuery(self._plan, environment, reader.positions, self._disk)
        self._first_ends = means.log.ends(reader.positions)
        """Where the topics ended as the query began."""
        self._has_begun = False
        super().__init__(environment.query_id, planned.columns, planned.limit, reader)

    def _disk(self, stage: Stage, number: int) -> LocalDisk:
        """A stage that keeps every row of a table would not fit in memory."""
        if not any(isinstance(each, LatestByKey | StreamTableJoin) for each in stage.operators):
            return MemoryDisk()
        self._rocks = self._rocks or Rocks(_ROCKS_BYTES)
        self._disks.append(RocksDisk(self._rocks, self._means.folder / stage.id))
        return self._disks[-1]

    def _read(self) -> None:
        self._take(Batch())
        super()._read()

    def _take(self, batch: Batch) -> None:
        reader = self._reader
        # An empty first step gives the result of no input, such as a count of 0. That must depend
        # on what the topics hold, and not on how soon the brokers answer.
        if not (self._has_begun or len(batch) or reached(reader.positions, self._first_ends)):
            return
        self._has_begun, watch = True, self._watching.due()
        if watch and self._plan.has_watermark:
            reader.check_topics_soon()
        ends = reader.known_ends()
        self._deliver(self._query.feed(batch, reader.positions, ends, self._look_up, watch))
        reader.pause_only(self._query.crowded)

    def _deliver(self, output: Outbox) -> None:
        self._means.letters(output.dead_letters)
        self._check_size(self._query.state_bytes)
        self._show(output)

    def _show(self, output: Outbox) -> None:
        self._hand_over(client_rows(output))

    def _check_size(self, held: int) -> None:
        if held > (limit := self._means.settings.max_push_state_bytes):
            kind = "push" if self.endless else "pull"
            raise LimitExceeded(
                f"the {kind} query holds more than {limit:,} bytes of state",
                hint="run it as CREATE ... AS SELECT, whose state is on disk, "
                "or raise ksql.query.push.max.state.bytes",
            )

    def _look_up(self, partitions: Collection[Partition]) -> Mapping[Partition, End] | None:
        try:
            return self._ends.look_up(partitions)
        except Unavailable:
            return None

    def _end(self, error: Exception | None) -> None:
        super()._end(error)
        for disk in self._disks:
            disk.close()
        shutil.rmtree(self._means.folder, ignore_errors=True)
