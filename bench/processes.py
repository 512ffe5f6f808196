"""A contender's processes, with the processor time and memory that they use."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from bench.figures import Unfinished


class Processes:
    """A context manager with a scratch folder. Whatever it started is killed at the end."""

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="tailrace-bench-")
        self.folder = Path(self._scratch.name)
        self.children: list[subprocess.Popen[str]] = []
        self.peak_bytes = 0
        self._watched: list[psutil.Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for child in self.children:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.communicate()
        self._scratch.cleanup()

    def start(self, command: Sequence[object]) -> subprocess.Popen[str]:
        with (self.folder / "log").open("a") as log:
            child = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                cwd=self.folder,
                start_new_session=True,
            )
        self.children.append(child)
        return child

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def check(self) -> None:
        if any(child.poll() is not None for child in self.children):
            raise Unfinished(f"a contender ended:\n{self.log[-4000:]}")

    def watch(self) -> None:
        """Starts to measure the processes that run now, with their descendants."""
        roots = [psutil.Process(child.pid) for child in self.children]
        self._watched = [each for root in roots for each in (root, *root.children(recursive=True))]
        self.peak_bytes = 0

    def cpu_seconds(self) -> float:
        """Since they started. Each call also samples their memory."""
        self.check()
        self.peak_bytes = max(self.peak_bytes, sum(p.memory_info().rss for p in self._watched))
        return sum(sum(process.cpu_times()[:2]) for process in self._watched)
