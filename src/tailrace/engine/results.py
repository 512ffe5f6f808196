"""What a statement gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tailrace.errors import TailraceError
from tailrace.query.cursor import Cursor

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
    entity: Entity | None = None


class StatementFailed(TailraceError):
    """Says which statement of a script failed, and what those before it gave."""

    def __init__(self, cause: TailraceError, statement: str, entities: Sequence[Entity]) -> None:
        super().__init__(cause.message, hint=cause.hint, position=cause.position)
        self.sql = cause.sql
        self.cause = cause
        self.statement = statement
        self.entities = list(entities)
