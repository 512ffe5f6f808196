"""Runs a script in which each statement may be of either dialect."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from tailrace.engine.columnar import Columnar
from tailrace.engine.dialects import Chooser, Dialect
from tailrace.engine.ksql.statements import Streaming
from tailrace.engine.results import Answer, Result
from tailrace.engine.services import Services
from tailrace.engine.session import Session
from tailrace.errors import NotFound, TailraceError, did_you_mean
from tailrace.sql.parser import parse
from tailrace.sql.passwords import quotable
from tailrace.sql.script import Piece, split
from tailrace.warehouse.syntax.lexer import statement_end


class Scripts:
    def __init__(self, services: Services, streaming: Streaming, columnar: Columnar) -> None:
        self._services = services
        self._streaming = streaming
        self._columnar = columnar

    def run(self, script: str, session: Session) -> Iterator[Result]:
        for piece, dialect in statements_of(script, lambda p: self._dialect(p, script, session)):
            run = self._run_streaming if dialect == "ksql" else self._columnar.run_piece
            yield run(piece, script, session)

    def _dialect(self, piece: Piece, script: str, session: Session) -> Dialect:
        chooser = Chooser(
            lambda name: self._services.catalog.has(name),
            lambda name: self._columnar.executor.warehouse.exists(name, session.database),
        )
        try:
            if dialect := chooser.choose(piece):
                return dialect
            self._services.commands.catch_up()
            return chooser.choose(piece) or ("ksql" if _parses(piece, session) else "clickhouse")
        except TailraceError as error:
            error.sql = quotable(script)
            raise

    def _run_streaming(self, piece: Piece, script: str, session: Session) -> Result:
        try:
            result = self._streaming.run(piece, script, session)
        except NotFound as error:
            if not error.hint and (at := error.position):
                name = script.split("\n")[at.line - 1][at.column - 1 :][: at.length]
                error.hint = did_you_mean(name, [row[0] for row in self._columnar_tables(session)])
            raise
        if result.entity and result.entity["@type"] == "tables":
            return self._with_columnar_tables(result, session)
        return result

    def _with_columnar_tables(self, result: Result, session: Session) -> Result:
        """SHOW TABLES belongs to both dialects, so it lists the tables of both."""
        rows = [(row[0], "streaming table", row[1]) for row in result.cursor or ()]
        rows += [(name, engine, "") for name, engine in self._columnar_tables(session)]
        listed = Answer(headings=("Name", "Kind", "Topic"), rows=rows).result(result.statement)
        return replace(result, cursor=listed.cursor)

    def _columnar_tables(self, session: Session) -> list[tuple[str, str]]:
        text = (
            "SELECT name, engine FROM system.tables WHERE database = currentDatabase() ORDER BY 1"
        )
        result = self._columnar.run_text(text, session)
        return [(name, engine) for name, engine in result.cursor or ()]


def statements_of(
    script: str, choose: Callable[[Piece], Dialect]
) -> Iterator[tuple[Piece, Dialect]]:
    """Each one's dialect is chosen only once the one before it has been taken."""
    line_starts = [0, *(found.end() for found in re.finditer("\n", script))]
    pieces = split(script)
    while piece := next(pieces, None):
        if (dialect := choose(piece)) == "clickhouse":
            # The dialects quote differently, so they may not agree on where a statement ends.
            start = line_starts[piece.origin.line - 1] + piece.origin.column - 1
            end = statement_end(script, start)
            if end != start + len(piece.text):
                piece, pieces = Piece(script[start:end], piece.origin), _split_from(script, end)
        yield piece, dialect


def _parses(piece: Piece, session: Session) -> bool:
    try:
        parse(piece.text, session.variables)
    except TailraceError:
        return False
    return True


def _split_from(script: str, offset: int) -> Iterator[Piece]:
    """The statements from an offset on. Blanks stand for what came before, to keep positions."""
    column = offset - script.rfind("\n", 0, offset) - 1
    return split("\n" * script.count("\n", 0, offset) + " " * column + script[offset:])
