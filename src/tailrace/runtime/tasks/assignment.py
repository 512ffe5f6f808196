"""A worker's part of a query from one rebalance to the next: its tasks, and how far they are."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import NamedTuple, cast

from tailrace.log import Batch, Partition, Record
from tailrace.plan.physical.stages import Stage
from tailrace.runtime.exchange.packs import from_records
from tailrace.runtime.outbox import Outbox
from tailrace.runtime.processor import Environment, Processor
from tailrace.runtime.state import MemoryDisk, State
from tailrace.runtime.tasks.changelog import Changelog
from tailrace.runtime.tasks.disk import RocksDisk
from tailrace.runtime.tasks.held import HeldRows
from tailrace.runtime.tasks.layout import Layout
from tailrace.runtime.tasks.local_exchange import LocalExchange
from tailrace.runtime.tasks.pace import Timer
from tailrace.runtime.tasks.resources import Resources
from tailrace.runtime.tasks.restore import Restore
from tailrace.status import StageStatus

_FEED_BYTES = 256 << 10
_RESTATE_SECONDS = 10


class _Place(NamedTuple):
    stage: Stage
    input: Partition
    changelog: Changelog | None


class Task:
    """One partition of one stage. It is thrown away if a transaction fails."""

    def __init__(
        self, place: _Place, layout: Layout, environment: Environment, local: LocalExchange
    ) -> None:
        self.stage, self.input, self.changelog = place
        self._local = local
        self.held: HeldRows | None = None
        """Of a rebuilt table, in the stage that writes it."""
        if overflow := environment.overflow:
            environment = replace(environment, overflow=lambda out: overflow(self._diverted(out)))
        self.state = State(self.changelog or MemoryDisk())
        self.processor = Processor(
            layout.plan,
            self.stage,
            self.input.number,
            self.state,
            environment,
            layout.source_partitions,
        )
        # The plan numbers its stores from 1.
        self._pieces = self.state.open(0, raw=True)
        self._flushed: tuple[bool, int] | None = None
        """What the processor was last told of its progress. None if it has worked since."""

    @property
    def has_changes(self) -> bool:
        """Whether its changelog has anything to commit."""
        return self.changelog is not None and (
            self.state.changed > 0 or self.changelog.wants_commit
        )

    def feed_source(self, batch: Batch) -> None:
        self._flushed = None
        self.processor.feed_source(batch)

    def feed_inbox(self, packs: list[bytes]) -> None:
        self._flushed = None
        self.processor.feed_inbox(from_records(packs, self._pieces))

    def work(self) -> None:
        self._flushed = None
        self.processor.work()

    def take(self) -> Outbox:
        return self._diverted(self.processor.take())

    def _diverted(self, outputs: Outbox) -> Outbox:
        self._local.divert(outputs)
        return self.held.divert(outputs) if self.held else outputs

    def flush(self, positions: Mapping[Partition, int], ends: Mapping[Partition, int]) -> None:
        position = positions[self.input]
        progress = self.input in ends and position >= ends[self.input], position
        if progress != self._flushed:
            self.processor.flush(*progress)
            self._flushed = progress


class Assignment:
    def __init__(
        self, resources: Resources, layout: Layout, partitions: Sequence[Partition]
    ) -> None:
        self._resources = resources
        self._layout = layout
        # This waits for the last owner's transaction, so it comes before the changelogs' ends.
        offsets, self._notices = layout.resume_from(partitions)
        self.offsets = offsets
        """What the tasks have been fed up to."""
        self.local = LocalExchange(resources.log, layout, self.offsets)
        self._committed = dict(self.offsets)
        self._restating = Timer(_RESTATE_SECONDS)
        self._marked: set[Partition] = set()
        self._purged: dict[Partition, int] = {}
        self._last_times: dict[Partition, int] = {}
        self._readers: dict[Partition, list[Task]] = {}
        self.tasks: list[Task] = []
        self.records_read = 0
        with ExitStack() as opened:
            self._places = [
                _Place(stage, partition, self._changelog(stage, partition.number, opened))
                for stage in layout.plan.stages
                for partition in sorted(partitions)
                if partition.topic == layout.input_of(stage).name
            ]
            self._changelogs = [place.changelog for place in self._places if place.changelog]
            self._restore: Restore | None = Restore(resources.log, self._changelogs)
            opened.enter_context(closing(self._restore))
            self._opened = opened.pop_all()

    def _changelog(self, stage: Stage, number: int, opened: ExitStack) -> Changelog | None:
        if stage.id not in self._layout.changelogs:
            return None
        disk = RocksDisk(self._resources.rocks, self._layout.folder / f"{stage.id}-{number}")
        topic, journals = self._layout.changelogs[stage.id], self._resources.budgets.journals
        return opened.enter_context(closing(Changelog(topic, number, disk, journals)))

    @property
    def restoring(self) -> bool:
        return self._restore is not None

    def restore(self, environment: Environment) -> None:
        """Takes one step, and after the last one starts the tasks."""
        assert self._restore is not None
        if not self._restore.done:
            self._restore.step()
            return
        self._restore.close()
        self._restore = None
        self.local.look_up_ends()
        self.tasks = [Task(place, self._layout, environment, self.local) for place in self._places]
        for task in self.tasks:
            self._readers.setdefault(task.input, []).append(task)
            if notice := self._notices.get(task.input):
                task.processor.announce(notice)

    def feed_source(self, partition: Partition, batch: Batch) -> list[Task]:
        """Returns the tasks that read the partition. A self-join has two."""
        for task in self._readers[partition]:
            task.feed_source(batch)
        self._passed(partition, batch.record(-1))
        self.records_read += len(batch)
        return self._readers[partition]

    def feed_inbox(self, partition: Partition, batch: Batch) -> Iterator[Task]:
        """A record here holds thousands of rows, so it yields wherever a commit may come."""
        (task,) = self._readers[partition]
        packs = cast(list[bytes], batch.values())
        start = size = 0
        for stop, pack in enumerate(packs, 1):
            size += len(pack)
            if size >= _FEED_BYTES or stop == len(packs):
                task.feed_inbox(packs[start:stop])
                self._passed(partition, batch.record(stop - 1))
                start, size = stop, 0
                yield task

    def feed_local(self) -> Task:
        """Hands over one pack that needs no inbox, and returns the task that took it."""
        inbox, pack = self.local.take()
        (task,) = self._readers[inbox]
        task.feed_inbox([pack])
        return task

    def _passed(self, partition: Partition, last: Record) -> None:
        self.offsets[partition], self._last_times[partition] = last.offset + 1, last.timestamp

    def uncommitted(self) -> dict[Partition, int]:
        """A notice commits with a position, so that it is sent exactly once."""
        offsets = self.offsets.items()
        return {p: at for p, at in offsets if at != self._committed[p] or p in self._notices}

    def to_commit(self) -> dict[Partition, int]:
        """The positions that have moved or whose state has changed, and now and then all.

        A new owner waits only for a transaction that names its partition, and it finds a recent
        position sooner than an old one.
        """
        changed = {task.input: self.offsets[task.input] for task in self.tasks if task.has_changes}
        some = self.uncommitted() | changed
        return dict(self.offsets) if self._restating.due() or not some else some

    def committed(self, offsets: Mapping[Partition, int]) -> None:
        self._committed |= offsets
        self._notices.clear()
        self.records_read = 0
        self.local.look_up_ends()
        if new := offsets.keys() - self._marked:
            self._layout.remember_committed(new)
            self._marked |= new

    def cache_is_full(self) -> bool:
        used = sum(task.state.cached_bytes for task in self.tasks)
        return used > self._resources.budgets.caches.allowance(self, used)

    def trim_caches(self) -> None:
        sizes = [task.state.cached_bytes for task in self.tasks]
        if (used := sum(sizes)) > (allowed := self._resources.budgets.caches.allowance(self, used)):
            for task, size in zip(self.tasks, sizes, strict=True):
                task.state.trim(size * allowed // used)

    def purge_inboxes(self) -> None:
        consumed = {
            partition: offset
            for partition, offset in self._committed.items()
            if partition.topic not in self._layout.sources
            and offset > self._purged.get(partition, 0)
        }
        if consumed:
            self._resources.log.purge(consumed)
            self._purged |= consumed

    def lag(self, ends: Mapping[Partition, int]) -> tuple[int, float]:
        """In messages and in seconds. What has been read but not committed counts."""
        behind = {p: end - self._committed[p] for p, end in ends.items() if p in self._committed}
        times = [at for p, at in self._last_times.items() if ends.get(p, 0) > self.offsets[p] + 1]
        seconds = max(0.0, time.time() - min(times) / 1000) if times else 0.0
        return sum(max(count, 0) for count in behind.values()), seconds

    @property
    def watermark(self) -> tuple[int | None, str]:
        """The least among its tasks, and the name of the partition that holds that back."""
        merges = [task.processor.merge for task in self.tasks]
        marks = [(m.watermark, m.held_by) for m in merges if m and m.reads_streams]
        if not marks:
            return None, ""
        least, holder = min(marks, key=lambda mark: (mark[0], mark[1] is None))
        return max(least, 0), f"{holder.topic}[{holder.number}]" if holder else ""

    def take_figures(self) -> Iterator[tuple[str, StageStatus]]:
        """By stage, the size of each task's state and what it has done since the last call."""
        for stage, _, changelog in self._places:
            yield stage.id, StageStatus(state_bytes=changelog.size if changelog else 0)
        for task in self.tasks:
            yield task.stage.id, StageStatus(*task.processor.take_counts())

    def close(self) -> None:
        self._resources.budgets.caches.release(self)
        self._opened.close()
