"""Push queries that read for themselves, on a thread of their own."""

import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from threading import Condition

from tailrace.log import Batch
from tailrace.log.follower import BATCH_RECORDS, POLL_SECONDS, Follower, FollowerThread
from tailrace.query.cursor import Push
from tailrace.schema import Column, Row

_MAX_WAITING_BATCHES = 4


class _Unwanted(Exception):
    """Ends the work in the middle of a batch, when the client has gone or has enough."""


class ReadingPush(Push):
    """Its reader waits for a slow client, since nobody else depends on it."""

    def __init__(
        self, query_id: str, columns: Sequence[Column], limit: int | None, reader: Follower
    ) -> None:
        super().__init__(query_id, columns, limit)
        self._reader = reader
        self._wanted = math.inf if limit is None else limit
        self._waiting: deque[list[Row]] = deque()
        self._has_room = Condition()
        self._ended = False
        self._failure: Exception | None = None
        self.follower = FollowerThread(f"push {query_id}", self._run, self._end)
        self.on_close(lambda _: self.follower.stop())
        self.follower.start()

    def stop(self) -> None:
        self.follower.stop()
        super().stop()

    def _fetch(self) -> list[Row] | None:
        with self._has_room:
            if self._waiting:
                self._has_room.notify()
                return self._waiting.popleft()
            if self._failure:
                raise self._failure
            return None if self._ended else []

    def _run(self) -> None:
        with suppress(_Unwanted):
            self._read()

    def _read(self) -> None:
        for batch in self.follower.batches(self._reader):
            self._take(batch)

    def _take(self, batch: Batch) -> None:
        raise NotImplementedError

    def _hand_over(self, rows: list[Row]) -> None:
        for start in range(0, len(rows), BATCH_RECORDS):
            with self._has_room:
                while len(self._waiting) >= _MAX_WAITING_BATCHES:
                    self._check_wanted()
                    self._has_room.wait(POLL_SECONDS)
                self._waiting.append(rows[start : start + BATCH_RECORDS])
            self.wake()
        self._wanted -= len(rows)
        self._check_wanted()

    def _check_wanted(self) -> None:
        if self._wanted <= 0 or self.follower.stopping.is_set():
            raise _Unwanted

    def _end(self, error: Exception | None) -> None:
        with self._has_room:
            self._ended, self._failure = True, error
        self.wake()
        self._reader.close()
