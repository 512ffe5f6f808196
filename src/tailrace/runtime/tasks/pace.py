"""When a query commits, how long it waits for records, and how many it takes at a time."""

import time

_MAX_INTERVAL = 60.0
_MAX_RECORDS = 16_384
_BATCH_SECONDS = 0.05
# With time to spare, a query of several stages commits this many times as often, so that its
# internal hops together take about one interval.
_HOPS = 4


class Timer:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._next = 0.0

    def left(self) -> float:
        return max(0.0, self._next - time.monotonic())

    def due(self) -> bool:
        """True at most once a period."""
        if self.left():
            return False
        self._next = time.monotonic() + self._seconds
        return True


class Pace:
    idle_wait = 0.5

    def __init__(self, interval: float, *, has_hops: bool) -> None:
        self.interval = min(interval, _MAX_INTERVAL)
        self.records = 64
        """It follows the cost of a record, so that a slow query keeps within its transaction."""
        self.has_work = False
        """Whether anything has happened since the last commit."""
        self._spare_interval = self.interval / _HOPS if has_hops else self.interval
        self._busy = False
        self._last_commit = self._work_began = 0.0

    def polled(self) -> None:
        self._busy = False

    def worked(self) -> None:
        if not self.has_work:
            self._work_began = time.monotonic()
        self.has_work = self._busy = True

    def fed(self, records: int, seconds: float) -> None:
        self.worked()
        if seconds > 2 * _BATCH_SECONDS:
            self.records = max(1, int(records * 2 * _BATCH_SECONDS / seconds))
        elif seconds < _BATCH_SECONDS and records >= self.records:
            self.records = min(_MAX_RECORDS, self.records * 2)

    def _since_commit(self) -> float:
        return time.monotonic() - self._last_commit

    def wait(self) -> float:
        left = max(0.0, self._spare_interval - self._since_commit())
        return min(left, self.idle_wait) if left or self.has_work else self.idle_wait

    def commit_is_due(self) -> bool:
        """The interval runs from the last commit, so a record after a lull goes out at once."""
        return self._since_commit() >= (self.interval if self._busy else self._spare_interval)

    def commit_is_overdue(self) -> bool:
        """Whether to break off in the middle of what was polled."""
        return time.monotonic() - self._work_began > self.interval + _BATCH_SECONDS

    def committing(self) -> None:
        self.has_work = False

    def committed(self, began: float) -> None:
        self._last_commit = began
