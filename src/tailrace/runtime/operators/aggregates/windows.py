"""Tumbling and hopping windows. A window's state is deleted when its grace period ends."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from math import gcd

from tailrace.days import DAY_MS, local_day, midnight
from tailrace.plan.logical import nodes
from tailrace.runtime.operators.aggregates.combining import Partials
from tailrace.runtime.operators.aggregates.groups import Groups
from tailrace.runtime.operators.base import STEP, Late, Record, TimedOperator
from tailrace.runtime.operators.timeline import STAMP_BYTES, Timeline, stamp
from tailrace.schema import KeyWindow


class TimeWindows(TimedOperator):
    """A group's slot is its window's start, then its key.

    A pane is a span of time whose records are all in the same hopping windows. With `panes`, a
    batch is summed up by key and pane before it is copied to those.
    """

    def __init__(
        self,
        window: nodes.Window,
        groups: Groups,
        timeline: Timeline,
        late: Late,
        panes: Partials | None = None,
    ) -> None:
        self._panes = panes
        self._size, self._grace = window.size_ms, window.grace
        self._advance = window.advance_ms or window.size_ms
        self._is_tumbling = self._advance == self._size and window.zone is None
        self._end_of = KeyWindow(window.kind, window.size_ms, zone=window.zone).end_of
        self.reach = window.size_ms + window.grace
        self.fan_out = window.size_ms // self._advance
        self._groups = groups
        self._timeline = timeline
        self._late = late

    def _starts(self, time: int) -> Sequence[int]:
        """Of the windows that hold a time."""
        before = max(time - self._size, -1)
        return range(before - before % self._advance + self._advance, time + 1, self._advance)

    def deadline(self, time: int) -> int:
        return self._end_of(self._starts(time)[0]) + self._grace

    def __call__(self, records: list[Record], channels: list[int]) -> None:
        times = [record[2] for record in records]
        first = self._starts(min(times))[0]
        none_is_late = first >= self._first_open
        if none_is_late and self._is_tumbling:
            self._timeline.expect(first)
            self._groups.add(_slots(records, times, self._size), records)
        elif none_is_late and self._panes is not None:
            self._panes.add(_slots(records, times, gcd(self._size, self._advance)), records)
            taken = self._panes.take()
            partials = [(slot[STAMP_BYTES:], row, time, cause) for slot, row, time, cause in taken]
            self._assign_each(partials, self._groups.merge)
        else:
            self._assign_each(records, self._groups.add)

    def _assign_each(
        self, records: list[Record], add: Callable[[list[bytes], list[Record]], None]
    ) -> None:
        first_open = self._first_open
        slots: list[bytes] = []
        repeated: list[Record] = []
        stamps: dict[int, bytes] = {}
        for record in records:
            starts = self._starts(record[2])
            if starts[0] < first_open:
                self._late(record, self._reason(starts[0], in_others=starts[-1] >= first_open))
                starts = starts[bisect_left(starts, first_open) :]
            for start in starts:
                if start not in stamps:
                    stamps[start] = stamp(start)
                    self._timeline.expect(start)
                slots.append(stamps[start] + record[0])
                repeated.append(record)
                if len(slots) >= STEP:
                    add(slots, repeated)
                    slots, repeated = [], []
        add(slots, repeated)

    def _reason(self, start: int, in_others: bool) -> str:
        closed = f"its window from {start} to {self._end_of(start)} had closed"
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


def _slots(records: list[Record], times: list[int], size: int) -> list[bytes]:
    """Each record's key, after the start of the span of `size` that holds it."""
    if (first := min(times) // size * size) + size > max(times):
        start = stamp(first)
        return [start + record[0] for record in records]
    numbers = [time // size for time in times]
    stamps = {number: stamp(number * size) for number in set(numbers)}
    return [stamps[n] + record[0] for n, record in zip(numbers, records, strict=True)]


class LocalDays(TimeWindows):
    """Windows of whole days, by the clocks of a zone."""

    def __init__(
        self, window: nodes.Window, groups: Groups, timeline: Timeline, late: Late
    ) -> None:
        super().__init__(window, groups, timeline, late)
        assert window.zone is not None
        self._zone = window.zone
        self._days, self._step = self._size // DAY_MS, self._advance // DAY_MS
        # A day on which the clocks go back is longer.
        self.reach += DAY_MS // 8

    def _starts(self, time: int) -> Sequence[int]:
        day = local_day(time, self._zone)
        before = day - self._days
        days = range(before - before % self._step + self._step, day + 1, self._step)
        return sorted({max(midnight(each, self._zone), 0) for each in days})

    @property
    def _first_open(self) -> int:
        day = local_day(self.watermark - self._grace, self._zone)
        return midnight(day - self._days + 1, self._zone)
