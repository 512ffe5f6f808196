"""The commands that passed a replica by while it was copying its table.

The copy is from before them, so the replica runs each on it, at that command's barrier.
"""

from collections.abc import Callable

_MAX_COMMANDS = 10_000


class Missed:
    """Commands are added in their order. A restart forgets them, and starts the copy again."""

    def __init__(self, command: int) -> None:
        self.since = command
        """The last command that cannot be run again. A copy must be from after it."""
        self.last = command
        self._runs: dict[int, Callable[[], None]] = {}

    def add(self, command: int, run: Callable[[], None] | None) -> None:
        self.last = max(command, self.last)
        if run and len(self._runs) < _MAX_COMMANDS:
            self._runs[command] = run
        else:
            self.since, self._runs = max(command, self.since), {}

    def skip(self, command: int) -> None:
        """For one that failed at its origin, and ran nowhere else."""
        if len(self._runs) < _MAX_COMMANDS:
            self._runs[command] = lambda: None

    def run_of(self, command: int) -> Callable[[], None] | None:
        return self._runs.get(command)
