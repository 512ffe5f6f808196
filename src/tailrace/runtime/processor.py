"""One partition of one stage, as a pure machine: records and state in, records and state out.

All that it was fed is accounted for, after `flush`, by its output and by the changes to its state.
Whoever drives it commits those with the input offsets, or throws the processor away.
"""

from collections.abc import Iterable, Mapping

from tailrace.log import Batch, Partition
from tailrace.plan.physical.stages import Stage
from tailrace.runtime.exchange.packs import read_label, read_rows
from tailrace.runtime.outbox import Outbox
from tailrace.runtime.state import State
from tailrace.runtime.wiring import Environment, Wiring

__all__ = ["Environment", "Processor"]


class Processor:
    def __init__(self, stage: Stage, partition: int, state: State, env: Environment) -> None:
        self._wiring = Wiring(stage, partition, state, env)

    def feed_source(self, batch: Batch) -> None:
        """Takes records from one partition of the stage's source."""
        assert self._wiring.read is not None
        if len(batch):
            self._wiring.read(batch)

    def feed_inbox(self, packs: Iterable[bytes]) -> None:
        merge, channels = self._wiring.merge, self._wiring.channels
        for data in packs:
            label = read_label(data)
            if merge and label.channel not in channels:
                merge.add(label, data)
            else:
                channels[label.channel](read_rows(data)[0], label.sender)

    @property
    def pending(self) -> bool:
        """Whether `work` has something to do without more input."""
        return any(operator.pending for operator in self._wiring.operators)

    def work(self) -> None:
        """Takes a bounded step. A commit may come between any two."""
        for operator in self._wiring.operators:
            if operator.pending:
                operator.work()

    @property
    def awaited(self) -> list[Partition]:
        """Outside partitions whose ends must be passed to `observe` before held rows can go on."""
        return self._wiring.merge.awaited if self._wiring.merge else []

    def observe(self, ends: Mapping[Partition, int]) -> None:
        """The ends must have been looked up after the last feed."""
        if self._wiring.merge:
            self._wiring.merge.observe(ends)

    def flush(self, caught_up: bool, position: int | None = None) -> None:
        """Prepares a commit. `position` is the next offset to read in the source's partition."""
        merge, marks = self._wiring.merge, self._wiring.marks
        if marks:
            idle = caught_up and not self.pending and (merge is None or merge.idle)
            marks.mark(idle, -1 if position is None else position)
        for operator in self._wiring.operators:
            operator.flush()

    def take(self) -> Outbox:
        return self._wiring.outbox.take()
