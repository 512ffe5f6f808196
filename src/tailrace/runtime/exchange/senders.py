"""Sends rows to the partitions of another stage, many to a record."""

from collections.abc import Sequence
from typing import Any
from zlib import crc32

from tailrace.plan.physical.stages import Route
from tailrace.runtime.exchange.packs import Label, pack
from tailrace.runtime.operators.base import NEVER, SLICE, Operator, Record
from tailrace.runtime.operators.provenance import origin_of
from tailrace.runtime.outbox import Outbox, Pack
from tailrace.runtime.state import Store
from tailrace.sources.times import running_max

PROGRESS = b"progress"


class Sender(Operator):
    """A row's first item is its packed key, whose CRC-32 chooses the partition."""

    def __init__(self, route: Route, partitions: int, sender: int, outbox: Outbox) -> None:
        self._stage = route.stage
        self._label = Label(route.channel, sender)
        self._outbox = outbox
        self._rows: list[list[Any]] = [[] for _ in range(partitions)]

    def __call__(self, rows: list[Any]) -> None:
        buffers, count = self._rows, len(self._rows)
        if count == 1:
            buffers[0] += rows
        else:
            for row in rows:
                buffers[crc32(row[0]) % count].append(row)
        self._send_from(SLICE)

    def send_to(self, partition: int, rows: list[Any]) -> None:
        """For rows that go back to the task that asked for them."""
        self._rows[partition] += rows
        self._send_from(SLICE)

    def broadcast(self, record: Record) -> None:
        for rows in self._rows:
            rows.append(record)

    def flush(self) -> None:
        self._send_from(1)

    def _send_from(self, least: int) -> None:
        for partition, rows in enumerate(self._rows):
            if len(rows) >= least:
                packs = pack(self._label, rows, [])
                self._outbox.packs += [Pack(self._stage, partition, data) for data in packs]
                rows.clear()


class TimedSender(Operator):
    """For a stage that merges by time. It also tells every partition how far it has come.

    Each row goes with a clock: the greatest time that this task had read when it read the row's
    cause. Clocks rise, so they can be merged, and they do not depend on how the input was cut into
    batches. The watermark is the clock too, unless this task's own inputs or rows hold it back.
    """

    def __init__(
        self,
        route: Route,
        partitions: int,
        sender: int,
        outbox: Outbox,
        store: Store,
        *,
        of_table: bool,
    ) -> None:
        self._route = route
        self._sender = sender
        self._outbox = outbox
        self._store = store
        self.of_table = of_table
        self.clock: int
        self._watermark: int
        self.clock, self._watermark = store.get(PROGRESS) or (-1, -1)
        self._buffers: list[tuple[list[Record], list[int]]] = [([], []) for _ in range(partitions)]
        self._ceilings = [NEVER] * partitions
        self._told: list[Label | None] = [None] * partitions
        self._clock_of: dict[Any, int] | None = None
        self._in_step = False
        """Whether the watermark is each row's clock, for the rows that come next."""
        self._idle, self._position = False, -1

    def expect(self, causes: Sequence[Any] | None, clocks: list[int], ceiling: int = NEVER) -> None:
        """Gives the clocks of the records whose results come next, and a limit on the watermark.

        Without `causes`, each result's own time is its clock.
        """
        self._clock_of = dict(zip(map(origin_of, causes), clocks, strict=True)) if causes else None
        self._in_step = self._watermark >= self.clock and ceiling >= clocks[-1]

    def advance(self, clock: int, watermark: int) -> None:
        """Follows the results of all that was expected."""
        self._watermark = max(self._watermark, watermark)
        self.clock = max(self.clock, clock, watermark)
        self._in_step = False

    def __call__(self, records: list[Record]) -> None:
        if not records:
            return
        if (clock_of := self._clock_of) is None:
            times = [record[2] for record in records]
        else:
            times = [clock_of.get(origin_of(record[3]), -1) for record in records]
        in_order = self._in_step and clock_of is None
        clocks = times if in_order else running_max(times, self.clock)
        self.clock = clocks[-1]
        if self._in_step:
            self._watermark = self.clock
        else:
            self._ceilings = [min(ceiling, self._watermark) for ceiling in self._ceilings]
        buffers, count = self._buffers, len(self._buffers)
        for record, clock in zip(records, clocks, strict=True):
            rows, row_clocks = buffers[crc32(record[0]) % count]
            rows.append(record)
            row_clocks.append(clock)
        for partition, (rows, _) in enumerate(buffers):
            if len(rows) >= SLICE:
                self._send(partition, self._label())

    def broadcast(self, record: Record) -> None:
        for rows, clocks in self._buffers:
            rows.append(record)
            clocks.append(self.clock)

    def mark(self, idle: bool, position: int) -> None:
        """Says where the task is, for the next flush."""
        self._idle, self._position = idle, position

    def flush(self) -> None:
        if self._idle and self.of_table:
            # Starting afresh keeps one wild timestamp from putting this task last for ever.
            self.clock = -1
        if (progress := [self.clock, self._watermark]) != (self._store.get(PROGRESS) or [-1, -1]):
            self._store.put(PROGRESS, progress)
        label = self._label()._replace(position=self._position, idle=self._idle)
        for partition, (rows, _) in enumerate(self._buffers):
            if rows or self._told[partition] != label:
                self._send(partition, label)
            self._ceilings[partition] = NEVER

    def _label(self) -> Label:
        return Label(self._route.channel, self._sender, self.clock, self._watermark)

    def _send(self, partition: int, label: Label) -> None:
        rows, clocks = self._buffers[partition]
        packs = pack(label._replace(ceiling=self._ceilings[partition]), rows, clocks)
        self._outbox.packs += [Pack(self._route.stage, partition, data) for data in packs]
        self._told[partition], self._ceilings[partition] = label, NEVER
        rows.clear()
        clocks.clear()
