"""The one door to ClickHouse SQL: `prepare` reads and guards a statement, and `run` runs it."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Self

from tailrace.config import Config
from tailrace.errors import TailraceError
from tailrace.warehouse.catalog import sequence, unique
from tailrace.warehouse.catalog.definitions import Definitions
from tailrace.warehouse.catalog.snapshot import Catalog
from tailrace.warehouse.catalog.written import Written
from tailrace.warehouse.ddl.apply import define, define_temporary
from tailrace.warehouse.execute import controls, queries, writing
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.execute.locks import Locks
from tailrace.warehouse.execute.results import ROWS, ROWS_SETTINGS, PipedResult, Result
from tailrace.warehouse.execute.running import Run, Running
from tailrace.warehouse.execute.system_tables import SystemTables
from tailrace.warehouse.failures import failure
from tailrace.warehouse.guard.allowed import denied
from tailrace.warehouse.guard.check import Guard
from tailrace.warehouse.guard.sources import RESERVED_DATABASES
from tailrace.warehouse.hooks import Hooks
from tailrace.warehouse.session import Request, Session, is_on
from tailrace.warehouse.store import SettingValue, Store
from tailrace.warehouse.syntax import lexer, spelling, trees
from tailrace.warehouse.syntax.names import TableName
from tailrace.warehouse.syntax.parser import Parser
from tailrace.warehouse.syntax.positions import point_at_name
from tailrace.warehouse.syntax.statements import Statement, bind_identifiers, effect_of, subjects
from tailrace.warehouse.syntax.trees import Tree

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


class Warehouse:
    """Thread-safe."""

    def __init__(self, config: Config, store: Store) -> None:
        self.config = config
        self.store = store
        self.hooks = Hooks()
        self.parser = Parser(store)
        macros = {"cluster": config.cluster.name, **config.node.all_macros}
        self.definitions = Definitions(store, self.parser, macros)
        self.guard = Guard(self.definitions.connection, self.parser, config)
        self._running = Running(store, config.warehouse.max_concurrent_queries)
        self._written = Written(self.definitions, self.parser, self.hooks)
        self._system = SystemTables(
            config, self.definitions, self._written, self.parser, self.hooks, self._running
        )
        self._locks = Locks()
        sequence.catch_up(self.definitions.connection, self.catalog)

    @classmethod
    def open(cls, config: Config) -> Self:
        store = Store(config.node.data_dir / "warehouse")
        try:
            return cls(config, store)
        except BaseException:
            store.close()
            raise

    def close(self) -> None:
        for run in self._running.all():
            self._running.cancel(run.id)
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def catalog(self) -> Catalog:
        return self.definitions.catalog

    def exists(self, name: str, database: str = "default") -> bool:
        table = TableName(database, name)
        return table in self.catalog.tables and not table.hidden

    def cancel(self, query_id: str, *, only: Request | None = None) -> bool:
        """Ends a running statement, and says whether there was one.

        Clients choose ids, so `only` makes sure that it is not another's with the same id.
        """
        return self._running.cancel(query_id, only)

    def execute(self, sql: str, session: Session, request: Request | None = None) -> Result:
        """Prepares and runs one statement, and tells the query log."""
        request = request or Request()
        text, _ = self._split(sql)
        with ExitStack() as observing:
            observing.enter_context(self.hooks.observe(text, request.query_id, session.user))
            try:
                result = self.run(self.prepare(sql, session, request), session, request)
            except TailraceError as error:
                point_at_name(error, text)
                raise
            if isinstance(result, PipedResult):
                result.until_the_end.push(observing.pop_all())
        return result

    def prepare(self, sql: str, session: Session, request: Request | None = None) -> Statement:
        """Raises if the statement is malformed, or the guard or a read-only session forbids it."""
        request = request or Request()
        database = controls.usable(self.catalog, request.database or session.database)
        limit = self.config.warehouse.max_query_size
        text, data = self._split(sql)
        if len(text) > limit:
            message = f"a statement may have at most {limit} characters"
            raise failure("QUERY_IS_TOO_LARGE", message, hint="see clickhouse.max_query_size")
        tree = spelling.read(text.rstrip(), self.parser)
        bind_identifiers(tree, {**session.parameters, **request.parameters})
        effect = effect_of(tree)
        if effect not in ("read", "session") and _is_read_only(session, request):
            hint = "over HTTP, a GET request only reads, so use POST"
            raise failure("READONLY", "Cannot execute query in readonly mode", hint=hint)
        on_cluster = self._take_cluster(tree)
        self.guard.check(tree, database, self.catalog, self._system.names)
        return Statement(
            text=text,
            tree=tree,
            database=database,
            effect=effect,
            tables=subjects(tree, database),
            on_cluster=on_cluster,
            data=data,
        )

    def run(self, statement: Statement, session: Session, request: Request | None = None) -> Result:
        """Runs a statement on this node. The caller reads the result to its end, or closes it."""
        request = request or Request()
        tree = trees.copy(statement.tree)
        settings = self._settings(session, request)
        if tree.pop("format_ast", None) or tree["type"] != "InsertQuery":
            settings |= trees.settings_of(tree.pop("settings_ast", None))
        if request.default_format == ROWS and not statement.format:
            settings |= ROWS_SETTINGS
        # `prepare` has enforced it, and chDB would refuse our temporary tables and our SETs.
        settings.pop("readonly", None)
        # Others can list what runs, and a definition may hold a password.
        shown = statement.text if statement.effect != "define" else tree["type"]
        run = self._running.start(shown, session, request)
        try:
            result = self._dispatch(self._begin(statement, run, settings), tree)
        except BaseException:
            run.abandon()
            run.cleanup.close()
            raise
        if not isinstance(result, PipedResult):
            run.cleanup.close()
        return result

    def _split(self, sql: str) -> tuple[str, str]:
        start = lexer.data_start(sql[: self.config.warehouse.max_query_size + 64])
        return (sql, "") if start is None else (sql[:start], sql[start:])

    def _take_cluster(self, tree: Tree) -> bool:
        cluster = tree.pop("cluster") if isinstance(tree.get("cluster"), str) else ""
        name = self.config.cluster.name
        if cluster and self.definitions.expand(cluster) != name:
            hint = f"this cluster is called {name}, by the setting cluster.name"
            message = f"Requested cluster {cluster!r} not found"
            raise failure("CLUSTER_DOESNT_EXIST", message, hint=hint)
        return bool(cluster)

    def _settings(self, session: Session, request: Request) -> dict[str, SettingValue]:
        for name in (request.default_format, *session.parameters, *request.parameters):
            if not _NAME.fullmatch(name):
                raise denied(f"the name {name!r} for a format or a parameter")
        chosen = {**session.settings, **request.settings}
        return {name: self.guard.settings.checked(name, v) for name, v in chosen.items()}

    def _begin(
        self, statement: Statement, run: Run, settings: Mapping[str, SettingValue]
    ) -> Context:
        # Bare names in these databases are spelled out, so that none escapes the guard.
        reserved = statement.database in RESERVED_DATABASES
        database = "default" if reserved else statement.database
        run.begin(database, self.guard.settings.defaults, settings)
        listed = run.connection.rows("SHOW TEMPORARY TABLES") if run.session.connection else []
        return Context(
            statement=statement,
            run=run,
            temporary=frozenset(name for (name,) in listed),
            config=self.config,
            parser=self.parser,
            guard=self.guard,
            hooks=self.hooks,
            definitions=self.definitions,
            written=self._written,
            system=self._system,
        )

    def _dispatch(self, context: Context, tree: Tree) -> Result:
        tree = writing.alter_as_delete(context, tree)
        kind = tree["type"]
        if rerouted := self._reroute(context, tree):
            return rerouted
        if query := _QUERIES.get(kind):
            return query(context, tree)
        if write := _WRITES.get(kind):
            table = writing.target_of(context)
            inlets = writing.inlets_reached(context, table) if table else ()
            with self._locks.holding(inlets, context.run):
                return write(context, tree, writing.target_of(context))
        if context.statement.effect == "define":
            return self._define(context, tree)
        if context.statement.effect == "session":
            return controls.change_session(context, tree)
        return controls.control(context, tree, self._running)

    def _reroute(self, context: Context, tree: Tree) -> Result | None:
        is_shared = context.statement.effect in ("write", "define", "control")
        is_local = context.run.request.local or context.is_about_temporary
        if self.hooks.reroute and is_shared and not is_local:
            return self.hooks.reroute(context, tree)
        return None

    def _define(self, context: Context, tree: Tree) -> Result:
        if context.is_about_temporary:
            return define_temporary(context, tree)
        # A write must not find an inlet while its view is being made again.
        inlets = map(unique.inlet_of, context.statement.tables)
        with (
            self._locks.holding(inlets, context.run),
            self._locks.holding([_DEFINITIONS], context.run),
        ):
            return define(context, tree)


def _is_read_only(session: Session, request: Request) -> bool:
    asked = (settings.get("readonly", 0) for settings in (session.settings, request.settings))
    return session.read_only or request.read_only or any(map(is_on, asked))
