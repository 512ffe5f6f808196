"""Tumbling and hopping windows. A window's state is deleted when its grace period ends."""

from collections.abc import Callable

from tailrace.plan.logical import nodes
from tailrace.runtime.operators.aggregates.groups import Groups
from tailrace.runtime.operators.base import STEP, Operator, Record
from tailrace.runtime.operators.timeline import Timeline, stamp
from tailrace.runtime.state import Store

DAY_MS = 24 * 60 * 60 * 1000
STREAM_TIME = b"time"


def grace_of(window: nodes.Window) -> int:
    if window.grace_ms is not None:
        return window.grace_ms
    return 0 if window.emit_final else max(DAY_MS - window.size_ms, 0)


class TimeWindows(Operator):
    """A group's slot is its window's start, then its key."""

    def __init__(
        self,
        window: nodes.Window,
        groups: Groups,
        timeline: Timeline,
        progress: Store,
        count_late: Callable[[], None],
    ) -> None:
        self._size = window.size_ms
        self._advance = window.advance_ms or window.size_ms
        self._lifetime = window.size_ms + grace_of(window)
        self._groups = groups
        self._timeline = timeline
        self._progress = progress
        self._count_late = count_late
        self._now: int = progress.get(STREAM_TIME) or 0

    def __call__(self, records: list[Record]) -> None:
        size, times = self._size, [record[2] for record in records]
        first, latest = min(times) // size * size, max(times)
        now = max(self._now, latest)
        if self._advance == size and first + self._lifetime > now:
            # Each record has one window, and none is late.
            self._timeline.expect(first)
            self._groups.add(self._tumbling_slots(records, first, latest), records)
        else:
            self._assign_each(records)
        if now != self._now:
            self._now = now
            self._progress.put(STREAM_TIME, now)

    def _tumbling_slots(self, records: list[Record], first: int, latest: int) -> list[bytes]:
        size = self._size
        if latest < first + size:
            start = stamp(first)
            return [start + record[0] for record in records]
        numbers = [record[2] // size for record in records]
        stamps = {number: stamp(number * size) for number in set(numbers)}
        return [stamps[n] + record[0] for n, record in zip(numbers, records, strict=True)]

    def _assign_each(self, records: list[Record]) -> None:
        advance, now = self._advance, self._now
        slots: list[bytes] = []
        repeated: list[Record] = []
        stamps: dict[int, bytes] = {}
        for record in records:
            time = record[2]
            if time > now:
                now = time
            after = max(time - self._size, now - self._lifetime, -1)
            starts = range(after - after % advance + advance, time + 1, advance)
            if not starts:
                self._count_late()
            for start in starts:
                if start not in stamps:
                    stamps[start] = stamp(start)
                    self._timeline.expect(start)
                slots.append(stamps[start] + record[0])
                repeated.append(record)
            if len(slots) >= STEP:
                self._groups.add(slots, repeated)
                slots, repeated = [], []
        self._groups.add(slots, repeated)

    @property
    def _first_open(self) -> int:
        return self._now - self._lifetime + 1

    @property
    def pending(self) -> bool:
        return self._timeline.has_before(self._first_open)

    def work(self) -> None:
        self._groups.close(self._timeline.take_before(self._first_open, STEP))

    def flush(self) -> None:
        self._groups.flush()
