"""A line under a command's output that shows that long work is going on."""

import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import cycle
from threading import Event, Lock, Thread
from typing import Self

_QUIET_SECONDS = 0.5
_ERASE = "\r\x1b[K"


class StatusLine:
    """It is only drawn on a terminal, and only once the work has proved slow."""

    def __init__(self, text: str = "running") -> None:
        self.text = text
        self.since = time.monotonic()
        self._drawn = False
        self._screen = Lock()
        self._done = Event()

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            Thread(target=self._animate, name="status", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self.hidden():
            self._done.set()

    def restart(self) -> None:
        self.since = time.monotonic()

    def write(self, lines: Iterable[str]) -> None:
        """Prints to standard output, above the status."""
        if text := "".join(line + "\n" for line in lines):
            with self.hidden():
                print(text, end="", flush=True)

    @contextmanager
    def hidden(self) -> Iterator[None]:
        with self._screen:
            if self._drawn:
                self._drawn = False
                print(_ERASE, end="", file=sys.stderr, flush=True)
            yield

    def _animate(self) -> None:
        for spinner in cycle("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"):
            self._done.wait(0.1)
            with self._screen:
                if self._done.is_set():
                    return
                if (elapsed := time.monotonic() - self.since) > _QUIET_SECONDS:
                    line = f"{spinner} {self.text} ({elapsed:.0f} s; Ctrl-C stops it)"
                    width = shutil.get_terminal_size().columns - 3
                    print(_ERASE + line[:width], end="", file=sys.stderr, flush=True)
                    self._drawn = True
