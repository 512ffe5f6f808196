"""What a statement gives back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tailrace.errors import TailraceError
from tailrace.query.cursor import Cursor, Listed
from tailrace.schema import STRING, Column
from tailrace.sql.passwords import without_settings

Entity = dict[str, Any]
"""One item of the response of ksqlDB's `/ksql`, ready for JSON."""


@dataclass(frozen=True)
class Result:
    """The outcome of one statement of either dialect: a message, rows, or formatted bytes."""

    statement: str
    dialect: Literal["ksql", "clickhouse"]
    message: str | None = None
    cursor: Cursor | None = None
    """Rows of a query or a listing. In the ksqlDB dialect, values are as `schema` holds them."""
    type_names: Sequence[str] | None = None
    """In the ClickHouse dialect: each column's own type. Values are then ready for JSON, and the
    types in the cursor's columns mean nothing."""
    format: str | None = None
    """What a FORMAT clause named. Each row of the cursor is then one piece of bytes."""
    entity: Entity | None = None


@dataclass(frozen=True)
class Answer:
    """What a ksqlDB statement other than a query says, to a program and to a person."""

    type: str | None = None
    """The entity's `@type`. None where ksqlDB answers nothing."""
    fields: Entity = field(default_factory=dict)
    message: str | None = None
    headings: Sequence[str] = ()
    rows: Iterable[Sequence[object]] = ()

    def result(self, statement: str) -> Result:
        entity = {"@type": self.type, "statementText": statement, "warnings": [], **self.fields}
        cursor = None
        if self.headings:
            rows = [tuple("" if cell is None else str(cell) for cell in row) for row in self.rows]
            cursor = Listed("", [Column(heading, STRING) for heading in self.headings], rows)
        return Result(statement, "ksql", self.message, cursor, entity=entity if self.type else None)


class StatementFailed(TailraceError):
    """Says which statement of a script failed, and what those before it gave."""

    def __init__(self, cause: TailraceError, statement: str, entities: Sequence[Entity]) -> None:
        super().__init__(cause.message, hint=cause.hint, position=cause.position)
        self.sql = cause.sql
        self.cause = cause
        self.statement = without_settings(statement)
        self.entities = list(entities)
