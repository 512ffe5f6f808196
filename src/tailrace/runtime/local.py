"""Runs a whole query in one thread, with no broker: for `tailrace replay` and for push queries.

The stages, the packing and the state are those of a persistent query. Each stage has one task, and
internal topics are lists. The same calls always give the same output.
"""

from collections.abc import Sequence
from itertools import groupby

from tailrace.log import Batch, Record
from tailrace.plan.logical.nodes import Plan
from tailrace.plan.physical.stages import Stage, cut
from tailrace.runtime.outbox import Outbox
from tailrace.runtime.processor import Environment, Processor
from tailrace.runtime.state import MemoryDisk, State

CACHE_BYTES = 16 * 1024 * 1024


class _Task:
    def __init__(self, stage: Stage, disk: MemoryDisk, env: Environment) -> None:
        self.stage = stage
        self.disk = disk
        self.state = State(disk)
        self.processor = Processor(stage, 0, self.state, env)
        self.inbox: list[bytes] = []

    def run(self) -> Outbox:
        """Does all that it can, and commits."""
        processor = self.processor
        inbox, self.inbox = self.inbox, []
        processor.feed_inbox(inbox)
        while (awaited := processor.awaited) or processor.pending:
            # Upstream tasks have just run, so they have nothing more to read.
            processor.observe(dict.fromkeys(awaited, 0))
            processor.work()
        processor.flush(caught_up=True)
        self.disk.write(*self.state.take_changes())
        self.state.trim(CACHE_BYTES)
        return processor.take()


class LocalQuery:
    """`disks` holds the state by stage. Another query that is given them goes on from there."""

    def __init__(
        self, plan: Plan, env: Environment, disks: dict[str, MemoryDisk] | None = None
    ) -> None:
        disks = {} if disks is None else disks
        self._tasks = {
            stage.name: _Task(stage, disks.setdefault(stage.name, MemoryDisk()), env)
            for stage in cut(plan, partitions=1)
        }
        self._readers: dict[str, list[Processor]] = {}
        for task in self._tasks.values():
            if source := task.stage.source:
                self._readers.setdefault(source.topic, []).append(task.processor)

    @property
    def topics(self) -> list[str]:
        return list(self._readers)

    @property
    def state_bytes(self) -> int:
        return sum(task.disk.size + task.state.cached_bytes for task in self._tasks.values())

    def feed(self, records: Sequence[Record]) -> Outbox:
        """Processes the records in the order given. Those of other topics are ignored."""
        out = Outbox()
        for topic, run in groupby(records, key=lambda record: record.topic):
            for _, part in groupby(run, key=lambda record: record.partition):
                batch = Batch.of(list(part))
                for processor in self._readers.get(topic, ()):
                    processor.feed_source(batch)
            self._settle(out)
        return out

    def _settle(self, out: Outbox) -> None:
        while True:
            for task in self._tasks.values():
                produced = task.run()
                for stage, _, data in produced.packs:
                    self._tasks[stage].inbox.append(data)
                out.written += produced.written
                out.rows += produced.rows
                out.dead_letters += produced.dead_letters
                out.late += produced.late
            if not any(task.inbox for task in self._tasks.values()):
                return
