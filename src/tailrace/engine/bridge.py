"""What ClickHouse SQL sees of the streaming side: `streams.<name>`."""

from collections.abc import Iterator, Sequence

from tailrace.engine.definitions import Definitions
from tailrace.plan.logical.nodes import PSEUDOCOLUMN_TYPES
from tailrace.query.queries import Queries
from tailrace.schema import BIGINT, Column, Row, Source
from tailrace.warehouse.external import Stream

_WINDOW_BOUNDS = (Column("WINDOWSTART", BIGINT), Column("WINDOWEND", BIGINT))


class Bridge:
    def __init__(self, definitions: Definitions, queries: Queries) -> None:
        self._definitions = definitions
        self._queries = queries

    def names(self) -> list[str]:
        return list(self._definitions.catalog.sources)

    def source(self, name: str) -> Source | None:
        """By its exact name if there is one, and otherwise in any letter case."""
        sources = self._definitions.catalog.sources
        folded = (s for s in sources.values() if s.name.casefold() == name.casefold())
        return sources.get(name) or sources.get(name.upper()) or next(folded, None)

    def find(self, name: str) -> Stream | None:
        if (source := self.source(name)) is None:
            return None
        width, bounds = len(source.columns), _WINDOW_BOUNDS if source.window else ()

        def rows() -> Iterator[Sequence[Row]]:
            for changes in self._queries.contents(source):
                # An empty batch gives the reader a chance to stop.
                yield [
                    change.row[:width] + change.row[width + len(PSEUDOCOLUMN_TYPES) :]
                    for change in changes
                ]

        return Stream(source.name, source.columns + bounds, rows)
