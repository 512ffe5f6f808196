"""Locks that give up with a clear error, where a statement would otherwise wait without end."""

import threading
import time
import weakref
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from tailrace.errors import Unavailable
from tailrace.warehouse.execute.running import Run

_PATIENCE_SECONDS = 120


class Locks:
    """One lock for each name that is in use."""

    def __init__(self) -> None:
        self._locks: weakref.WeakValueDictionary[Hashable, threading.Semaphore] = (
            weakref.WeakValueDictionary()
        )
        self._lock = threading.Lock()

    @contextmanager
    def holding(self, names: Iterable[Hashable], run: Run) -> Iterator[None]:
        with self._lock:
            ordered = sorted(set(names), key=repr)
            locks = [self._locks.setdefault(name, threading.Semaphore()) for name in ordered]
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with ExitStack() as held:
            for lock in locks:
                while not lock.acquire(timeout=0.1):
                    run.check()
                    if time.monotonic() > deadline:
                        message = f"waited {_PATIENCE_SECONDS} s for another statement to finish"
                        raise Unavailable(message, hint="system.processes lists those that run")
                held.callback(lock.release)
            yield
