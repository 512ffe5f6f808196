"""Where queries wait for a table's cache to load, with one thread a table and none of their own."""

from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import InvalidStateError
from contextlib import suppress
from threading import Lock, Thread
from time import monotonic, sleep
from typing import NamedTuple

from tailrace.errors import LimitExceeded, Unavailable
from tailrace.query.cursor import Wait
from tailrace.query.table_cache.cache import Behind, Goal
from tailrace.schema import Source

_PROBE_SECONDS = 0.1
_CLOSE_SECONDS = 5


class _Waiter(NamedTuple):
    goal: Goal
    deadline: float
    wait: Wait


class _Line(NamedTuple):
    waiters: deque[_Waiter]
    thread: Thread


class WaitingRoom:
    """`probe` raises `Behind` until the table's cache, on whichever node, has reached a goal."""

    def __init__(self, probe: Callable[[Source, Goal], object], timeout: float) -> None:
        self._probe = probe
        self._timeout = timeout
        self._lines: dict[Source, _Line] = {}
        self._lock = Lock()

    def until(self, table: Source, goal: Goal, since: float) -> Generator[Wait, None, None]:
        """Yields for as long as a query that began at `since` has to wait. Closing it gives up."""
        waiter = _Waiter(goal, since + self._timeout, Wait())
        with self._lock:
            if table not in self._lines:
                waiters = deque[_Waiter]()
                name = f"waiting for {table.name}"
                thread = Thread(target=self._serve, args=(table, waiters), name=name, daemon=True)
                thread.start()
                self._lines[table] = _Line(waiters, thread)
            self._lines[table].waiters.append(waiter)
        try:
            while not waiter.wait.done():
                yield waiter.wait
            waiter.wait.result()
        finally:
            waiter.wait.cancel()

    def keep_only(self, sources: Mapping[str, Source]) -> None:
        """Fails the queries that wait for any other table. A probe would open its cache again."""
        with self._lock:
            gone = [
                (table, waiter)
                for table, line in self._lines.items()
                if sources.get(table.name) != table
                for waiter in line.waiters
            ]
        for table, waiter in gone:
            _settle(waiter.wait, Unavailable(f"{table.name} was changed or dropped"))

    def close(self) -> None:
        self.keep_only({})
        with self._lock:
            lines = list(self._lines.values())
        for line in lines:
            line.thread.join(_CLOSE_SECONDS)

    def _serve(self, table: Source, waiters: deque[_Waiter]) -> None:
        # Those who came later have later goals and deadlines, so only the first is looked at.
        while waiter := self._first(table, waiters):
            try:
                self._probe(table, waiter.goal)
            except Behind:
                if monotonic() < waiter.deadline:
                    sleep(_PROBE_SECONDS)
                else:
                    _settle(waiter.wait, self._timed_out(table))
            except Exception as error:
                _settle(waiter.wait, error)
            else:
                _settle(waiter.wait, None)

    def _first(self, table: Source, waiters: deque[_Waiter]) -> _Waiter | None:
        with self._lock:
            while waiters and waiters[0].wait.done():
                waiters.popleft()
            if waiters:
                return waiters[0]
            del self._lines[table]
            return None

    def _timed_out(self, table: Source) -> LimitExceeded:
        return LimitExceeded(
            f"{table.name} did not load within {self._timeout:g} s",
            hint="it goes on loading, so run the query again",
        )


def _settle(wait: Wait, error: Exception | None) -> None:
    with suppress(InvalidStateError):  # Its query has given up.
        if error:
            wait.set_exception(error)
        else:
            wait.set_result(None)
