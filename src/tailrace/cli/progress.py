"""A line under a command's output that shows that work is going on."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Self

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn


class StatusLine:
    """It is only drawn on a terminal."""

    def __init__(self, text: str = "running") -> None:
        console = Console(stderr=True)
        self._progress = Progress(
            SpinnerColumn(),
            "{task.description} (Ctrl-C stops it)",
            TimeElapsedColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not (sys.stderr.isatty() and console.is_interactive),
        )
        self._task = self._progress.add_task(text)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    @property
    def seconds(self) -> float:
        return self._progress.tasks[0].elapsed or 0.0

    def say(self, text: str) -> None:
        self._progress.update(self._task, description=text)

    def restart(self) -> None:
        self._progress.reset(self._task)

    def write(self, lines: Iterable[str]) -> None:
        """Prints to standard output, above the status."""
        if text := "".join(line + "\n" for line in lines):
            with self.hidden():
                print(text, end="", flush=True)

    @contextmanager
    def hidden(self) -> Iterator[None]:
        self._progress.stop()
        yield
        self._progress.start()
