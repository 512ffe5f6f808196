"""Sends rows to the partitions of another stage, many to a record."""

from typing import Any
from zlib import crc32

from tailrace.plan.physical.stages import Route
from tailrace.runtime.exchange.packs import Label, Pack, pack
from tailrace.runtime.operators.base import SLICE, Operator, Record
from tailrace.runtime.outbox import Outbox
from tailrace.runtime.state import Store

_CLOCK = b"clock"


class Exchange(Operator):
    """A row's first item is its packed key, which chooses the partition."""

    def __init__(self, route: Route, sender: int, outbox: Outbox) -> None:
        self._stage = route.stage.name
        self._label = Label(route.channel, sender)
        self._outbox = outbox
        self._rows: list[list[Any]] = [[] for _ in range(route.stage.partitions)]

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
        # A source that has gained partitions has tasks that the plan does not know.
        self._rows += [[] for _ in range(partition + 1 - len(self._rows))]
        self._rows[partition] += rows
        self._send_from(SLICE)

    def flush(self) -> None:
        self._send_from(1)

    def _send_from(self, least: int) -> None:
        for partition, rows in enumerate(self._rows):
            if len(rows) >= least:
                packs = pack(self._label, rows, [])
                self._outbox.packs += [Pack(self._stage, partition, data) for data in packs]
                rows.clear()


class TimedExchange(Operator):
    """For a stage that merges by time. It also tells every partition how far it has come.

    Each row goes with a clock: the latest timestamp that this task has sent anywhere. Clocks rise,
    so they can be merged, and they do not depend on how the input was cut into batches.
    """

    def __init__(self, route: Route, sender: int, outbox: Outbox, store: Store) -> None:
        self._route = route
        self._sender = sender
        self._outbox = outbox
        self._store = store
        self._clock: int = store.get(_CLOCK) or 0
        count = route.stage.partitions
        self._buffers: list[tuple[list[Record], list[int]]] = [([], []) for _ in range(count)]
        self._told: list[Label | None] = [None] * count
        self._idle, self._position = False, -1

    def __call__(self, records: list[Record]) -> None:
        buffers, count, clock = self._buffers, len(self._buffers), self._clock
        for record in records:
            if record[2] > clock:
                clock = record[2]
            rows, clocks = buffers[crc32(record[0]) % count]
            rows.append(record)
            clocks.append(clock)
        self._clock = clock
        for partition, (rows, _) in enumerate(buffers):
            if len(rows) >= SLICE:
                self._send(partition, Label(self._route.channel, self._sender, clock))

    def mark(self, idle: bool, position: int) -> None:
        """Says where the task is, for the next flush."""
        self._idle, self._position = idle, position

    def flush(self) -> None:
        if self._idle:
            # Starting afresh keeps one wild timestamp from putting this task last for ever.
            self._clock = 0
        if self._clock != (self._store.get(_CLOCK) or 0):
            self._store.put(_CLOCK, self._clock)
        clock = self._clock or -1
        label = Label(self._route.channel, self._sender, clock, self._position, self._idle)
        for partition, (rows, _) in enumerate(self._buffers):
            if rows or self._told[partition] != label:
                self._send(partition, label)

    def _send(self, partition: int, label: Label) -> None:
        rows, clocks = self._buffers[partition]
        stage = self._route.stage.name
        self._outbox.packs += [Pack(stage, partition, data) for data in pack(label, rows, clocks)]
        self._told[partition] = label
        rows.clear()
        clocks.clear()
