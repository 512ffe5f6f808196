"""What ClickHouse SQL sees of the streaming side: `streams.<name>` and `system.query_log`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from tailrace.engine.masking import anonymize_clickhouse
from tailrace.engine.query_log import QueryLog
from tailrace.engine.services import Parts
from tailrace.plan.logical.nodes import PSEUDOCOLUMN_TYPES
from tailrace.schema import BIGINT, Column, Row, Source
from tailrace.warehouse.hooks import Hooks, LiveTable, Stream

_WINDOW_BOUNDS = (Column("WINDOWSTART", BIGINT), Column("WINDOWEND", BIGINT))
_QUERY_LOG_COLUMNS = {
    "event_time": "DateTime64(3)",
    "event": "LowCardinality(String)",
    "query_id": "String",
    "structural_id": "String",
    "dialect": "LowCardinality(String)",
    "query": "String",
    "duration_ms": "Float64",
    "error": "String",
}


class Bridge:
    def __init__(self, parts: Parts, query_log: QueryLog) -> None:
        self._parts = parts
        self._query_log = query_log

    def install(self, hooks: Hooks) -> None:
        hooks.stream = self._stream
        hooks.stream_names = lambda: list(self._parts.catalog.sources)
        hooks.observe = self._observe
        hooks.system_tables["query_log"] = LiveTable(_QUERY_LOG_COLUMNS, self._log_rows)

    def source(self, name: str) -> Source | None:
        """By its exact name if there is one, and otherwise in any letter case."""
        sources = self._parts.catalog.sources
        folded = (s for s in sources.values() if s.name.casefold() == name.casefold())
        return sources.get(name) or sources.get(name.upper()) or next(folded, None)

    def _stream(self, name: str) -> Stream | None:
        if (source := self.source(name)) is None:
            return None
        width, bounds = len(source.columns), _WINDOW_BOUNDS if source.window else ()

        def rows() -> Iterator[Sequence[Row]]:
            for changes in self._parts.queries.contents(source):
                # An empty batch gives the reader a chance to stop.
                yield [
                    change.row[:width] + change.row[width + len(PSEUDOCOLUMN_TYPES) :]
                    for change in changes
                ]

        return Stream(source.name, source.columns + bounds, rows)

    @contextmanager
    def _observe(self, text: str, query_id: str, user: str) -> Iterator[None]:
        shape = self._query_log.shape("clickhouse", anonymize_clickhouse(text))
        plain = None if self._query_log.anonymizes else anonymize_clickhouse(text, keep_names=True)
        finish = self._query_log.start(text, shape, plain)
        try:
            yield
        except BaseException as error:
            finish(error)
            raise
        finish(None)

    def _log_rows(self) -> Iterator[Sequence[object]]:
        for e in self._query_log.entries():
            moment = datetime.fromtimestamp(e.time_ms / 1000, UTC)
            ids = e.query_id, e.structural_id
            yield moment, e.event, *ids, e.dialect, e.query, e.duration_ms, e.error
