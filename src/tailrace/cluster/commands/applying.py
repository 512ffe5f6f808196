"""Applies the ClickHouse statements in the command log: ON CLUSTER, and changes to replicas.

The node that took a statement runs it first. If it fails there, the others skip it, so two
that conflict give one winner and one error. If it works there and fails elsewhere, the client is
told, and `system.distributed_ddl_queue` goes on showing it.
"""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from tailrace.cluster.commands.execution import ColumnarCommand, Execution
from tailrace.cluster.commands.reports import Report, Reports, verdict
from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.progress import CommandProgress
from tailrace.cluster.replication import mutations
from tailrace.cluster.replication.replica import Replica
from tailrace.cluster.replication.replicas import Replicas, held_at
from tailrace.cluster.replication.restrictions import is_replicated
from tailrace.errors import TailraceError, Unavailable
from tailrace.warehouse.catalog.snapshot import Catalog, Table
from tailrace.warehouse.executor import Executor
from tailrace.warehouse.syntax.statements import Statement

logger = logging.getLogger(__name__)

_ORIGIN_SECONDS = 10.0
_POLL_SECONDS = 0.05


def subjects_of(statement: Statement, catalog: Catalog) -> list[Table]:
    """The tables that it names, and those in a database that it names."""
    return [
        table
        for table in catalog.tables.values()
        if table.name in statement.tables or (table.name.database, "") in statement.tables
    ]


class Applier:
    def __init__(
        self,
        executor: Executor,
        progress: CommandProgress,
        reports: Reports,
        replicas: Replicas | None,
        stopping: threading.Event,
    ) -> None:
        self._warehouse = executor.warehouse
        node = self._warehouse.config.node
        self._node = NodeName(node.shard, node.replica)
        self._execution = Execution(executor, progress)
        self._progress = progress
        self._reports = reports
        self._replicas = replicas
        self._stopping = stopping
        self._errors: dict[str, TailraceError | None] = {}
        """Of the commands that clients of this node are waiting for."""

    @contextmanager
    def awaiting(self, command: ColumnarCommand) -> Iterator[None]:
        """Raises the error that the command meets if it is applied inside the block."""
        self._errors[command.id] = None
        try:
            yield
        finally:
            error = self._errors.pop(command.id)
        if error:
            raise error

    def apply(self, index: int, command: ColumnarCommand) -> None:
        """Raises only if it must be called again."""
        number = index + 1
        self._reports.remember_text(number, command.text)
        if number <= self._progress.done():
            return
        self._progress.enter(number, of_snapshot=command.settled)
        subject = self._subject(command.only) if command.only else None
        if subject or not command.only:
            changed = self._run_once(number, command, subject)
            self._report(number, command, changed)
        self._progress.finish(number)

    def _subject(self, key: str) -> Table | None:
        memberships = self._replicas.memberships if self._replicas else None
        tables = self._warehouse.catalog.tables.values()
        return next((t for t in tables if memberships and memberships.key_of(t.id) == key), None)

    def _run_once(
        self, number: int, command: ColumnarCommand, subject: Table | None
    ) -> list[Replica]:
        progress = self._progress
        refusal = self._refusal(number, command) if progress.outcome_of(number) is None else ""
        if refusal:
            progress.conclude(number, refusal)
        try:
            statement = self._execution.prepare(command, subject)
        except TailraceError as error:
            if progress.outcome_of(number) is None:
                self._failed(number, command, error)
            return []
        subjects = subjects_of(statement, self._warehouse.catalog)
        changes = self._replicas and mutations.changes_table(statement.tree)
        shared = [table for table in subjects if changes and is_replicated(table)]
        repeat = None
        with ExitStack() as held:
            if progress.outcome_of(number) is None:
                if len(statement.tables) == 1 and mutations.changes_only_rows(statement.tree):
                    repeat = partial(self._repeat, command)
                self._hold(shared, number, held)
                self._run(number, command, statement, subjects, shared)
            for replica in (replicas := self._following(shared)):
                assert self._replicas is not None
                if refusal:
                    self._replicas.skip_command(replica, number)
                else:
                    self._replicas.pass_command(replica, number, repeat)
        return replicas

    def _repeat(self, command: ColumnarCommand, id: str) -> None:
        """The table may have been renamed since."""
        tables = self._warehouse.catalog.tables.values()
        if table := next((each for each in tables if each.id == id), None):
            self._execution.repeat(command, self._execution.prepare(command, table), table)

    def _run(
        self,
        number: int,
        command: ColumnarCommand,
        statement: Statement,
        subjects: Sequence[Table],
        shared: Sequence[Table],
    ) -> None:
        self._note_dropper(subjects, number)
        try:
            self._execution.run(number, command, statement, shared)
        except TailraceError as error:
            if shared and self._execution.has_changed(statement):
                self._require_snapshots(shared, f"command {number} failed half way")
            self._failed(number, command, error)
        else:
            self._progress.conclude(number, "")
        finally:
            self._note_dropper(subjects, 0)

    def _require_snapshots(self, tables: Sequence[Table], why: str) -> None:
        for replica in self._following(tables):
            if self._replicas and len(self._replicas.memberships.members(replica.table.id)) > 1:
                replica.require_snapshot(why)

    def _note_dropper(self, tables: Sequence[Table], number: int) -> None:
        if self._replicas:
            self._replicas.memberships.note_dropper([table.id for table in tables], number)

    def _failed(self, number: int, command: ColumnarCommand, error: TailraceError) -> None:
        is_awaited = command.id in self._errors
        # What worked where it was submitted will work here too, once the disk has room.
        if self._stopping.is_set() or (isinstance(error, Unavailable) and not is_awaited):
            raise error
        self._progress.conclude(number, error)
        if is_awaited:
            self._errors[command.id] = error
        else:
            logger.error("command %d has failed on this node: %s", number, error.message)

    def _refusal(self, number: int, command: ColumnarCommand) -> str:
        """The error that it met at its origin. If the origin is silent, all run it."""
        deadline = time.monotonic() + _ORIGIN_SECONDS
        while command.id not in self._errors and not command.settled:
            for read in (self._reports.seen, self._reports.of):
                if (error := verdict(read(number))) is not None:
                    return error
            if command.origin == self._node or time.monotonic() > deadline:
                break
            if self._stopping.wait(_POLL_SECONDS):
                raise Unavailable("the node is stopping")
        return ""

    def _following(self, tables: Sequence[Table]) -> list[Replica]:
        running = self._replicas.running if self._replicas else {}
        return [running[table.id] for table in tables if table.id in running]

    def _hold(self, tables: Sequence[Table], number: int, held: ExitStack) -> None:
        for table in tables:
            if self._replicas and (replica := self._replicas.unless_obsolete(table.id)):
                memberships = self._replicas.memberships
                held.enter_context(held_at(replica, number, memberships, self._stopping))

    def _report(self, number: int, command: ColumnarCommand, changed: Sequence[Replica]) -> None:
        error = self._progress.outcome_of(number) or ""
        # A table that awaits a snapshot lacks rows, so its outcome says nothing about the others.
        changed = [replica for replica in changed if not replica.table.applied.lost]
        topics = tuple(replica.partition.topic for replica in changed)
        now, is_origin = time.time_ns() // 1_000_000, command.origin == self._node
        self._reports.post(Report(number, self._node, error, topics, now, is_origin))
        for replica in changed:
            alike = (r for r in self._reports.of(number) if replica.partition.topic in r.topics)
            if (first := next(alike, None)) and bool(first.error) != bool(error):
                replica.require_snapshot(
                    f"command {number} went otherwise here than on {first.node}"
                )
