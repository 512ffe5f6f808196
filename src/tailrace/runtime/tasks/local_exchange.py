"""Hands packs straight to tasks of the same worker, which saves them a trip through Kafka.

A worker's tasks share one transaction, so this is as exact as an inbox, provided that nothing waits
here at a commit. A sender's packs must also stay in order. So once some have gone to an inbox, the
next ones follow them until its task has read it that far.
"""

from collections import deque
from collections.abc import Mapping

from tailrace.log import Log, Partition, partitions_of
from tailrace.plan.physical import stages
from tailrace.runtime.outbox import Outbox, Pack
from tailrace.runtime.tasks.layout import Layout

MOST_BYTES = 2 << 20
"""What may wait for a commit. A backlog is quicker through inboxes, a long run for each task."""

_UNKNOWN = 1 << 63


class LocalExchange:
    """`positions` says at any time how far the worker has read each of its partitions."""

    def __init__(self, log: Log, layout: Layout, positions: Mapping[Partition, int]) -> None:
        self._log = log
        self._positions = positions
        self._inboxes = {
            (index, inbox.number): inbox
            for index, stage in enumerate(layout.plan.stages)
            if stage.upstream and not _waits_for_others(layout, stage, positions)
            for inbox in partitions_of(layout.input_of(stage))
            if inbox in positions
        }
        self._ends = dict.fromkeys(self._inboxes.values(), _UNKNOWN)
        """No pack of this worker's tasks lies past these offsets."""
        self._packs: deque[Pack] = deque()
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._packs)

    def look_up_ends(self) -> None:
        """To be called while no transaction is open."""
        if unknown := [inbox for inbox, end in self._ends.items() if end == _UNKNOWN]:
            self._ends |= self._log.ends(unknown, uncommitted=True)

    def divert(self, outputs: Outbox) -> None:
        """Takes the packs that need no inbox."""
        others = []
        for pack in outputs.packs:
            inbox = self._inboxes.get((pack.stage, pack.partition))
            if inbox and self._positions[inbox] >= self._ends[inbox]:
                self._packs.append(pack)
                self._bytes += len(pack.data)
                continue
            others.append(pack)
            if inbox:
                self._ends[inbox] = _UNKNOWN
        outputs.packs = others + self.give_up() if self._bytes > MOST_BYTES else others

    def take(self) -> tuple[Partition, bytes]:
        """The oldest pack, and the inbox whose task it is for."""
        pack = self._packs.popleft()
        self._bytes -= len(pack.data)
        return self._inboxes[pack.stage, pack.partition], pack.data

    def give_up(self) -> list[Pack]:
        """All that wait, for the caller to write to their inboxes."""
        packs = list(self._packs)
        while self._packs:
            self._ends[self.take()[0]] = _UNKNOWN
        return packs


def _waits_for_others(layout: Layout, stage: stages.Stage, ours: Mapping[Partition, int]) -> bool:
    """A merge would only store this worker's rows until those of the others have come."""
    inputs = (layout.input_of(layout.plan.stages[index]) for index in stage.upstream)
    is_alone = all(partition in ours for topic in inputs for partition in partitions_of(topic))
    return isinstance(stage.operators[0], stages.Merge) and not is_alone
