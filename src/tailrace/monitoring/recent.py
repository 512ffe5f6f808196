"""Caches a figure that is slow to read, or hangs while a broker is down, so callers do not."""

import logging
import time
from collections.abc import Callable
from threading import Lock, Thread
from typing import Generic, TypeVar

from tailrace.errors import TailraceError

T = TypeVar("T")

logger = logging.getLogger(__name__)

_FRESH_SECONDS = 0.25
_WAIT_SECONDS = 1.0
_STALE_SECONDS = 10.0


class Recent(Generic[T]):
    """At most one reading is under way. While it fails or hangs, the value is `unknown`."""

    def __init__(self, read: Callable[[], T], unknown: T, at_first: T | None = None) -> None:
        """`at_first` stands in while the first reading is only slow."""
        self._read = read
        self._unknown = unknown
        self._value = unknown if at_first is None else at_first
        self._lock = Lock()
        self._reader: Thread | None = None
        self._began = 0.0

    def get(self, timeout: float = _WAIT_SECONDS) -> T:
        with self._lock:
            idle = not (self._reader and self._reader.is_alive())
            if not self._reader or (idle and time.monotonic() > self._began + _FRESH_SECONDS):
                self._began = time.monotonic()
                self._reader = Thread(target=self._refresh, name="figures", daemon=True)
                self._reader.start()
            reader, began = self._reader, self._began
        reader.join(max(0.0, began + timeout - time.monotonic()))
        hangs = reader.is_alive() and time.monotonic() > began + _STALE_SECONDS
        return self._unknown if hangs else self._value

    def _refresh(self) -> None:
        try:
            self._value = self._read()
        except TailraceError as error:
            logger.debug("a figure cannot be read: %s", error)
            self._value = self._unknown
