"""What ClickHouse SQL sees of the streaming side: `streams.<name>`."""

from collections.abc import Iterator, Sequence

from tailrace.engine.definitions import Definitions
from tailrace.engine.writing import RowEncoder, Writer
from tailrace.formats import Registry
from tailrace.formats.codec import picker
from tailrace.plan.inserts import insertable
from tailrace.query.passed_over import PassedOver
from tailrace.query.queries import Queries
from tailrace.schema import Field, Row, Source
from tailrace.sources.reader import Change, visible_columns
from tailrace.warehouse.external import Message, Stream, StreamSink


class Bridge:
    def __init__(
        self, definitions: Definitions, queries: Queries, schemas: Registry, writer: Writer
    ) -> None:
        self._schemas = schemas
        self._writer = writer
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

    def sink(self, name: str) -> StreamSink:
        target = insertable(name, self._definitions.catalog)
        encoder = RowEncoder(target, self._schemas)
        stored = [field.name for field in target.key_fields + target.value_fields]
        fields = [Field(c.name, c.type) for c in target.columns if c.name in stored]
        declared, keys = [field.name for field in fields], len(target.key_fields)
        as_stored = picker([declared.index(name) for name in stored])

        def encode(row: Row) -> Message:
            values = as_stored(row)
            message = encoder.encode(values[:keys], values[keys:])
            encoder.check_readable(*message)
            return message

        def write(messages: Sequence[Message]) -> None:
            if messages:
                keys, values = zip(*messages, strict=True)
                self._writer.write(target.topic, values, keys)

        return StreamSink(fields, encode, write)

    def moved(self, table: Source, changes: list[Change]) -> dict[int, list[Change]]:
        return self._queries.moved(table, changes)
