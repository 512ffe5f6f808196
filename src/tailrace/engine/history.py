"""Replaces the old part of the command log with a snapshot, so that it stays short.

It takes only commands that every node has applied, so a node with data never needs a snapshot's
ClickHouse commands. And it takes only those older than the replicas' topics reach, from which a
new replica could otherwise still build its tables without a peer.
"""

import logging
import threading
import time
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from tailrace.cluster.commands.execution import NO_TABLE, ColumnarCommand
from tailrace.cluster.commands.log import CommandLog
from tailrace.cluster.commands.pruning import needed
from tailrace.cluster.commands.reports import Reports, verdict
from tailrace.cluster.commands.snapshots import Command
from tailrace.cluster.membership.members import Members
from tailrace.config import Config
from tailrace.engine.definitions import CatalogCommand, StreamingCommand, StreamingState
from tailrace.errors import TailraceError
from tailrace.warehouse.names import STREAMS, decode
from tailrace.warehouse.syntax.parser import Parser

logger = logging.getLogger(__name__)

AnyCommand = StreamingCommand | CatalogCommand | ColumnarCommand
decode_command = msgspec.json.Decoder(AnyCommand).decode

LEAST_COMMANDS = 100
_PASS_SECONDS = 600.0


class History:
    """`reports` is None with embedded topics, whose log has no ClickHouse commands."""

    def __init__(
        self,
        config: Config,
        commands: CommandLog,
        reports: Reports | None,
        members: Members,
        parser: Parser,
    ) -> None:
        self._retention_ms = config.cluster.retention_ms
        self._commands = commands
        self._reports = reports
        self._members = members
        self._parser = parser
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="history", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join()

    def shorten(self, before_ms: int, least: int = LEAST_COMMANDS) -> None:
        """Unless fewer than `least` commands would leave the log."""
        self._members.catch_up()
        applied = min(member.presence.commands for member in self._members.known())
        covered = self._commands.shorten(applied, before_ms, least, self._summary)
        if covered and self._reports:
            self._reports.purge(covered)

    def _run(self) -> None:
        while not self._closing.wait(min(_PASS_SECONDS, self._retention_ms / 1000)):
            first = next(member.node for member in self._members.known() if member.alive)
            try:
                if self._reports:
                    self._reports.forget(self._commands.purged())
                if first == self._members.node:
                    self.shorten(time.time_ns() // 1_000_000 - self._retention_ms)
            except Exception as error:
                unexpected = not isinstance(error, TailraceError)
                logger.warning("cannot shorten the command log: %s", error, exc_info=unexpected)

    def _summary(self, history: Sequence[Command]) -> list[Command]:
        commands = [(number, decode_command(data)) for number, data in history]
        summary = self._kept(commands, history[-1].number)
        return [Command(number, msgspec.json.encode(command)) for number, command in summary]

    def _kept(
        self, commands: list[tuple[int, AnyCommand]], last: int
    ) -> Iterator[tuple[int, AnyCommand]]:
        columnar = [(n, command) for n, command in commands if isinstance(command, ColumnarCommand)]
        if self._reports and columnar:
            self._reports.all()
        kept = needed((each for each in columnar if not self._was_refused(*each)), self._parser)
        state = StreamingState()
        for number, command in commands:
            if not isinstance(command, ColumnarCommand):
                state.apply(command)
            elif number in kept and command.only != NO_TABLE:
                text = " ".join(map(decode, (command.text, *command.parameters.values())))
                if STREAMS in f"{command.database} {text}":
                    # A view must find its stream as it was then.
                    yield number, state.of_sources(text)
                yield number, replace(command, settled=True)
            elif number == columnar[-1][0]:
                # Replicas copy tables only from a point in the log that they have passed.
                yield number, replace(command, text=b"", only=NO_TABLE, settled=True)
        yield last, state.whole()

    def _was_refused(self, number: int, command: ColumnarCommand) -> bool:
        if command.only == NO_TABLE:
            return True
        reports = self._reports.seen(number + 1) if self._reports and not command.settled else []
        return bool(verdict(reports))
