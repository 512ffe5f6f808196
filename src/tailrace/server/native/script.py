"""Runs a script statement by statement, and writes each step as a line of the response."""

from collections.abc import Generator, Sequence
from functools import partial
from threading import Thread

from tailrace.client.protocol import Column, End, Failure, Rows, SessionState, SqlRequest, Start
from tailrace.engine.core import Engine
from tailrace.engine.results import Result
from tailrace.engine.session import Session
from tailrace.errors import TailraceError
from tailrace.query.cursor import Cursor, Tombstone
from tailrace.schema import Row
from tailrace.server.http.asgi import encode
from tailrace.server.http.values import row_formatter
from tailrace.server.users import User


class Script:
    """`advance` and `close` block. Whoever makes one must close it."""

    def __init__(self, engine: Engine, request: SqlRequest, user: User) -> None:
        state = request.session
        self.session = Session(
            properties=dict(state.properties),
            variables=dict(state.variables),
            database=state.database,
            clickhouse_settings=dict(state.settings),
            user=user.name,
            read_only=user.read_only,
            rights=user.rights,
        )
        self._cancel = partial(engine.columnar.cancel, self.session)
        self._results = self._run(engine, request.sql)
        self._cursor: Cursor | None = None
        self._killer: Thread | None = None

    def advance(self) -> Result | None:
        """Closes the last statement's cursor and runs the next statement, if there is one."""
        return next(self._results, None)

    def interrupt(self) -> None:
        """Releases a thread that waits for the current statement. It does not block."""
        if cursor := self._cursor:
            cursor.stop()
        if not (cursor and cursor.endless) and not (self._killer and self._killer.is_alive()):
            # Killing a ClickHouse statement waits for it to end.
            self._killer = Thread(target=self._cancel, name="cancel", daemon=True)
            self._killer.start()

    def close(self) -> None:
        self._results.close()

    def end_line(self, result: Result) -> bytes:
        session = self.session
        state = SessionState(
            session.properties, session.variables, session.database, session.clickhouse_settings
        )
        message = result.message or (result.cursor.final_message if result.cursor else None)
        if result.cursor and (warning := result.cursor.warning):
            message = f"{message}. {warning}" if message else warning
        return _line(End(message, state))

    def _run(self, engine: Engine, sql: str) -> Generator[Result, None, None]:
        for result in engine.execute(sql, self.session):
            self._cursor = result.cursor
            try:
                yield result
            finally:
                self._cursor = None
                if result.cursor:
                    result.cursor.close()


def start_line(result: Result) -> bytes:
    start = Start(result.statement, result.dialect, format=result.format)
    if result.format:
        start.columns = [Column(result.format, "BYTES")]
    elif cursor := result.cursor:
        types = result.type_names or [str(column.type) for column in cursor.columns]
        pairs = zip(cursor.columns, types, strict=True)
        start.columns = [Column(column.name, type_name) for column, type_name in pairs]
        start.query_id, start.endless = cursor.query_id, cursor.endless
        start.key = list(cursor.row_key)
    return _line(start)


def rows_line(result: Result, rows: Sequence[Row]) -> bytes:
    if result.dialect == "clickhouse" or result.cursor is None:
        return _line(Rows(list(rows)))
    deleted = [index for index, row in enumerate(rows) if type(row) is Tombstone]
    return _line(Rows(list(row_formatter(result.cursor.columns)(rows)), deleted))


def failure_line(error: TailraceError) -> bytes:
    return _line(Failure.of(error))


def _line(frame: object) -> bytes:
    return encode(frame) + b"\n"
