"""What a statement does to the catalog, as the plain, versioned data that the command log holds."""

import msgspec
from msgspec import Struct

from tailrace.plan.logical.nodes import Plan, Sink, sources_of
from tailrace.plan.physical.stages import PhysicalPlan
from tailrace.schema import Source, SqlType
from tailrace.sources.starts import StartAt
from tailrace.versioned import decode_versioned

CHANGE_VERSION = 2


class Rebuild(Struct, frozen=True):
    """Says that a query's topic holds the rows of earlier queries, which its own must replace."""

    replaces: tuple[str, ...]
    """The ids of those queries."""
    changes_key: bool


class Query(Struct, frozen=True, kw_only=True):
    """A persistent query."""

    id: str
    statement: str
    plan: Plan
    physical: PhysicalPlan
    inserts: bool = False
    """Made by INSERT INTO, so its sink can outlive it."""
    properties: dict[str, str] = {}
    """What the session had set when the query was made."""
    paused: bool = False
    start_at: StartAt | None = None
    rebuild: Rebuild | None = None

    @property
    def sink(self) -> Source:
        assert isinstance(self.plan.root, Sink)
        return self.plan.root.target

    @property
    def sources(self) -> tuple[Source, ...]:
        return sources_of(self.plan.root)


class PutSource(Struct, frozen=True, tag="put_source"):
    source: Source


class RemoveSource(Struct, frozen=True, tag="remove_source"):
    name: str


class PutType(Struct, frozen=True, tag="put_type"):
    name: str
    definition: SqlType


class RemoveType(Struct, frozen=True, tag="remove_type"):
    name: str


class PutView(Struct, frozen=True, tag="put_view"):
    name: str
    query: str


class RemoveView(Struct, frozen=True, tag="remove_view"):
    name: str


class PutQuery(Struct, frozen=True, tag="put_query"):
    """Starts a query, or replaces the one with its id, which keeps its offsets and state."""

    query: Query


class RemoveQuery(Struct, frozen=True, tag="remove_query"):
    id: str


class PauseQuery(Struct, frozen=True, tag="pause_query"):
    id: str
    paused: bool


Edit = (
    PutSource
    | RemoveSource
    | PutType
    | RemoveType
    | PutView
    | RemoveView
    | PutQuery
    | RemoveQuery
    | PauseQuery
)


class Change(Struct, frozen=True, kw_only=True):
    statement: str
    edits: tuple[Edit, ...]
    sequence: int
    """That of the catalog it was planned against. It is valid for no other."""
    version: int = CHANGE_VERSION


def encode_change(change: Change) -> bytes:
    return msgspec.json.encode(change)


def decode_change(data: bytes) -> Change:
    return decode_versioned(data, Change, CHANGE_VERSION, "a stored statement")
