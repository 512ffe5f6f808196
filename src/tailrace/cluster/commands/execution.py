"""Runs one ClickHouse command on this node, once, wherever a crash interrupts it."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from msgspec import Struct

from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.progress import CommandProgress
from tailrace.cluster.replication import mutations
from tailrace.cluster.stored import digest
from tailrace.errors import Rejected, TailraceError, Unavailable
from tailrace.warehouse.catalog.snapshot import Table
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.executor import Executor
from tailrace.warehouse.names import decode, encode, literal
from tailrace.warehouse.session import Request, Session
from tailrace.warehouse.staging.graph import is_stored
from tailrace.warehouse.store import SettingValue
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.statements import Statement, rename_subject

NO_TABLE = "-"
"""As `only`, it makes a command that nobody runs."""

_MUTATION = "toUInt64OrZero(extract(mutation_id, '[0-9]+'))"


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
    settled: bool = False
    """It comes from a snapshot, which has no command that its origin refused."""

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


class Execution:
    """One thread uses it at a time."""

    def __init__(self, executor: Executor, progress: CommandProgress) -> None:
        self._executor = executor
        self._warehouse = executor.warehouse
        self._progress = progress

    def prepare(self, command: ColumnarCommand, subject: Table | None) -> Statement:
        """Replicas may call one table by different names, so `subject` replaces the written one."""
        statement = self._executor.prepare(decode(command.text), command.session())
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
        resumed = self._progress.begun() == number
        if not resumed:
            self._progress.begin(number, now)
        elif tree["type"] == "DropQuery":
            # It may have dropped some of its tables and not the others.
            tree["if_exists"] = True
        try:
            if now == self._progress.last.before or tree["type"] == "DropQuery":
                self._execute(command, statement, shared)
        finally:
            with self._warehouse.store.connect() as connection:
                for table in shared:
                    mutations.finish(table.name, connection)

    def repeat(self, command: ColumnarCommand, statement: Statement, table: Table) -> None:
        """For a copy of a table from before the command. Any thread may call it."""
        self._execute(command, statement, [table])
        with self._warehouse.store.connect() as connection:
            mutations.finish(table.name, connection)

    def has_changed(self, statement: Statement) -> bool:
        """Whether the command that was begun last has changed its subjects."""
        return self._fingerprint(statement) != self._progress.last.before

    def _execute(
        self, command: ColumnarCommand, statement: Statement, shared: Sequence[Table]
    ) -> None:
        try:
            self._warehouse.incomplete.check(lambda reads: reads.of_statement(statement))
        except Unavailable as error:
            # Trying again would hold back later commands, which the table may be waiting for.
            raise Rejected(error.message, hint=error.hint) from None
        with closing(command.session()) as session:
            for table in shared:
                self._rehearse(statement, table, session)
                trees.put_settings(statement.tree, "settings_ast", mutations.SETTINGS)
            self._executor.run(statement, session, Request(admitted=True)).close()

    def _rehearse(self, statement: Statement, table: Table, session: Session) -> None:
        parameters = {f"param_{name}": value for name, value in session.parameters.items()}
        with self._warehouse.store.connect(parameters) as connection:
            mutations.rehearse(statement.tree, table, connection, self._warehouse.parser)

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
