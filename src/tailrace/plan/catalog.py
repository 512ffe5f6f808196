"""The streams, tables, views, types and persistent queries that exist."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from tailrace.errors import NotFound, Position, Rejected, did_you_mean
from tailrace.plan import changes
from tailrace.plan.changes import Change, Query
from tailrace.schema import Source, SqlType, quoted


@dataclass(frozen=True)
class Catalog:
    """It never changes."""

    sources: Mapping[str, Source] = field(default_factory=dict)
    types: Mapping[str, SqlType] = field(default_factory=dict)
    queries: Mapping[str, Query] = field(default_factory=dict)
    """By id, oldest first."""
    sequence: int = 0
    """How many changes made it."""
    views: Mapping[str, str] = field(default_factory=dict)
    """The text of each one's query."""

    def has(self, name: str) -> bool:
        """Whether FROM can name it."""
        return name in self.sources or name in self.views

    def source(self, name: str, position: Position | None = None) -> Source:
        if name in self.sources:
            return self.sources[name]
        if name in self.views:
            raise Rejected(f"{name} is a view, which has no topic", position=position)
        hint = nearest_name(name, [*self.sources, *self.views])
        raise NotFound(f"there is no stream or table {name}", hint=hint, position=position)

    def query(self, query_id: str, position: Position | None = None) -> Query:
        if query_id in self.queries:
            return self.queries[query_id]
        hint = nearest_name(query_id, list(self.queries)) or "SHOW QUERIES lists them"
        raise NotFound(f"there is no query {query_id}", hint=hint, position=position)

    def readers(self, name: str) -> list[Query]:
        return [q for q in self.queries.values() if any(s.name == name for s in q.sources)]

    def writers(self, name: str) -> list[Query]:
        return [query for query in self.queries.values() if query.sink.name == name]

    def retimed(self) -> set[str]:
        """The sources to which a query writes messages with the times of a TIMESTAMP column."""
        names: set[str] = set()
        while found := {
            query.sink.name
            for query in self.queries.values()
            if query.sink.name not in names
            and (query.sink.timestamp or any(s.timestamp or s.name in names for s in query.sources))
        }:
            names |= found
        return names

    def apply(self, change: Change) -> "Catalog":
        """The next catalog. This same one, if another change got in first and made this stale."""
        if change.sequence != self.sequence:
            return self
        sources, types, queries = dict(self.sources), dict(self.types), dict(self.queries)
        views = dict(self.views)
        for edit in change.edits:
            match edit:
                case changes.PutSource(source):
                    sources[source.name] = source
                case changes.RemoveSource(name):
                    del sources[name]
                case changes.PutType(name, definition):
                    types[name] = definition
                case changes.RemoveType(name):
                    del types[name]
                case changes.PutView(name, text):
                    views[name] = text
                case changes.RemoveView(name):
                    del views[name]
                case changes.PutQuery(query):
                    queries[query.id] = query
                case changes.RemoveQuery(query_id):
                    del queries[query_id]
                case changes.PauseQuery(query_id, paused):
                    queries[query_id] = replace(queries[query_id], paused=paused)
        return Catalog(sources, types, queries, self.sequence + 1, views)


def nearest_name(name: str, known: list[str]) -> str | None:
    """A hint, which shows the backticks that a name in lower case needs."""
    return did_you_mean(name, [each if each == each.upper() else quoted(each) for each in known])
