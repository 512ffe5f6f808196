"""One partition of one stage: its inputs, its processor and its state."""

from collections.abc import Mapping

from tailrace.log import Batch, Partition
from tailrace.plan.physical.stages import Stage
from tailrace.runtime.processor import Environment, Processor
from tailrace.runtime.state import MemoryDisk, State
from tailrace.runtime.tasks.changelog import Changelog


class Task:
    """It is made once its disk is up to date, and thrown away if a transaction fails."""

    def __init__(
        self,
        stage: Stage,
        number: int,
        source: Partition | None,
        inbox: Partition | None,
        changelog: Changelog | None,
        environment: Environment,
    ) -> None:
        self.source = source
        self.inputs = [partition for partition in (source, inbox) if partition]
        self.changelog = changelog
        self.state = State(changelog or MemoryDisk())
        self.processor = Processor(stage, number, self.state, environment)
        self._flushed: tuple[bool, int | None] | None = None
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
        self.processor.feed_inbox(packs)

    def work(self) -> None:
        self._flushed = None
        self.processor.work()

    def observe(self, ends: Mapping[Partition, int]) -> None:
        self._flushed = None
        self.processor.observe(ends)

    def flush(self, positions: Mapping[Partition, int], ends: Mapping[Partition, int]) -> None:
        caught_up = all(p in ends and positions[p] >= ends[p] for p in self.inputs)
        progress = caught_up, positions[self.source] if self.source else None
        if progress != self._flushed:
            self.processor.flush(*progress)
            self._flushed = progress
