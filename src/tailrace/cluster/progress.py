"""How far this node has come through the ClickHouse statements in the command log."""

from msgspec import Struct

from tailrace.cluster.stored import LocalState
from tailrace.errors import ConfigError, TailraceError
from tailrace.warehouse.names import encode

_KEY, _SNAPSHOT = "commands", "snapshot"
_MAX_ERROR = 2000


class Progress(Struct, frozen=True):
    """The last command that this node began. Commands count from 1."""

    log: str
    """The identity of the command topic."""
    command: int = 0
    before: str = ""
    """What its subjects looked like. If they differ after a crash, it has run."""
    outcome: str | None = None
    """Its error, or empty if it worked. None until it has run."""
    finished: bool = True


class FromSnapshot(Struct, frozen=True):
    """The node began at a snapshot of that command topic, and has come to no later command."""

    log: str


class CommandProgress:
    """One thread writes it, and any may read it. `log` is the command topic's identity."""

    def __init__(self, state: LocalState, log: str) -> None:
        self._state = state
        stored = state.all(Progress).get(_KEY)
        self.last = stored if stored and stored.log == log else Progress(log)
        self._from_snapshot = FromSnapshot(log) in state.all(FromSnapshot).values()

    def enter(self, number: int, *, of_snapshot: bool) -> None:
        """Before a command that it has not finished. A snapshot leaves earlier ones out."""
        if of_snapshot and self.done() and not self._from_snapshot:
            raise ConfigError(
                "this data directory is older than the cluster's oldest stored command",
                hint="start with an empty one, or restore a backup under a new service id",
            )
        if of_snapshot != self._from_snapshot:
            fact = FromSnapshot(self.last.log)
            self._state.put(_SNAPSHOT, fact) if of_snapshot else self._state.forget(_SNAPSHOT)
            self._from_snapshot = of_snapshot
        if of_snapshot and self.done() < number - 1:
            # Replicas must not wait at the barriers of those that were left out.
            self.finish(number - 1)

    def begun(self) -> int:
        return self.last.command

    def done(self) -> int:
        last = self.last
        return last.command if last.finished else last.command - 1

    def outcome_of(self, number: int) -> str | None:
        return self.last.outcome if self.last.command == number else None

    def begin(self, number: int, before: str) -> None:
        self._record(Progress(self.last.log, number, before, finished=False))

    def conclude(self, number: int, error: TailraceError | str) -> None:
        text = error if isinstance(error, str) else error.message or type(error).__name__
        outcome = encode(text[:_MAX_ERROR]).decode(errors="replace")
        self._record(Progress(self.last.log, number, outcome=outcome, finished=False))

    def finish(self, number: int) -> None:
        self._record(Progress(self.last.log, number))

    def _record(self, progress: Progress) -> None:
        self._state.put(_KEY, progress)
        self.last = progress
