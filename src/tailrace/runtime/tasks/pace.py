"""When a query commits, how long it waits for records, and how many it takes at a time."""

import time

_MAX_INTERVAL = 60.0
_DORMANT_SECONDS = 10.0
# A batch is walked a dozen times, so it should fit the CPU's cache.
_MAX_RECORDS = 2048
_BATCH_SECONDS = 0.05
# With time to spare, a query of several stages commits this many times as often, so that its
# internal hops together take about one interval.
_HOPS = 4
# A step that takes this long had records waiting for it.
_BACKLOG_SECONDS = 0.02
# A commit writes out what was merged, and that must fit well within the transaction's timeout.
_COMMIT_SECONDS = 2.0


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
    def __init__(self, interval: float, backlog_interval: float, *, has_hops: bool) -> None:
        self._interval = min(interval, _MAX_INTERVAL)
        self.longest_interval = min(max(interval, backlog_interval), _MAX_INTERVAL)
        self.records = 64
        """It follows the cost of a record, so that a slow query keeps within its transaction."""
        self.has_work = False
        """Whether anything has happened since the last commit."""
        self._spare_interval = self._interval / _HOPS if has_hops else self._interval
        self._backlog_interval = self._interval
        self._busy = self._full_poll = False
        self._made = time.monotonic()
        self._last_commit = self._work_began = self._step_began = self._commit_began = 0.0

    @property
    def is_dormant(self) -> bool:
        return time.monotonic() - max(self._last_commit, self._made) > _DORMANT_SECONDS

    @property
    def idle_wait(self) -> float:
        """Records end a wait at once, but an order to stop does not. Each waking costs CPU."""
        return 2.0 if self.is_dormant else 0.5

    def polled(self, records: int) -> None:
        self._busy, self._full_poll = False, records >= self.records
        self._step_began = time.monotonic()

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
        if self._full_poll or time.monotonic() - self._step_began > _BACKLOG_SECONDS:
            return self._since_commit() >= self._backlog_interval
        return self._since_commit() >= (self._interval if self._busy else self._spare_interval)

    def commit_is_overdue(self) -> bool:
        """Whether to break off in the middle of what was polled."""
        return time.monotonic() - self._work_began > self._backlog_interval + _BATCH_SECONDS

    def committing(self) -> None:
        self.has_work = False
        self._commit_began = time.monotonic()

    def committed(self, began: float) -> None:
        """Takes what this commit cost as a guide to how much the next may hold."""
        gathered = min(self._commit_began - self._work_began, self._backlog_interval)
        affordable = gathered * _COMMIT_SECONDS / max(time.monotonic() - self._commit_began, 1e-3)
        self._backlog_interval = min(max(affordable, self._interval), self.longest_interval)
        self._last_commit = began
