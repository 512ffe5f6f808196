"""Tumbling and hopping windows. A window's state is deleted when its grace period ends."""

from tailrace.plan.logical import nodes
from tailrace.runtime.operators.aggregates.groups import Groups
from tailrace.runtime.operators.base import STEP, Late, Record, TimedOperator
from tailrace.runtime.operators.timeline import Timeline, stamp


class TimeWindows(TimedOperator):
    """A group's slot is its window's start, then its key."""

    def __init__(
        self, window: nodes.Window, groups: Groups, timeline: Timeline, late: Late
    ) -> None:
        self._size = window.size_ms
        self._advance = window.advance_ms or window.size_ms
        self.reach = window.size_ms + window.grace
        """A window closes this long after its start."""
        self._groups = groups
        self._timeline = timeline
        self._late = late

    def _first_start_after(self, time: int) -> int:
        return max(time - time % self._advance + self._advance, 0)

    def deadline(self, time: int) -> int:
        return self._first_start_after(time - self._size) + self.reach

    def __call__(self, records: list[Record], channels: list[int]) -> None:
        size, times = self._size, [record[2] for record in records]
        first = min(times) // size * size
        if self._advance == size and first >= self._first_open:
            # Each record has one window, and none is late.
            self._timeline.expect(first)
            self._groups.add(self._tumbling_slots(records, first, max(times)), records)
        else:
            self._assign_each(records)

    def _tumbling_slots(self, records: list[Record], first: int, latest: int) -> list[bytes]:
        size = self._size
        if latest < first + size:
            start = stamp(first)
            return [start + record[0] for record in records]
        numbers = [record[2] // size for record in records]
        stamps = {number: stamp(number * size) for number in set(numbers)}
        return [stamps[n] + record[0] for n, record in zip(numbers, records, strict=True)]

    def _assign_each(self, records: list[Record]) -> None:
        first_open = self._first_start_after(self.watermark - self.reach)
        slots: list[bytes] = []
        repeated: list[Record] = []
        stamps: dict[int, bytes] = {}
        for record in records:
            time = record[2]
            first = self._first_start_after(time - self._size)
            starts = range(max(first, first_open), time + 1, self._advance)
            if first < first_open:
                self._late(record, self._reason(first, in_others=bool(starts)))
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

    def _reason(self, start: int, in_others: bool) -> str:
        closed = f"its window from {start} to {start + self._size} had closed"
        others = "; it counts in those of its windows that were still open" if in_others else ""
        return f"{closed} at watermark {self.watermark}{others}"

    @property
    def _first_open(self) -> int:
        return self.watermark - self.reach + 1

    @property
    def pending(self) -> bool:
        return self._timeline.has_before(self._first_open)

    def work(self) -> None:
        self._groups.close(self._timeline.take_before(self._first_open))

    def flush(self) -> None:
        self._groups.flush()
