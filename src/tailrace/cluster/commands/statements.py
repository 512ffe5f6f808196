"""ClickHouse statements in the command log: ON CLUSTER, and changes to replicated tables.

The node that took a statement runs it first. If it fails there, the others pass over it, so two
that conflict give one winner and one error. If it works there and fails elsewhere, the client is
told, and `system.distributed_ddl_queue` goes on showing it.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from uuid import uuid4

import msgspec

from tailrace.cluster.commands.execution import ColumnarCommand, Execution, command_of
from tailrace.cluster.commands.log import CommandLog
from tailrace.cluster.commands.reports import Report, Reports, verdict
from tailrace.cluster.replication import mutations
from tailrace.cluster.replication.barriers import held_at
from tailrace.cluster.replication.refusals import is_replicated
from tailrace.cluster.replication.replica import Replica
from tailrace.cluster.replication.replicas import Replicas
from tailrace.cluster.rpc.peering import NodeName, Peers
from tailrace.errors import Rejected, TailraceError, Unavailable
from tailrace.log import Log
from tailrace.warehouse.catalog.snapshot import Catalog, Table
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.syntax.names import decode
from tailrace.warehouse.syntax.statements import Statement
from tailrace.warehouse.warehouse import Warehouse

logger = logging.getLogger(__name__)

QUEUE_COLUMNS = {
    "entry": "UInt64",
    "shard_num": "UInt32",
    "replica": "String",
    "query": "String",
    "status": "String",
    "exception_text": "String",
    "query_finish_time": "DateTime64(3)",
}

_ORIGIN_SECONDS = 10.0
_OTHERS_SECONDS = 60.0
_LOOK_SECONDS = 0.05
_MAX_SHOWN = 1000


def subjects_of(statement: Statement, catalog: Catalog) -> list[Table]:
    """The tables that it names, and those in a database that it names."""
    return [
        table
        for table in catalog.tables.values()
        if table.name in statement.tables or (table.name.database, "") in statement.tables
    ]


class Statements:
    def __init__(
        self,
        warehouse: Warehouse,
        log: Log,
        commands: CommandLog,
        execution: Execution,
        peers: Peers,
        replicas: Replicas | None,
        stopping: threading.Event,
    ) -> None:
        node = warehouse.config.node
        self.node = NodeName(node.shard, node.replica)
        self.reports = Reports(log, node.internal("command-reports"))
        self._stopping = stopping
        self._warehouse = warehouse
        self._commands = commands
        self._execution = execution
        self._peers = peers
        self._replicas = replicas
        self._shown: dict[int, str] = {}
        self._errors: dict[str, TailraceError | None] = {}
        """Of the commands that clients of this node are waiting for."""

    def submit(self, context: Context, only: Table | None = None) -> None:
        """Runs a statement on every node, or on the replicas of one table."""
        key, members = None, None
        if self._replicas and only:
            key, members = self._replicas.memberships.key_of(only.id), list[NodeName]()
            with suppress(Unavailable):
                members += self._replicas.memberships.members(only.id)
        command = command_of(context, self.node, uuid4().hex, key)
        self._errors[command.id] = None
        try:
            index = self._commands.submit(lambda: msgspec.json.encode(command))
        except Unavailable as trouble:
            hint = "it may still take effect: see system.distributed_ddl_queue"
            raise Unavailable(trouble.message, hint=hint) from None
        finally:
            error = self._errors.pop(command.id)
        if error:
            raise error
        assert index is not None
        self._await_others(index + 1, members, context.run.check)

    def apply(self, index: int, command: ColumnarCommand) -> None:
        """Raises only if it must be called again."""
        number = index + 1
        self._shown[number] = decode(command.text[:_MAX_SHOWN])
        if number <= self._execution.done():
            return
        subject = self._subject(command.only) if command.only else None
        if subject or not command.only:
            changed = self._run_once(number, command, subject)
            self._report(number, command, changed)
        self._execution.finish(number)

    def queue(self) -> Iterator[Sequence[object]]:
        """The rows of `system.distributed_ddl_queue`."""
        for report in self.reports.all():
            refused = verdict(self.reports.seen(report.command))
            status = "Finished" if not report.error else "Refused" if refused else "Failed"
            when = datetime.fromtimestamp(report.time_ms / 1000, UTC)
            text = self._shown.get(report.command, "")
            yield report.command, *report.node, text, status, report.error, when

    def _subject(self, key: str) -> Table | None:
        memberships = self._replicas.memberships if self._replicas else None
        tables = self._warehouse.catalog.tables.values()
        return next((t for t in tables if memberships and memberships.key_of(t.id) == key), None)

    def _run_once(
        self, number: int, command: ColumnarCommand, subject: Table | None
    ) -> list[Replica]:
        execution = self._execution
        if execution.outcome_of(number) is None and (refusal := self._refusal(number, command)):
            execution.conclude(number, refusal)
        try:
            statement = execution.prepare(command, subject)
        except TailraceError as error:
            if execution.outcome_of(number) is None:
                self._failed(number, command, error)
            return []
        subjects = subjects_of(statement, self._warehouse.catalog)
        changes = self._replicas and mutations.changes_table(statement.tree)
        shared = [table for table in subjects if changes and is_replicated(table)]
        with ExitStack() as held:
            if execution.outcome_of(number) is None:
                self._hold(shared, number, held)
                self._run(number, command, statement, subjects, shared)
            for replica in (replicas := self._following(shared)):
                assert self._replicas is not None
                self._replicas.pass_command(replica, number)
        return replicas

    def _run(
        self,
        number: int,
        command: ColumnarCommand,
        statement: Statement,
        subjects: Sequence[Table],
        shared: Sequence[Table],
    ) -> None:
        self._blame(subjects, number)
        try:
            self._execution.run(number, command, statement, shared)
        except TailraceError as error:
            if shared and self._execution.has_changed(statement):
                self._set_aside(shared, f"command {number} failed half way")
            self._failed(number, command, error)
        else:
            self._execution.conclude(number, "")
        finally:
            self._blame(subjects, 0)

    def _set_aside(self, tables: Sequence[Table], why: str) -> None:
        for replica in self._following(tables):
            if self._replicas and len(self._replicas.memberships.members(replica.table.id)) > 1:
                replica.lose(why)

    def _blame(self, tables: Sequence[Table], number: int) -> None:
        if self._replicas:
            self._replicas.memberships.blame([table.id for table in tables], number)

    def _failed(self, number: int, command: ColumnarCommand, error: TailraceError) -> None:
        is_awaited = command.id in self._errors
        # What worked where it was submitted will work here too, once the disk has room.
        if self._stopping.is_set() or (isinstance(error, Unavailable) and not is_awaited):
            raise error
        self._execution.conclude(number, error)
        if is_awaited:
            self._errors[command.id] = error
        else:
            logger.error("command %d has failed on this node: %s", number, error.message)

    def _refusal(self, number: int, command: ColumnarCommand) -> str:
        """The error that it met at its origin. If the origin is silent, all run it."""
        deadline = time.monotonic() + _ORIGIN_SECONDS
        while command.id not in self._errors:
            for read in (self.reports.seen, self.reports.of):
                if (error := verdict(read(number))) is not None:
                    return error
            if command.origin == self.node or time.monotonic() > deadline:
                break
            if self._stopping.wait(_LOOK_SECONDS):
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
        error = self._execution.outcome_of(number) or ""
        # What happens to a table that lacks its rows says nothing about the other replicas.
        changed = [replica for replica in changed if not replica.table.applied.lost]
        topics = tuple(replica.partition.topic for replica in changed)
        now, is_origin = time.time_ns() // 1_000_000, command.origin == self.node
        self.reports.post(Report(number, self.node, error, topics, now, is_origin))
        for replica in changed:
            alike = (r for r in self.reports.of(number) if replica.partition.topic in r.topics)
            if (first := next(alike, None)) and bool(first.error) != bool(error):
                replica.lose(f"command {number} went otherwise here than on {first.node}")

    def _await_others(
        self, number: int, among: Collection[NodeName] | None, check: Callable[[], None]
    ) -> None:
        deadline = time.monotonic() + _OTHERS_SECONDS
        while True:
            wanted = {node for node in self._peers.alive() if among is None or node in among}
            reports = self.reports.of(number) if wanted - {self.node} else []
            late = sorted(wanted - {self.node} - {report.node for report in reports})
            if not late or time.monotonic() > deadline or self._stopping.wait(_LOOK_SECONDS):
                break
            check()
        hint = f"system.distributed_ddl_queue shows it as entry {number}"
        if failures := [f"{report.node}: {report.error}" for report in reports if report.error]:
            raise Rejected(
                f"it has run on this node, but failed on {'; '.join(failures)}", hint=hint
            )
        if late:
            message = f"it has run on this node, and {', '.join(map(str, late))} will run it later"
            raise Unavailable(message, hint=hint)
