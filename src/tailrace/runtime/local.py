"""Runs a whole query in one thread, with no internal topics: for push queries and for `replay`.

The stages, the merging and the state are those of a persistent query. A source has a task for each
partition, and every other stage has one.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from tailrace.log import Batch, Offsets, Partition
from tailrace.plan.physical.stages import PhysicalPlan, Stage
from tailrace.runtime.exchange.ends import End
from tailrace.runtime.operators.base import NEVER
from tailrace.runtime.outbox import Outbox
from tailrace.runtime.processor import Environment, Processor
from tailrace.runtime.state import Disk, MemoryDisk, State

LookUp = Callable[[Collection[Partition]], Mapping[Partition, End] | None]
"""Asks where partitions end. It gives None while the brokers are away."""


class LocalDisk(Disk, Protocol):
    def write(self, keys: Sequence[bytes], values: Sequence[bytes | None]) -> None: ...


class _Task(NamedTuple):
    processor: Processor
    state: State
    disk: LocalDisk
    inbox: list[bytes]


class LocalQuery:
    """`disk_for` gives the place for the state of a stage's task."""

    def __init__(
        self,
        plan: PhysicalPlan,
        env: Environment,
        partitions: Iterable[Partition],
        disk_for: Callable[[Stage, int], LocalDisk] = lambda *_: MemoryDisk(),
        cache_bytes: int = 16 << 20,
    ) -> None:
        self._cache_bytes = cache_bytes
        self._plan = replace(plan, stages=tuple(replace(s, partitions=1) for s in plan.stages))
        self._overflow = env.overflow
        self._env = dataclasses.replace(env, overflow=self._pass_on)
        self._out = Outbox()
        self._running: set[int] = set()
        self._disk_for = disk_for
        self._readers: dict[Partition, list[_Task]] = {}
        self._flushed: dict[Partition, tuple[bool, int]] = {}
        self._add_readers(partitions)
        stages = enumerate(self._plan.stages)
        self._inner = {index: self._task(stage, 0) for index, stage in stages if stage.upstream}

    def _add_readers(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            if partition not in self._readers:
                self._readers[partition] = [
                    self._task(stage, partition.number)
                    for stage in self._plan.stages
                    if (source := self._plan.source_of(stage)) and source.topic == partition.topic
                ]

    def _task(self, stage: Stage, number: int) -> _Task:
        disk = self._disk_for(stage, number)
        state = State(disk)
        processor = Processor(self._plan, stage, number, state, self._env, self._readers)
        return _Task(processor, state, disk, [])

    @property
    def state_bytes(self) -> int:
        """An estimate of what is in memory, apart from caches of a disk."""
        in_memory = [(t.disk, t.state) for t in self._inner.values() if type(t.disk) is MemoryDisk]
        return sum(disk.size + state.cached_bytes for disk, state in in_memory)

    @property
    def crowded(self) -> set[Partition]:
        """The partitions that should be paused until the others have caught up."""
        merges = [task.processor.merge for task in self._inner.values() if task.processor.merge]
        # A partition that is read twice may be the very one that its own rows are waiting for.
        return {p for merge in merges for p in merge.crowded if len(self._readers[p]) == 1}

    def foresee(self, partition: Partition, clock: int) -> None:
        self._flushed.pop(partition, None)
        for task in self._readers[partition]:
            task.processor.foresee(clock)

    def feed(
        self, batch: Batch, positions: Offsets, ends: Offsets, look_up: LookUp, watch: bool = True
    ) -> Outbox:
        """Does all that can be done once the batch has taken the reader to `positions`.

        `ends` are those that the reader knows, and `look_up` asks for them afresh. That is done for
        the watermark's sake alone only with `watch`.
        """
        self._add_readers(positions)
        for partition, records in batch.by_partition().items():
            self._flushed.pop(partition, None)
            for task in self._readers[partition]:
                task.processor.feed_source(records)
                self._deliver(task.processor.take())
        for partition, position in positions.items():
            progress = position >= ends.get(partition, NEVER), position
            if progress != self._flushed.get(partition):
                self._flushed[partition] = progress
                for task in self._readers[partition]:
                    self._commit(task, *progress)
        while True:
            for index in self._inner:
                self._run(index, look_up, watch, caught_up=True)
            if not any(task.inbox for task in self._inner.values()):
                return self._out.take()

    def _run(self, index: int, look_up: LookUp, watch: bool, caught_up: bool) -> None:
        processor, _, _, inbox = task = self._inner[index]
        self._running.add(index)
        packs, inbox[:] = inbox.copy(), []
        processor.feed_inbox(packs)
        while True:
            while processor.pending:
                processor.work()
                if self._overflow:
                    self._pass_on(processor.take())
            wanted = processor.awaited
            if watch and not wanted:
                wanted, watch = processor.watched, False
            if not wanted or (ends := look_up(wanted)) is None:
                break
            processor.observe(ends)
        self._commit(task, caught_up)
        self._running.remove(index)

    def _pass_on(self, produced: Outbox) -> None:
        """Takes a task's output as far as it will go, while that task is still at work."""
        self._deliver(produced)
        for index, task in self._inner.items():
            if task.inbox and index not in self._running:
                self._run(index, lambda _: None, watch=False, caught_up=False)
        if self._overflow:
            self._overflow(self._out.take())

    def _commit(self, task: _Task, caught_up: bool, position: int = -1) -> None:
        task.processor.flush(caught_up, position)
        task.disk.write(*task.state.take_changes())
        task.state.trim(self._cache_bytes)
        self._deliver(task.processor.take())

    def _deliver(self, produced: Outbox) -> None:
        for stage, _, data in produced.packs:
            self._inner[stage].inbox.append(data)
        self._out.extend(produced)
