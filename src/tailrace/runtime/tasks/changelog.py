"""Keeps a task's disk equal to its partition of the changelog topic, and never ahead of it."""

import time
from collections.abc import Sequence

from tailrace.log import Batch, Consumer, Log, Partition, Topic
from tailrace.runtime.tasks.disk import RocksDisk
from tailrace.runtime.tasks.layout import TOMBSTONE_SECONDS

_RESTORE_RECORDS = 16_384


class Changelog:
    def __init__(self, topic: Topic, number: int, disk: RocksDisk) -> None:
        self.partition = Partition(topic.name, number)
        self.disk = disk
        self.offset = 0
        """How far the disk has got."""
        self._identity = topic.identity

    def find_place(self, end: int) -> None:
        """Takes up the disk's checkpoint, or empties a disk that cannot be trusted."""
        if (found := self.disk.checkpoint()) is None:
            return
        # Deletes that the disk has missed may have been compacted away. One offset is a marker.
        stale = end - found.offset > 1 and time.time() - found.written > TOMBSTONE_SECONDS / 2
        if found.changelog != self._identity or found.offset > end or stale:
            self.disk.wipe()
        else:
            self.offset = found.offset

    def apply(
        self, keys: Sequence[bytes | None], values: Sequence[bytes | None], offset: int
    ) -> None:
        """Takes changes that are committed, and end before `offset`."""
        self.offset = max(self.offset, offset)
        self.disk.write(keys, values, self._identity, self.offset)


class Restore:
    """Brings disks up to date, a step at a time, with a consumer of its own."""

    def __init__(self, log: Log, changelogs: Sequence[Changelog]) -> None:
        # The stable end could hide commits behind a dead writer's open transaction.
        self._ends = log.ends([each.partition for each in changelogs], uncommitted=True)
        for each in changelogs:
            each.find_place(self._ends[each.partition])
        self._behind = {c.partition: c for c in changelogs if c.offset < self._ends[c.partition]}
        self._consumer: Consumer | None = None
        if self._behind:
            oldest = log.starts(self._behind)
            self._consumer = log.consumer(options={"fetch.wait.max.ms": "50"})
            self._consumer.assign({p: max(c.offset, oldest[p]) for p, c in self._behind.items()})

    @property
    def done(self) -> bool:
        return not self._behind

    def step(self) -> None:
        assert self._consumer is not None
        batch = self._consumer.poll(_RESTORE_RECORDS, 0.1)
        for partition, records in batch.by_partition().items():
            self._apply(partition, records)
        for partition, position in self._consumer.positions().items():
            if partition in self._behind and position >= self._ends[partition]:
                self._behind.pop(partition).apply([], [], position)

    def _apply(self, partition: Partition, records: Batch) -> None:
        if changelog := self._behind.get(partition):
            changelog.apply(records.keys(), records.values(), records.record(-1).offset + 1)

    def close(self) -> None:
        if self._consumer:
            self._consumer.close()
