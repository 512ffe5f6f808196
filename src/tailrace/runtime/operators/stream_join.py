"""Joins two streams within a span of time.

With a GRACE PERIOD, a row of an outer side that has no match waits until none can come. Without
one it is emitted at once, and again for each later match, as in ksqlDB.
"""

from collections.abc import Iterator
from struct import Struct
from typing import Any

from tailrace.plan import nodes
from tailrace.runtime.operators.base import STEP, Emit, Operator, Record
from tailrace.runtime.operators.joining import Sides
from tailrace.runtime.operators.timeline import STAMP_BYTES, Timeline, stamp, time_of
from tailrace.runtime.operators.windows import DAY_MS
from tailrace.runtime.stages import LEFT, RIGHT
from tailrace.runtime.state import State
from tailrace.runtime.values import NULL_KEY

_PROGRESS = b"progress"
_SERIAL = Struct(">Q")
_PAGE = 256


class _Window:
    """The recent rows of one side, found by key and time, and expired by time."""

    def __init__(self, state: State, retention: int) -> None:
        self._rows = state.new_store(raw=True)
        self._expiry = Timeline(state.new_store())
        self.unmatched = Timeline(state.new_store())
        self._retention = retention
        self.latest = 0

    @property
    def _horizon(self) -> int:
        return self.latest - self._retention + 1

    def add(self, key: bytes, time: int, serial: bytes, row: Any) -> None:
        self.latest = max(self.latest, time)
        when = stamp(time)
        self._rows.put(key + when + serial, row)
        self._expiry.store.put(when + key + serial, True)
        self._expiry.expect(time)

    def between(self, key: bytes, first: int, last: int) -> Iterator[tuple[bytes, Any]]:
        """The rows in a span, each after its stamp and serial number."""
        first = max(first, self._horizon)
        start, stop = key + stamp(first), key + stamp(last + 1)
        while first <= min(last, self.latest):
            page = self._rows.scan(start, stop, _PAGE)
            yield from ((slot[len(key) :], row) for slot, row in page)
            if len(page) < _PAGE:
                return
            start = page[-1][0] + b"\x00"

    @property
    def has_expired(self) -> bool:
        return self._expiry.has_before(self._horizon)

    def expire(self) -> None:
        for slot, _ in self._expiry.take_before(self._horizon, STEP):
            when, key = slot[:STAMP_BYTES], slot[STAMP_BYTES : -_SERIAL.size]
            self._rows.delete(key + when + slot[-_SERIAL.size :])


class StreamJoin(Operator):
    def __init__(self, sides: Sides, within: nodes.Within, state: State, emit: Emit) -> None:
        span = within.before_ms + within.after_ms
        self._waits = within.grace_ms is not None
        self._grace = max(DAY_MS - span, 0) if within.grace_ms is None else within.grace_ms
        self._ahead = within.after_ms, within.before_ms
        """How far past its own time a side's row may find a match."""
        self._sides = sides
        self._emit = emit
        self._windows = [_Window(state, max(span + self._grace, 1)) for _ in (LEFT, RIGHT)]
        self._progress = state.new_store()
        left, right = self._windows
        saved = self._progress.get(_PROGRESS) or [0, 0, 0, 0]
        self._now, self._serial, left.latest, right.latest = saved
        self._out: list[Record] = []

    def __call__(self, records: list[Record], channels: list[int]) -> None:
        for (key, row, time, cause), side in zip(records, channels, strict=True):
            self._now = max(self._now, time)
            if key == NULL_KEY:
                self._out.append(self._alone(side, key, row, time, cause))
                continue
            if self._waits and time == self._now:
                self._release_unmatched(cause)
            self._join(side, key, row, time, cause)
            if len(self._out) >= STEP:
                self._send()
        left, right = self._windows
        self._progress.put(_PROGRESS, [self._now, self._serial, left.latest, right.latest])
        self._send()

    def _join(self, side: int, key: bytes, row: Any, time: int, cause: Any) -> None:
        other = LEFT + RIGHT - side
        mine, theirs = self._windows[side], self._windows[other]
        self._serial += 1
        serial = _SERIAL.pack(self._serial)
        mine.add(key, time, serial, row)
        matched, last = False, time + self._ahead[side]
        for place, match in theirs.between(key, time - self._ahead[other], last):
            matched = True
            pair = (row, match) if side == LEFT else (match, row)
            self._out.append((key, pair, max(time, time_of(place)), cause))
            if self._waits and self._sides.outer[other]:
                slot = place[:STAMP_BYTES] + key + place[STAMP_BYTES:]
                if theirs.unmatched.store.get(slot) is not None:
                    theirs.unmatched.store.delete(slot)
        if matched or not self._sides.outer[side]:
            return
        if self._waits and last >= self._now:
            mine.unmatched.store.put(stamp(time) + key + serial, row)
            mine.unmatched.expect(time)
        else:
            self._out.append(self._alone(side, key, row, time, cause))

    def _release_unmatched(self, cause: Any) -> None:
        due: list[Record] = []
        for side in (RIGHT, LEFT):
            closed = self._now - self._ahead[side] - self._grace
            while entries := self._windows[side].unmatched.take_before(closed, STEP):
                due += [
                    self._alone(side, slot[STAMP_BYTES : -_SERIAL.size], row, time_of(slot), cause)
                    for slot, row in entries
                ]
        self._out += sorted(due, key=lambda record: record[2])

    def _alone(self, side: int, key: bytes, row: Any, time: int, cause: Any) -> Record:
        nulls = self._sides.nulls
        return key, (row, nulls[RIGHT]) if side == LEFT else (nulls[LEFT], row), time, cause

    def _send(self) -> None:
        out, self._out = self._out, []
        self._emit(out)

    @property
    def pending(self) -> bool:
        return any(window.has_expired for window in self._windows)

    def work(self) -> None:
        for window in self._windows:
            window.expire()
