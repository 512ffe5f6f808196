"""A thread that keeps reading a topic of the cluster's, and lets others wait for what it reads."""

import logging
import threading
import time
from collections.abc import Callable

from tailrace.errors import TailraceError

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
# A poll does not return for a transaction's marker, so it is kept short while one may be awaited.
_BUSY_POLL_SECONDS, _IDLE_POLL_SECONDS = 0.01, 0.25
_BUSY_FOR_SECONDS = 0.2


class Tail:
    """Runs `follow` again after each error, until it is closed."""

    def __init__(self, name: str, follow: Callable[[], None]) -> None:
        self.error = ""
        self.closed = threading.Event()
        self._name = name
        self._follow = follow
        self._changed = threading.Condition()
        self._busy_until = 0.0
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    @property
    def poll_seconds(self) -> float:
        return _BUSY_POLL_SECONDS if time.monotonic() < self._busy_until else _IDLE_POLL_SECONDS

    def start(self) -> None:
        self._thread.start()

    def notify(self) -> None:
        with self._changed:
            self._busy_until = time.monotonic() + _BUSY_FOR_SECONDS
            self._changed.notify_all()

    def wait(self, condition: Callable[[], object], seconds: float) -> bool:
        """Says whether the condition came to hold."""
        with self._changed:
            self._changed.wait_for(lambda: condition() or self.closed.is_set(), seconds)
            return bool(condition())

    def stop(self) -> None:
        self.closed.set()
        self.notify()

    def join(self, seconds: float = 5.0) -> None:
        self._thread.join(seconds)

    def _run(self) -> None:
        while not self.closed.is_set():
            try:
                self._follow()
            except Exception as error:
                expected = isinstance(error, TailraceError | OSError)
                if str(error) != self.error and not self.closed.is_set():
                    logger.warning("%s: %s", self._name, error, exc_info=not expected)
                self.error = str(error) or repr(error)
                self.closed.wait(_RETRY_SECONDS)
