"""The lock that keeps DDL statements from running while a block is being written."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext


class Halted(Exception):
    """The work was called off. Whatever it had not committed is read again by its successor."""


class DdlLock:
    """Blocks share it, and a change of definitions holds it alone. A change goes first."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._blocks = 0
        self._exclusive = False
        self._one_change = threading.Lock()
        self._one_block = threading.Lock()

    @contextmanager
    def shared(self, halted: threading.Event, *, alone: bool = False) -> Iterator[None]:
        """Raises `Halted` if `halted` was set during the wait, as a change may have done.

        Blocks that are written `alone`, since their views read their own targets, take turns.
        """
        with self._one_block if alone else nullcontext():
            with self._changed:
                self._changed.wait_for(lambda: not self._exclusive)
                if halted.is_set():
                    raise Halted
                self._blocks += 1
            try:
                yield
            finally:
                with self._changed:
                    self._blocks -= 1
                    self._changed.notify_all()

    @contextmanager
    def exclusive(self, seconds: float | None = None) -> Iterator[None]:
        """Raises `TimeoutError` if it is still shared after `seconds`."""
        with self._one_change:
            try:
                with self._changed:
                    self._exclusive = True
                    if not self._changed.wait_for(lambda: not self._blocks, seconds):
                        raise TimeoutError
                yield
            finally:
                with self._changed:
                    self._exclusive = False
                    self._changed.notify_all()
