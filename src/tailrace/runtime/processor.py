"""One partition of one stage, as a machine: records and state in, records and state out.

All that it was fed is accounted for, after `flush`, by its output and by the changes to its state.
Whoever drives it commits those with the input offsets, or throws the processor away.
"""

from collections.abc import Collection, Iterable, Mapping

from tailrace.log import Batch, Partition
from tailrace.plan.physical.stages import PhysicalPlan, Stage
from tailrace.runtime.exchange.ends import End
from tailrace.runtime.exchange.packs import read_label, read_rows
from tailrace.runtime.operators.generations import Notice
from tailrace.runtime.outbox import Outbox
from tailrace.runtime.state import State
from tailrace.runtime.wiring import Environment, Wiring

__all__ = ["Environment", "Processor"]


class Processor:
    """`sources` has every outside partition that the query reads, in any of its tasks."""

    def __init__(
        self,
        plan: PhysicalPlan,
        stage: Stage,
        number: int,
        state: State,
        env: Environment,
        sources: Collection[Partition],
    ) -> None:
        self._wiring = Wiring(plan, stage, number, state, env, sources)
        self._wall_clock = env.wall_clock
        self.merge = self._wiring.merge
        self._read = 0

    def feed_source(self, batch: Batch) -> None:
        """Takes records from one partition of the stage's source."""
        assert self._wiring.scanner is not None
        if len(batch):
            self._read += len(batch)
            self._wiring.scanner(batch, self._wall_clock())

    def announce(self, notice: Notice) -> None:
        """Comes before any record of a source topic that has replaced the one read so far."""
        self._wiring.announce(notice)

    def foresee(self, clock: int) -> None:
        """Moves a stream partition's clock to where its next record is known to take it."""
        if sender := self._wiring.timed_sender:
            sender.advance(clock, clock)

    def feed_inbox(self, packs: Iterable[bytes]) -> None:
        channels, now = self._wiring.channels, self._wall_clock()
        for data in packs:
            label = read_label(data)
            if self.merge and label.channel not in channels:
                self.merge.add(label, data, now)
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
        return self.merge.awaited if self.merge else []

    @property
    def watched(self) -> list[Partition]:
        """Those whose ends should be passed now and then, since the watermark waits for them."""
        return self.merge.watched if self.merge else []

    def observe(self, ends: Mapping[Partition, End]) -> None:
        """The ends must have been looked up after the last feed."""
        if self.merge:
            self.merge.observe(ends, self._wall_clock())

    def flush(self, caught_up: bool, position: int = -1) -> None:
        """Prepares a commit. `position` is the next offset to read in the source's partition."""
        merge = self.merge
        if sender := self._wiring.timed_sender:
            idle = caught_up and not self.pending and (merge is None or merge.idle)
            sender.mark(idle, merge.position if merge else position)
        for table in self._wiring.tables:
            table.tidy(self._wall_clock(), caught_up)
        for operator in self._wiring.operators:
            operator.flush()

    def take_counts(self) -> tuple[int, int]:
        """The messages read from a source and the rows passed on, since the last call."""
        counts = self._read, self._wiring.rows_out
        self._read = self._wiring.rows_out = 0
        return counts

    def take(self) -> Outbox:
        return self._wiring.outbox.take()
