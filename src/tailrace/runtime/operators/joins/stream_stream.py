"""Joins two streams within a span of time.

With a GRACE PERIOD, a row of an outer side that has no match waits until none can come. Without
one it is emitted at once, and again for each later match, as in ksqlDB.
"""

from heapq import heappop, heappush
from typing import Any

from tailrace.plan.logical import nodes
from tailrace.plan.physical.stages import LEFT, RIGHT
from tailrace.runtime.operators.aggregates.windows import DAY_MS
from tailrace.runtime.operators.base import STEP, Emit, Operator, Record
from tailrace.runtime.operators.joins.recent_rows import RecentRows
from tailrace.runtime.operators.joins.sides import Sides
from tailrace.runtime.operators.timeline import STAMP_BYTES, Timeline, stamp, time_of
from tailrace.runtime.state import State, Store
from tailrace.runtime.values import NULL_KEY

_PROGRESS = b"progress"
_SERIAL_BYTES = 8


def _slot(key: bytes, time: int, serial: int) -> bytes:
    return stamp(time) + key + serial.to_bytes(_SERIAL_BYTES)


class _Unmatched:
    """The rows of one side that wait for a match, in order of time.

    Those that will fall due within a batch are moved to memory by one scan before it.
    """

    def __init__(self, store: Store, patience: int) -> None:
        self._store = store
        self._timeline = Timeline(store)
        self._patience = patience
        self._near_before = 0
        self._near: dict[bytes, bytes] = {}
        self._heap: list[bytes] = []

    def look_ahead(self, now: int) -> None:
        self._near_before = now - self._patience
        while entries := self._timeline.take_before(self._near_before, STEP):
            self._near.update(entries)
        self._heap = sorted(self._near)

    def add(self, slot: bytes, time: int, row: bytes) -> None:
        if time < self._near_before:
            self._near[slot] = row
            heappush(self._heap, slot)
        else:
            self._store.put(slot, row)
            self._timeline.expect(time)

    def discard(self, slot: bytes) -> None:
        if self._near.pop(slot, None) is None:
            self._store.delete(slot)

    def take_due(self, now: int) -> list[tuple[bytes, bytes]]:
        heap, due = self._heap, []
        while heap and time_of(heap[0]) < now - self._patience:
            slot = heappop(heap)
            if row := self._near.pop(slot, None):
                due.append((slot, row))
        return due


class StreamJoin(Operator):
    def __init__(self, sides: Sides, within: nodes.Within, state: State, emit: Emit) -> None:
        span = within.before_ms + within.after_ms
        grace = max(DAY_MS - span, 0) if within.grace_ms is None else within.grace_ms
        self._waits = within.grace_ms is not None and any(sides.outer)
        self._ahead = within.after_ms, within.before_ms
        """How far past its own time a side's row may find a match."""
        self._sides = sides
        self._emit = emit
        retention = max(span + grace, 1)
        self._rows = [RecentRows(state.new_store(), span, retention) for _ in (LEFT, RIGHT)]
        self._unmatched = [_Unmatched(state.new_store(raw=True), ms + grace) for ms in self._ahead]
        self._progress = state.new_store()
        saved = self._progress.get(_PROGRESS) or [0, 0, 0, 0]
        self._now, self._serial, self._rows[LEFT].latest, self._rows[RIGHT].latest = saved
        self._out: list[Record] = []

    def __call__(self, records: list[Record], channels: list[int]) -> None:
        self._prepare(records, channels)
        for (key, row, time, cause), side in zip(records, channels, strict=True):
            if time > self._now:
                self._now = time
                if self._waits:
                    self._release_unmatched(cause)
            if key == NULL_KEY:
                self._out.append(self._alone(side, key, row, time, cause))
            else:
                self._join(side, key, row, time, cause)
            if len(self._out) >= STEP:
                self._send()
        self._progress.put(_PROGRESS, [self._now, self._serial, *(r.latest for r in self._rows)])
        self._send()

    def _prepare(self, records: list[Record], channels: list[int]) -> None:
        now = max(self._now, *(record[2] for record in records))
        for side, other in (LEFT, RIGHT), (RIGHT, LEFT):
            self._unmatched[side].look_ahead(now)
            behind, ahead = self._ahead[side], self._ahead[other]
            self._rows[side].load(
                (key, time, time) if channel == side else (key, time - behind, time + ahead)
                for (key, _, time, _), channel in zip(records, channels, strict=True)
            )

    def _join(self, side: int, key: bytes, row: bytes, time: int, cause: Any) -> None:
        other, last = LEFT + RIGHT - side, time + self._ahead[side]
        matches = self._rows[other].match(key, time - self._ahead[other], last)
        for other_time, serial, match, was_waiting in matches:
            pair = (row, match) if side == LEFT else (match, row)
            self._out.append((key, pair, max(time, other_time), cause))
            if was_waiting:
                self._unmatched[other].discard(_slot(key, other_time, serial))
        alone = self._sides.outer[side] and not matches
        waits = alone and self._waits and last >= self._now
        self._serial += 1
        self._rows[side].add(key, [time, self._serial, row, waits])
        if waits:
            self._unmatched[side].add(_slot(key, time, self._serial), time, row)
        elif alone:
            self._out.append(self._alone(side, key, row, time, cause))

    def _release_unmatched(self, cause: Any) -> None:
        due = [
            self._alone(side, slot[STAMP_BYTES:-_SERIAL_BYTES], row, time_of(slot), cause)
            for side in (RIGHT, LEFT)
            for slot, row in self._unmatched[side].take_due(self._now)
        ]
        self._out += sorted(due, key=lambda record: record[2])

    def _alone(self, side: int, key: bytes, row: bytes, time: int, cause: Any) -> Record:
        nulls = self._sides.nulls
        return key, (row, nulls[RIGHT]) if side == LEFT else (nulls[LEFT], row), time, cause

    def _send(self) -> None:
        out, self._out = self._out, []
        self._emit(out)

    @property
    def pending(self) -> bool:
        return any(rows.has_expired for rows in self._rows)

    def work(self) -> None:
        for rows in self._rows:
            rows.expire()
