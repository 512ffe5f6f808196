"""Joins two streams within a span of time.

With a GRACE PERIOD, a row of an outer side that has no match waits until none can come. Without
one it is emitted at once, and again for each later match, as in ksqlDB.

A record is late once the watermark is past the end of its span and the grace. So is one that would
match a row which has already been emitted as unmatched.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from tailrace.plan.logical import nodes
from tailrace.plan.physical.stages import LEFT, RIGHT
from tailrace.runtime.operators.base import STEP, Emit, Late, Record, TimedOperator
from tailrace.runtime.operators.joins.recent_rows import RecentRows
from tailrace.runtime.operators.joins.sides import Sides
from tailrace.runtime.operators.timeline import STAMP_BYTES, Timeline, stamp, time_of
from tailrace.runtime.state import Store
from tailrace.runtime.values import decode, has_null

SERIAL = b"serial"
_SERIAL_BYTES = 8

_Candidate = tuple[int, bytes, Any]
"""A time, a packed row, and its values if the join has a further condition."""


def _slot(key: bytes, time: int, serial: int) -> bytes:
    return stamp(time) + key + serial.to_bytes(_SERIAL_BYTES)


class StreamStreamJoin(TimedOperator):
    """Its stores are each side's recent rows, each side's unmatched rows, and a serial number."""

    def __init__(
        self,
        sides: Sides,
        within: nodes.Within,
        test: Callable[[Sequence[Any], Sequence[Any]], bool] | None,
        stores: Sequence[Store],
        emit: Emit,
        late: Late,
    ) -> None:
        self._test = test
        self._span, self._grace = within.before_ms + within.after_ms, within.grace
        self._ahead = within.after_ms, within.before_ms
        """How far past its own time a side's row may find a match."""
        self.holds_rows = within.grace_ms is not None and any(sides.outer)
        self.reach = max(self._ahead) + self._grace + 1 if self.holds_rows else 0
        self._sides = sides
        self._emit = emit
        self._late = late
        self._rows = [RecentRows(store, self._span) for store in stores[:2]]
        self._unmatched = [Timeline(store) for store in stores[2:4]]
        self._progress = stores[4]
        self._serial: int = self._progress.get(SERIAL) or 0
        self._out: list[Record] = []

    def deadline(self, time: int) -> int:
        return time + self._grace + 1

    def _first_open(self, side: int) -> int:
        """The spans of a side's earlier rows have closed."""
        return self.watermark - self._ahead[side] - self._grace

    def __call__(self, records: list[Record], channels: list[int]) -> None:
        for side, other in (LEFT, RIGHT), (RIGHT, LEFT):
            behind, ahead = self._ahead[side], self._ahead[other]
            self._rows[side].load(
                (key, time, time) if channel == side else (key, time - behind, time + ahead)
                for (key, _, time, _), channel in zip(records, channels, strict=True)
            )
        times = [record[2] for record in records]
        first, last = min(times), max(times)
        is_plain = not any(self._sides.outer) and self.deadline(first) > self.watermark
        if is_plain and last - first <= self._span:
            self._join_inner(records, channels, first, last)
        else:
            self._join_each(records, channels)
        self._progress.put(SERIAL, self._serial)
        self._send()

    def _join_inner(
        self, records: list[Record], channels: list[int], first: int, last: int
    ) -> None:
        """For records that are close in time and not late. A key's rows are looked up once."""
        test, ahead, serial = self._test, self._ahead, self._serial
        found: tuple[dict[bytes, list[_Candidate]], ...] = {}, {}
        for (key, row, time, cause), side in zip(records, channels, strict=True):
            other = LEFT + RIGHT - side
            if (candidates := found[other].get(key)) is None:
                if has_null(key):
                    continue
                items = self._rows[other].match(key, first - ahead[other], last + ahead[side], None)
                candidates = [(item[0], item[2], test and decode(item[2])) for item in items]
                found[other][key] = candidates
            own = decode(row) if test and candidates else ()
            for other_time, match, values in candidates:
                if not -ahead[other] <= other_time - time <= ahead[side]:
                    continue
                if test and not (test(own, values) if side == LEFT else test(values, own)):
                    continue
                pair = (row, match) if side == LEFT else (match, row)
                self._out.append((key, pair, time if time > other_time else other_time, cause))
            serial += 1
            self._rows[side].add(key, [time, serial, row, False])
            found[side].pop(key, None)
            if len(self._out) >= STEP:
                self._send()
        self._serial = serial

    def _join_each(self, records: list[Record], channels: list[int]) -> None:
        first_open = self._first_open(LEFT), self._first_open(RIGHT)
        for record, side in zip(records, channels, strict=True):
            if has_null(record[0]):
                self._out += [self._alone(side, record)] * self._sides.outer[side]
            elif record[2] < first_open[side]:
                self._late(record, f"its span of the join had closed at watermark {self.watermark}")
            else:
                self._join(side, record, first_open[LEFT + RIGHT - side])
            if len(self._out) >= STEP:
                self._send()

    def _join(self, side: int, record: Record, others_open: int) -> None:
        key, row, time, cause = record
        other = LEFT + RIGHT - side
        first, last = time - self._ahead[other], time + self._ahead[side]
        meets, closed = self._test and self._meeting(side, row), min(last, others_open - 1)
        if first < others_open and self._rows[other].waited(key, first, closed, meets):
            self._late(record, "a row that it matches was already emitted as having no match")
            return
        matches = self._rows[other].match(key, first, last, meets)
        for other_time, serial, match, was_waiting in matches:
            pair = (row, match) if side == LEFT else (match, row)
            self._out.append((key, pair, max(time, other_time), cause))
            if was_waiting:
                self._unmatched[other].delete(_slot(key, other_time, serial))
        alone = self._sides.outer[side] and not matches
        waits = alone and self.holds_rows
        self._serial += 1
        self._rows[side].add(key, [time, self._serial, row, waits])
        if waits:
            self._unmatched[side].put(_slot(key, time, self._serial), [row, cause])
        elif alone:
            self._out.append(self._alone(side, record))

    def _meeting(self, side: int, row: bytes) -> Callable[[bytes], bool]:
        test, own = self._test, decode(row)
        assert test is not None
        if side == LEFT:
            return lambda other: test(own, decode(other))
        return lambda other: test(decode(other), own)

    def _alone(self, side: int, record: Record) -> Record:
        key, row, time, cause = record
        nulls = self._sides.nulls
        return key, (row, nulls[RIGHT]) if side == LEFT else (nulls[LEFT], row), time, cause

    def _send(self) -> None:
        out, self._out = self._out, []
        self._emit(out)

    @property
    def earliest_held(self) -> int:
        return min(timeline.earliest for timeline in self._unmatched)

    def advance(self, watermark: int) -> None:
        self.watermark = watermark
        self._emit_unmatched()

    def _emit_unmatched(self) -> None:
        due = [
            self._alone(side, (slot[STAMP_BYTES:-_SERIAL_BYTES], row, time_of(slot), cause))
            for side in (RIGHT, LEFT)
            for slot, (row, cause) in self._unmatched[side].take_before(self._first_open(side))
        ]
        if due:
            self._emit(sorted(due, key=itemgetter(2)))

    @property
    def _first_needed(self) -> int:
        return self.watermark - self._span - self._grace

    @property
    def pending(self) -> bool:
        return any(
            self._unmatched[side].has_before(self._first_open(side))
            or self._rows[side].has_before(self._first_needed)
            for side in (LEFT, RIGHT)
        )

    def work(self) -> None:
        self._emit_unmatched()
        for rows in self._rows:
            rows.expire_before(self._first_needed)
