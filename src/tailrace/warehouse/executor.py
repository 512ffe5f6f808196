"""Runs ClickHouse SQL on this node: `prepare` parses and guards a statement, and `run` runs it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tailrace.warehouse.catalog import unique
from tailrace.warehouse.catalog.show_create import ShowCreate
from tailrace.warehouse.ddl.apply import define, define_temporary
from tailrace.warehouse.ddl.comparing import Difference, differences
from tailrace.warehouse.execute import controls, producing, queries, writing
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.execute.results import ROWS, ROWS_SETTINGS, Result
from tailrace.warehouse.execute.running import Locks, Run, Running
from tailrace.warehouse.execute.streams import PermittedStreams
from tailrace.warehouse.execute.system_tables import SystemTables
from tailrace.warehouse.external import Consumption, ExternalTables, ShardReader, Streams
from tailrace.warehouse.failures import failure
from tailrace.warehouse.guard import remote
from tailrace.warehouse.guard.allowed import denied
from tailrace.warehouse.guard.rights import Reader, may_write
from tailrace.warehouse.guard.sources import RESERVED_DATABASES
from tailrace.warehouse.session import Request, Session, is_on
from tailrace.warehouse.store import SettingValue
from tailrace.warehouse.syntax import extensions, lexer, trees, tuning
from tailrace.warehouse.syntax.lexer import pointing_at_names
from tailrace.warehouse.syntax.statements import Statement, bind_identifiers, effect_of, subjects
from tailrace.warehouse.syntax.trees import Tree
from tailrace.warehouse.warehouse import Warehouse

_DEFINITIONS = "definitions"
_NAME = re.compile(r"\w+", re.ASCII)
_QUERIES = {
    "SelectWithUnionQuery": queries.select,
    "Describe": queries.describe,
    "Inspect": queries.inspect,
    "ShowTablesQuery": queries.show_tables,
    "ShowColumnsQuery": queries.show_columns,
    "ShowIndexesQuery": queries.plain,
    "ExplainQuery": queries.plain,
    "CheckTableQuery": queries.plain,
}
_WRITES = {
    "InsertQuery": writing.insert,
    "DeleteQuery": writing.delete,
    "UpdateQuery": writing.update,
}


class Executor:
    """Thread-safe."""

    def __init__(
        self,
        warehouse: Warehouse,
        consumption: Consumption,
        streams: Streams,
        system_tables: ExternalTables,
        read_shards: ShardReader,
    ) -> None:
        self.warehouse = warehouse
        self._config = config = warehouse.config
        self._consumption = consumption
        self._streams = streams
        self._read_shards = read_shards
        self._running = Running(warehouse.store, config.warehouse.max_concurrent_queries)
        definitions, parser = warehouse.definitions, warehouse.parser
        self._show_create = ShowCreate(definitions, parser, consumption.masked)
        self._system = SystemTables(
            config, definitions, self._show_create, parser, system_tables, self._running
        )
        self._locks = Locks()

    def close(self) -> None:
        """Cancels whatever is running."""
        for run in self._running.all():
            self._running.cancel(run.id)

    def cancel(self, query_id: str, *, only: Request | None = None) -> bool:
        """Ends a running statement, and says whether there was one.

        Clients choose ids, so `only` makes sure that it is not another's with the same id.
        """
        return self._running.cancel(query_id, only)

    def execute(self, sql: str, session: Session, request: Request | None = None) -> Result:
        return self.run(self.prepare(sql, session, request), session, request)

    def prepare(self, sql: str, session: Session, request: Request | None = None) -> Statement:
        """Raises if the statement is malformed, or the guard or a read-only session forbids it."""
        text, data = self.split(sql)
        with pointing_at_names(text):
            return self._prepare(text, data, session, request or Request())

    def run(self, statement: Statement, session: Session, request: Request | None = None) -> Result:
        """The caller reads the result to its end, or closes it."""
        with self.begin(statement, session, request or Request()) as (context, tree):
            return self.dispatch(context, tree)

    @contextmanager
    def begin(
        self, statement: Statement, session: Session, request: Request
    ) -> Iterator[tuple[Context, Tree]]:
        """Gives a statement its connection and settings, and a copy of its tree to rewrite.

        They last until the block ends or, for a SELECT, until its result does.
        """
        tree = trees.copy(statement.tree)
        self.warehouse.incomplete.check(lambda reads: reads.of_statement(statement))
        # Others can list what runs, and a definition may hold a password.
        is_secret = statement.effect == "define" or remote.has_password(tree)
        shown = tree["type"] if is_secret else statement.text
        with pointing_at_names(statement.text):
            settings = self._settings(statement, tree, session, request)
            with self._running.running(shown, session, request) as run:
                context = self._context(statement, run, settings)
                yield context, writing.alter_as_delete(context, tree)

    def dispatch(self, context: Context, tree: Tree) -> Result:
        """Runs what `begin` gave."""
        kind = tree["type"]
        if query := _QUERIES.get(kind):
            return query(context, tree)
        if writing.goes_to_topic(context):
            return producing.insert(context, tree)
        if write := _WRITES.get(kind):
            table = writing.target_of(context)
            inlets = writing.inlets_reached(context, table) if table else ()
            with self._locks.holding(inlets, context.run), self.warehouse.store.checking_writes():
                return write(context, tree, writing.target_of(context))
        if context.statement.effect == "define":
            return self._define(context, tree)
        if context.statement.effect == "session":
            return controls.change_session(context, tree)
        if tree.get("query_type") in ("START_VIEW", "STOP_VIEW"):
            self.warehouse.refreshes.leave_to_user(context.name)
        return controls.control(context, tree, self._running)

    def split(self, sql: str) -> tuple[str, str]:
        """A statement's own text, and the data that follows it in an INSERT."""
        start = lexer.data_start(sql[: self._config.warehouse.max_query_size + 64])
        return (sql, "") if start is None else (sql[:start], sql[start:])

    def _prepare(self, text: str, data: str, session: Session, request: Request) -> Statement:
        database = controls.usable(self.warehouse.catalog, request.database or session.database)
        limit = self._config.warehouse.max_query_size
        if len(text) > limit:
            message = f"a statement may have at most {limit} characters"
            raise failure("QUERY_IS_TOO_LARGE", message, hint="see clickhouse.max_query_size")
        tree = extensions.read(text.rstrip(), self.warehouse.parser)
        bind_identifiers(tree, {**session.parameters, **request.parameters})
        request.warnings.extend(tuning.notices([*tuning.remove(tree), *request.settings]))
        effect = effect_of(tree)
        barred = session.read_only and not may_write(tree, database, session.rights)
        if effect not in ("read", "session") and (barred or _asks_read_only(session, request)):
            hint = "over HTTP, a GET request only reads, so use POST"
            hint = "it needs the admin role" if barred else hint
            raise failure("READONLY", "Cannot execute query in readonly mode", hint=hint)
        on_cluster = self._take_cluster(tree)
        self.check_reads(tree, database, session)
        if on_cluster and remote.has_password(tree):
            raise remote.kept_password()
        return Statement(
            text=text,
            tree=tree,
            database=database,
            effect=effect,
            tables=subjects(tree, database),
            on_cluster=on_cluster,
            data=data,
        )

    def check_reads(self, tree: Tree, database: str, session: Session) -> None:
        """Passes a tree through the guard, with the rights of the session's user."""
        reader = Reader(session.rights, session.temporary if session.rights.limited else ())
        catalog = self.warehouse.catalog
        self.warehouse.guard.check(tree, database, catalog, self._system.names, reader)

    def _take_cluster(self, tree: Tree) -> bool:
        cluster = tree.pop("cluster") if isinstance(tree.get("cluster"), str) else ""
        name = self._config.cluster.name
        if cluster and self.warehouse.definitions.expand(cluster) != name:
            hint = f"this cluster is called {name}, by the setting cluster.name"
            message = f"Requested cluster {cluster!r} not found"
            raise failure("CLUSTER_DOESNT_EXIST", message, hint=hint)
        return bool(cluster)

    def _settings(
        self, statement: Statement, tree: Tree, session: Session, request: Request
    ) -> dict[str, SettingValue]:
        """Takes FORMAT, and the SETTINGS that follow it, out of the tree."""
        for name in (request.default_format, *session.parameters, *request.parameters):
            if not _NAME.fullmatch(name):
                raise denied(f"the name {name!r} for a format or a parameter")
        asked = {**session.settings, **request.settings}
        chosen = {name: value for name, value in asked.items() if not tuning.is_ignored(name)}
        guard, catalog = self.warehouse.guard, self.warehouse.catalog
        reader = Reader(session.rights)
        settings = {
            n: guard.setting(n, v, statement.database, catalog, reader) for n, v in chosen.items()
        }
        if tree.pop("format_ast", None) or tree["type"] != "InsertQuery":
            settings |= trees.settings_of(tree.pop("settings_ast", None))
        if request.default_format == ROWS and not statement.format:
            settings |= ROWS_SETTINGS
        # `prepare` has enforced it, and chDB would refuse our temporary tables and our SETs.
        settings.pop("readonly", None)
        return settings

    def _context(
        self, statement: Statement, run: Run, settings: Mapping[str, SettingValue]
    ) -> Context:
        # Bare names in these databases are spelled out, so that none escapes the guard.
        reserved = statement.database in RESERVED_DATABASES
        database = "default" if reserved else statement.database
        run.begin(database, self.warehouse.guard.settings.defaults, settings)
        return Context(
            statement=statement,
            run=run,
            temporary=run.session.temporary,
            config=self._config,
            parser=self.warehouse.parser,
            guard=self.warehouse.guard,
            consumption=self._consumption,
            streams=PermittedStreams(self._streams, run.session),
            read_shards=self._read_shards,
            definitions=self.warehouse.definitions,
            incomplete=self.warehouse.incomplete,
            show_create=self._show_create,
            system=self._system,
        )

    def compare(self, sql: str, session: Session) -> list[Difference]:
        """How a CREATE differs from the object of its name, which must exist."""
        with (
            self.begin(self.prepare(sql, session), session, Request()) as (context, tree),
            self._locks.holding([_DEFINITIONS], context.run),
        ):
            return differences(context, tree)

    @contextmanager
    def keeping_definitions(self) -> Iterator[None]:
        """No definition changes, and no waiting view is started, until the block ends."""
        with self._locks.holding([_DEFINITIONS], None), self.warehouse.refreshes.lock:
            yield

    def _define(self, context: Context, tree: Tree) -> Result:
        if context.is_about_temporary:
            return define_temporary(context, tree)
        # A write must not find an inlet while its view is being made again.
        inlets = map(unique.inlet_of, context.statement.tables)
        with (
            self._locks.holding(inlets, context.run),
            self._locks.holding([_DEFINITIONS], context.run),
            self.warehouse.store.checking_writes(),
        ):
            result = define(context, tree)
            self.warehouse.refreshes.update()
            return result


def _asks_read_only(session: Session, request: Request) -> bool:
    asked = (settings.get("readonly", 0) for settings in (session.settings, request.settings))
    return request.read_only or any(map(is_on, asked))
