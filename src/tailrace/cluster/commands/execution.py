"""Runs one ClickHouse command on this node, once, wherever a crash interrupts it."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from msgspec import Struct

from tailrace.cluster.commands.ledger import Ledger
from tailrace.cluster.replication import mutations
from tailrace.cluster.rpc.peering import NodeName
from tailrace.cluster.stored import digest
from tailrace.errors import TailraceError, Unavailable
from tailrace.warehouse.catalog.snapshot import Table
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.session import Request, Session
from tailrace.warehouse.staging.graph import is_stored
from tailrace.warehouse.store import SettingValue
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.names import decode, encode, literal
from tailrace.warehouse.syntax.statements import Statement, rename_subject
from tailrace.warehouse.warehouse import Warehouse

_KEY = "commands"
_MUTATION = "toUInt64OrZero(extract(mutation_id, '[0-9]+'))"
_MAX_ERROR = 2000


class ColumnarCommand(Struct, frozen=True, tag="columnar", kw_only=True):
    """A statement as it was written. Each node expands its macros, and guards it, for itself."""

    id: str
    origin: NodeName
    text: bytes
    database: str
    settings: dict[str, SettingValue]
    parameters: dict[str, bytes]
    only: str | None = None
    """Without ON CLUSTER: the key of the table whose replicas run it."""

    def session(self) -> Session:
        parameters = {name: decode(value) for name, value in self.parameters.items()}
        return Session(self.database, dict(self.settings), parameters)


def command_of(context: Context, origin: NodeName, id: str, only: str | None) -> ColumnarCommand:
    session, request = context.run.session, context.run.request
    parameters = {**session.parameters, **request.parameters}
    return ColumnarCommand(
        id=id,
        origin=origin,
        text=encode(context.statement.text),
        database=context.database,
        settings={**session.settings, **request.settings},
        parameters={name: encode(value) for name, value in parameters.items()},
        only=only,
    )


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


class Execution:
    """One thread uses it at a time."""

    def __init__(self, warehouse: Warehouse, ledger: Ledger, log: str) -> None:
        self._warehouse = warehouse
        self._ledger = ledger
        stored = ledger.all(Progress).get(_KEY)
        self.progress = stored if stored and stored.log == log else Progress(log)

    def begun(self) -> int:
        return self.progress.command

    def done(self) -> int:
        progress = self.progress
        return progress.command if progress.finished else progress.command - 1

    def outcome_of(self, number: int) -> str | None:
        return self.progress.outcome if self.progress.command == number else None

    def prepare(self, command: ColumnarCommand, subject: Table | None) -> Statement:
        """Replicas may call one table by different names, so `subject` replaces the written one."""
        statement = self._warehouse.prepare(decode(command.text), command.session())
        named = (
            self._warehouse.catalog.tables.get(statement.tables[0]) if statement.tables else None
        )
        if statement.tree["type"] == "UpdateQuery" and named and is_stored(named):
            subject = subject or named
        if subject is None:
            return statement
        tree = statement.tree
        if not subject.unique:
            tree = mutations.as_mutation(tree, self._warehouse.parser)
        if isinstance(tree["table"], dict):
            tree["database"], tree["table"] = map(trees.identifier, subject.name)
        else:
            rename_subject(tree, subject.name)
        return replace(statement, tree=tree, tables=(subject.name,))

    def run(
        self, number: int, command: ColumnarCommand, statement: Statement, shared: Sequence[Table]
    ) -> None:
        """`shared` are the replicated tables that it changes."""
        now, tree = self._fingerprint(statement), statement.tree
        resumed = self.progress.command == number
        if not resumed:
            self._record(Progress(self.progress.log, number, now, finished=False))
        elif tree["type"] == "DropQuery":
            # It may have dropped some of its tables and not the others.
            tree["if_exists"] = True
        try:
            if now == self.progress.before or tree["type"] == "DropQuery":
                self._execute(command, statement, shared)
        finally:
            with self._warehouse.store.connect() as connection:
                for table in shared:
                    mutations.finish(table.name, connection)

    def has_changed(self, statement: Statement) -> bool:
        """Whether the command that was begun last has left a mark."""
        return self._fingerprint(statement) != self.progress.before

    def conclude(self, number: int, error: TailraceError | str) -> None:
        text = error if isinstance(error, str) else error.message or type(error).__name__
        outcome = encode(text[:_MAX_ERROR]).decode(errors="replace")
        self._record(Progress(self.progress.log, number, outcome=outcome, finished=False))

    def finish(self, number: int) -> None:
        self._record(Progress(self.progress.log, number))

    def _execute(
        self, command: ColumnarCommand, statement: Statement, shared: Sequence[Table]
    ) -> None:
        warehouse = self._warehouse
        with closing(command.session()) as session:
            for table in shared:
                self._rehearse(statement, table, session)
                trees.put_settings(statement.tree, "settings_ast", mutations.SETTINGS)
            warehouse.run(statement, session, Request(local=True)).close()

    def _rehearse(self, statement: Statement, table: Table, session: Session) -> None:
        parameters = {f"param_{name}": value for name, value in session.parameters.items()}
        with self._warehouse.store.connect(parameters) as connection:
            mutations.rehearse(statement.tree, table, connection, self._warehouse.parser)

    def _record(self, progress: Progress) -> None:
        self._ledger.put(_KEY, progress)
        self.progress = progress

    def _fingerprint(self, statement: Statement) -> str:
        names = statement.tables
        tables = " OR ".join(
            f"database = {literal(database)}" + (f" AND table = {literal(name)}" if name else "")
            for database, name in names
        )
        databases = ", ".join(literal(name.database) for name in names)
        queries = [
            f"SELECT database, name, uuid, create_table_query FROM system.tables WHERE {tables}",
            f"SELECT table, max({_MUTATION}) FROM system.mutations WHERE {tables} GROUP BY table",
            f"SELECT name, uuid, comment FROM system.databases WHERE name IN ({databases})",
        ]
        if not names:
            queries = ["SELECT create_query FROM system.functions WHERE origin = 'SQLUserDefined'"]
        try:
            with self._warehouse.store.connect() as connection:
                return digest([connection.rows(f"{query} ORDER BY ALL") for query in queries])
        except TailraceError as error:
            raise Unavailable(f"cannot read the definitions: {error.message}") from None
