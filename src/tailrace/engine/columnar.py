"""Runs one ClickHouse statement for a front end that takes both dialects."""

from collections.abc import Iterator

from tailrace.engine.results import Result
from tailrace.engine.session import Session
from tailrace.errors import Position, TailraceError, Unsupported
from tailrace.query.cursor import Cursor, Scan
from tailrace.schema import BYTES, STRING, Column, Row
from tailrace.sql.script import Piece
from tailrace.warehouse import session as sessions
from tailrace.warehouse.execute import results
from tailrace.warehouse.warehouse import Warehouse

_PARAMETER = "param_"


def run_columnar(warehouse: Warehouse, piece: Piece, script: str, session: Session) -> Result:
    request = sessions.Request(default_format=results.ROWS)
    kept = session.clickhouse_settings.items()
    own = sessions.Session(
        database=session.database,
        settings={name: value for name, value in kept if not name.startswith(_PARAMETER)},
        parameters={n.removeprefix(_PARAMETER): v for n, v in kept if n.startswith(_PARAMETER)},
        read_only=session.read_only,
        user=session.user or "default",
    )
    session.cancel = lambda: warehouse.cancel(request.query_id)
    try:
        result = warehouse.execute(piece.text, own, request)
        try:
            if own.connection:
                hint = "use ENGINE = Memory, or a session_id on the ClickHouse port"
                raise Unsupported("a temporary table would not outlast its statement", hint=hint)
            cursor, type_names = _cursor(result, request.query_id)
        except BaseException:
            result.close()
            raise
    except BaseException as error:
        own.close()
        if isinstance(error, TailraceError) and error.position:
            error.position, error.sql = _within(error.position, piece.origin), script
        raise
    session.database = own.database
    session.clickhouse_settings = {name: str(value) for name, value in own.settings.items()}
    session.clickhouse_settings |= {_PARAMETER + n: v for n, v in own.parameters.items()}
    if cursor is None:
        result.close()
        own.close()
        return Result(piece.text, "clickhouse", "Ok.")
    cursor.on_close(lambda _: own.close())
    cursor.on_close(lambda _: result.close())
    format = None if result.format == results.ROWS else result.format
    return Result(piece.text, "clickhouse", cursor=cursor, type_names=type_names, format=format)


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
