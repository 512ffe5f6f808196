"""The thread that keeps one query going in one worker, whatever fails."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing

from tailrace.errors import Fenced, Refused, TailraceError
from tailrace.functions.failures import take_failures
from tailrace.runtime.queries import Query
from tailrace.runtime.tasks.refusals import Wariness
from tailrace.runtime.tasks.report import Report
from tailrace.runtime.tasks.resources import Resources
from tailrace.runtime.tasks.session import Session

logger = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 0.1
_HEALTHY_SECONDS = 60
# Losing partitions is part of life in a group. Losing them time after time is not.
_QUIET_FENCINGS = 3


class Runner(threading.Thread):
    def __init__(
        self,
        resources: Resources,
        query: Query,
        slot: int,
        announce: Callable[[], None],
        after: "Runner | None",
    ) -> None:
        super().__init__(name=f"query {query.id}", daemon=True)
        self.query = query
        """It may be replaced by one that differs only in being paused."""
        self.report = Report(announce)
        self.finished = False
        self.stopped_at: float | None = None
        self._resources = resources
        self._slot = slot
        self._announce = announce
        self._after = after
        self._wary = Wariness()
        self._stopping = threading.Event()

    def stop(self) -> None:
        self.stopped_at = self.stopped_at or time.monotonic()
        self._stopping.set()

    def run(self) -> None:
        if self._after:
            self._after.join()
            self._after = None
        attempts = 0
        longest = self._resources.config.streaming.retry_max_ms / 1000
        while not self._stopping.is_set():
            began = time.monotonic()
            take_failures()  # Work that was not committed is done again, and counted then.
            try:
                session = Session(self._resources, self.query, self._slot, self.report, self._wary)
                with closing(session):
                    session.run(self._stopping.is_set, lambda: self.query.paused)
            # A user's function may raise anything, even SystemExit.
            except BaseException as error:
                attempts = 1 if time.monotonic() - began > _HEALTHY_SECONDS else attempts + 1
                self._note(error, attempts)
                self._stopping.wait(min(longest, _FIRST_RETRY_SECONDS * 2 ** min(attempts, 20)))
        self.finished = True
        self._announce()

    def _note(self, error: BaseException, attempts: int) -> None:
        if isinstance(error, Refused) and not self._wary:
            logger.warning("%s starts again, to find the record: %s", self.query.id, error)
            self._wary.renew()
            self.report.enter("STARTING")
            return
        if isinstance(error, Fenced):
            if attempts <= _QUIET_FENCINGS:
                logger.info("%s starts again: %s", self.query.id, error)
                self.report.enter("STARTING")
                return
            error.hint = "nodes with one service id must differ in their shard or replica"
        expected = isinstance(error, TailraceError)
        message = str(error) if expected else f"{type(error).__name__}: {error}"
        if message != self.report.status.error:
            logger.error("%s failed: %s", self.query.id, message, exc_info=not expected)
        self.report.failed(message.encode(errors="backslashreplace").decode())
