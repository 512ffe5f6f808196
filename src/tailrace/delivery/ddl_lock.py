"""Keeps blocks and changes of definition apart."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext


class Halted(Exception):
    """The work was called off. Whatever it had not committed is read again by its successor."""


class Gate:
    """Any number of blocks may be landing, or one change may be under way. A change goes first."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._blocks = 0
        self._closed = False
        self._one_change = threading.Lock()
        self._one_block = threading.Lock()

    @contextmanager
    def landing(self, halted: threading.Event, *, alone: bool = False) -> Iterator[None]:
        """Blocks that land `alone` wait for one another."""
        with self._one_block if alone else nullcontext():
            with self._changed:
                self._changed.wait_for(lambda: not self._closed)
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
    def changing(self) -> Iterator[None]:
        with self._one_change:
            try:
                with self._changed:
                    self._closed = True
                    self._changed.wait_for(lambda: not self._blocks)
                yield
            finally:
                with self._changed:
                    self._closed = False
                    self._changed.notify_all()
