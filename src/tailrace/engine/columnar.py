"""Runs one statement of the ClickHouse dialect, wherever in the cluster it belongs, and logs it."""

import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from threading import Event

from tailrace.cluster.commands.routing import Router
from tailrace.delivery.consuming.ddl_lock import DdlLock
from tailrace.engine.results import Result
from tailrace.engine.session import Session
from tailrace.errors import Position, TailraceError, Unavailable, Unsupported
from tailrace.monitoring.query_log import QueryLog
from tailrace.query.cursor import Cursor, Scan
from tailrace.schema import BYTES, STRING, Column, Row
from tailrace.sql.passwords import quotable
from tailrace.sql.script import Piece
from tailrace.warehouse import session as sessions
from tailrace.warehouse.execute import results
from tailrace.warehouse.execute.native import NativeResult
from tailrace.warehouse.executor import Executor
from tailrace.warehouse.guard.sources import RESERVED_DATABASES
from tailrace.warehouse.names import quote
from tailrace.warehouse.syntax.anonymize import anonymize_clickhouse

_WRITES_SECONDS = 60
_PARAMETER = "param_"
_USE = re.compile(r"USE\s", re.IGNORECASE)


class Columnar:
    """With embedded topics there is no `router`, and every statement runs on this node."""

    def __init__(self, executor: Executor, router: Router | None, query_log: QueryLog) -> None:
        self.executor = executor
        self._runner = router or executor
        self._query_log = query_log
        self._writes = DdlLock()

    @contextmanager
    def pausing_writes(self) -> Iterator[None]:
        """Waits for running writes, and keeps new ones waiting until the block ends."""
        with ExitStack() as held:
            try:
                held.enter_context(self._writes.exclusive(_WRITES_SECONDS))
            except TimeoutError:
                message = f"waited {_WRITES_SECONDS} s for an INSERT to finish"
                raise Unavailable(message, hint="system.processes lists those that run") from None
            yield

    def execute(
        self, sql: str, session: sessions.Session, request: sessions.Request
    ) -> results.Result:
        """The caller reads the result to its end, or closes it."""
        with ExitStack() as logging:
            logging.enter_context(self._logged(self.executor.split(sql)[0], session.user))
            statement = self.executor.prepare(sql, session, request)
            is_write = statement.effect == "write"
            with self._writes.shared(Event()) if is_write else nullcontext():
                result = self._runner.run(statement, session, request)
            source = result.source if isinstance(result, NativeResult) else result
            if isinstance(source, results.PipedResult):
                source.until_the_end.push(logging.pop_all())
        return result

    def run_text(self, text: str, session: Session) -> Result:
        return self.run_piece(Piece(text, Position(1, 1)), text, session)

    def run_piece(self, piece: Piece, script: str, session: Session) -> Result:
        """For a front end that takes both dialects."""
        request = sessions.Request(default_format=results.ROWS)
        kept = session.clickhouse_settings.items()
        own = sessions.Session(
            # USE must work from a database that is gone.
            database="default" if _USE.match(piece.text) else session.database,
            settings={name: value for name, value in kept if not name.startswith(_PARAMETER)},
            parameters={n.removeprefix(_PARAMETER): v for n, v in kept if n.startswith(_PARAMETER)},
            read_only=session.read_only,
            rights=session.rights,
            user=session.user or "default",
        )
        session.running_query_id = request.query_id
        try:
            result = self.execute(piece.text, own, request)
            try:
                if own.connection:
                    hint = "use ENGINE = Memory, or a session_id on the ClickHouse port"
                    raise Unsupported(
                        "a temporary table would not outlast its statement", hint=hint
                    )
                cursor, type_names = _cursor(result, request.query_id)
            except BaseException:
                result.close()
                raise
        except BaseException as error:
            own.close()
            if isinstance(error, TailraceError) and error.position:
                error.position, error.sql = _within(error.position, piece.origin), quotable(script)
            raise
        session.database = own.database
        session.clickhouse_settings = {name: str(value) for name, value in own.settings.items()}
        session.clickhouse_settings |= {_PARAMETER + n: v for n, v in own.parameters.items()}
        if own.database not in (*self.executor.warehouse.catalog.databases, *RESERVED_DATABASES):
            session.database = "default"
            request.warnings.append(f"The database {own.database} is gone, so default is in use.")
        warning = "\n".join(request.warnings) or None
        if cursor is None:
            result.close()
            own.close()
            return Result(piece.text, "clickhouse", warning or "Ok.")
        cursor.on_close(lambda _: own.close())
        cursor.on_close(lambda _: result.close())
        format = None if result.format == results.ROWS else result.format
        return Result(piece.text, "clickhouse", warning, cursor, type_names, format)

    @property
    def on_every_node(self) -> str:
        """The clause, with a space before it, for an object that other nodes may have too."""
        config = self.executor.warehouse.config
        return f" ON CLUSTER {quote(config.cluster.name)}" if config.node.bootstrap_servers else ""

    def drop_views_over(self, sources: Collection[str], session: Session) -> list[str]:
        """Drops the materialized views that read some streams or tables, and names them."""
        views = self.executor.warehouse.catalog.stream_views
        names = sorted(view.name for view in views if view.stream and view.stream.name in sources)
        for name in names:
            self.run_text(f"DROP VIEW IF EXISTS {name.sql}{self.on_every_node}", session)
        return list(map(str, names))

    def cancel(self, session: Session) -> None:
        """Kills the statement that a session is running, if any. It is safe from any thread."""
        self.executor.cancel(session.running_query_id)

    @contextmanager
    def _logged(self, text: str, user: str) -> Iterator[None]:
        shape = self._query_log.shape("clickhouse", anonymize_clickhouse(text))
        plain = None if self._query_log.anonymizes else anonymize_clickhouse(text, keep_names=True)
        finish = self._query_log.start(user, text, shape, plain)
        try:
            yield
        except BaseException as error:
            finish(error)
            raise
        finish(None)


def _cursor(result: results.Result, query_id: str) -> tuple[Cursor | None, list[str] | None]:
    if result.format is None:
        return None, None
    if result.format != results.ROWS:
        return Scan(query_id, [Column("output", BYTES)], ([(chunk,)] for chunk in result)), None
    rows = results.Rows(result)

    def batches() -> Iterator[list[Row]]:
        while (batch := rows.fetch()) is not None:
            yield list(map(tuple, batch))

    columns = [Column(name, STRING) for name in rows.names]
    return Scan(query_id, columns, batches()), list(rows.types)


def _within(position: Position, origin: Position) -> Position:
    """A place in a statement as a place in the script."""
    column = position.column + (origin.column - 1 if position.line == 1 else 0)
    return Position(position.line + origin.line - 1, column, position.length)
