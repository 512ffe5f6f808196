"""The requests and responses of Tailrace's own HTTP endpoints, shared by both ends."""

from typing import Any, Literal

from msgspec import Struct, field

from tailrace import errors
from tailrace.errors import Position, TailraceError

SQL_PATH = "/api/v1/sql"
APPLY_PATH = "/api/v1/apply"
BACKUP_PATH = "/api/v1/backup"
PRODUCE_PATH = "/api/v1/produce"

KeyType = Literal["auto", "string", "int", "bigint", "double"]

_KINDS: dict[str, type[TailraceError]] = {
    "not_found": errors.NotFound,
    "limit_exceeded": errors.LimitExceeded,
    "denied": errors.Denied,
    "rejected": errors.Rejected,
    "unsupported": errors.Unsupported,
    "bad_record": errors.BadRecord,
    "unavailable": errors.Unavailable,
}
"""The narrower kinds come first."""


class SessionState(Struct, forbid_unknown_fields=True):
    """What SET, DEFINE and USE have changed. The client keeps it, so any node can serve next."""

    properties: dict[str, Any] = {}
    variables: dict[str, str] = {}
    database: str = "default"
    settings: dict[str, str] = {}


class SqlRequest(Struct, forbid_unknown_fields=True):
    sql: str
    session: SessionState = field(default_factory=SessionState)


class BackupRequest(Struct):
    sources: bool = True
    """Whether to copy the records of Kafka topics that no query writes."""


class ApplyRequest(Struct):
    sql: str
    dry_run: bool = False
    replace: bool = False
    drop: bool = False


class ApplyStep(Struct):
    action: str
    subject: str
    note: str = ""


class ProduceRequest(Struct, forbid_unknown_fields=True):
    topic: str
    values: list[str | None]
    keys: list[str | None] | None = None
    key_type: KeyType = "auto"
    header: list[str] | None = None
    """The names of delimited values' fields, to be checked against what reads the topic."""
    delimiter: str | None = None
    """What separates those fields. An import finds both on the first message."""


class Column(Struct, frozen=True):
    name: str
    type: str
    """As the statement's dialect spells it."""


class Start(Struct, tag="start", omit_defaults=True):
    """A statement has begun. It has rows only if it has columns."""

    statement: str
    dialect: str
    columns: list[Column] = []
    query_id: str | None = None
    endless: bool = False
    key: list[int] = []
    """Of a push query on a table: the columns by which a row replaces an earlier one."""
    format: str | None = None
    """The statement's FORMAT clause. Each row is then one piece of ClickHouse's output."""


class Rows(Struct, tag="rows", omit_defaults=True):
    rows: list[Any]
    deleted: list[int] = []
    """The indexes of the rows that stand for the deletion of their key."""


class End(Struct, tag="end"):
    message: str | None
    session: SessionState


class Failure(Struct, tag="error"):
    """Ends the response. The statements after the one that failed have not run."""

    kind: str
    message: str
    hint: str | None = None
    position: Position | None = None

    @classmethod
    def of(cls, error: TailraceError) -> "Failure":
        kind = next((name for name, kind in _KINDS.items() if isinstance(error, kind)), "internal")
        return cls(kind, error.message, error.hint, error.position)

    def error(self, sql: str | None = None) -> TailraceError:
        kind = _KINDS.get(self.kind, TailraceError)
        error = kind(self.message, hint=self.hint, position=self.position)
        # A connector's settings hold passwords, and an error's text may be logged.
        error.sql = None if sql and "connector" in sql.lower() else sql
        return error


Frame = Start | Rows | End | Failure
