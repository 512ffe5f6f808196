"""What ClickHouse SQL sees of the streaming side: `streams.<name>`."""

from collections.abc import Iterator, Sequence

from tailrace.engine.definitions import Definitions
from tailrace.formats.codec import picker
from tailrace.query.passed_over import PassedOver
from tailrace.query.queries import Queries
from tailrace.schema import Row, Source
from tailrace.sources.reader import Change, visible_columns
from tailrace.warehouse.external import Stream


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
        columns = visible_columns(source)
        visible = picker(list(columns))

        passed_over = PassedOver()

        def rows() -> Iterator[Sequence[Row]]:
            for changes in self._queries.contents(source, passed_over):
                # An empty batch gives the reader a chance to stop.
                yield [visible(change.row) for change in changes if not change.deleted]

        return Stream(source.name, tuple(columns.values()), rows, lambda: passed_over.warning)

    def current(self, table: Source, changes: list[Change]) -> list[Change]:
        return self._queries.current(table, changes)
