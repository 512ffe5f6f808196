"""Reads `system.dead_letters` a page at a time, with the messages' bytes intact."""

from collections.abc import Callable

from msgspec import Struct

from tailrace.delivery.dead_letters import CAUSE, VISIBLE, with_cause
from tailrace.delivery.ingestion import Ingestion
from tailrace.errors import NotFound
from tailrace.monitoring.visibility import letter_sources
from tailrace.plan.catalog import Catalog
from tailrace.rights import Rights, lacking
from tailrace.warehouse.names import literal
from tailrace.warehouse.warehouse import Warehouse

PAGE = 50
MAX_SHOWN_BYTES = 64 << 10
_CAUSES = 10


class LetterSource(Struct):
    source: str
    count: int
    replayable: bool
    """Only a HaKafka table or a view, and only while it exists."""
    causes: list[tuple[str, int]]
    """The commonest reasons, without the values in them, and how many letters have each."""


class ShownLetter(Struct):
    time: int
    topic: str
    partition: int
    offset: int
    attempts: int
    size: int
    reason: str
    key: bytes | None
    raw: bytes | None
    """At most `MAX_SHOWN_BYTES` of its `size`."""


class DeadLetters:
    def __init__(
        self, warehouse: Warehouse, ingestion: Ingestion, catalog: Callable[[], Catalog]
    ) -> None:
        self._warehouse = warehouse
        self._ingestion = ingestion
        self._catalog = catalog

    def counts(self) -> dict[str, int]:
        with self._warehouse.store.connect() as connection:
            rows = connection.rows(
                f"SELECT source, count() FROM {VISIBLE.sql} GROUP BY 1 ORDER BY 1"
            )
        return {source: int(count) for source, count in rows}

    def may_read(self, rights: Rights) -> Callable[[str], bool]:
        """Says of a source whether a user may read its letters."""
        if not rights.limited:
            return lambda _: True
        return letter_sources(self._catalog(), self._warehouse.catalog, rights).__contains__

    def sources(self, rights: Rights) -> list[LetterSource]:
        feeds, may_read = self._feeds().keys() - self._table_views(), self.may_read(rights)
        with self._warehouse.store.connect() as connection:
            rows = connection.rows(
                f"""SELECT source, sum(n),
                    arraySlice(arrayReverseSort(x -> x.2, groupArray((cause, n))), 1, {_CAUSES})
                FROM (
                    SELECT source, count() AS n, {CAUSE} AS cause
                    FROM {VISIBLE.sql} GROUP BY source, cause
                ) GROUP BY source ORDER BY source"""
            )
        return [
            LetterSource(name, int(count), name in feeds, [(text, int(n)) for text, n in causes])
            for name, count, causes in rows
            if may_read(name)
        ]

    def discard(self, source: str, cause: str | None) -> None:
        self._ingestion.discard_sources([source], cause)

    def page(self, source: str, cause: str | None, skip: int, rights: Rights) -> list[ShownLetter]:
        """The newest first."""
        if not self.may_read(rights)(source):
            raise lacking(
                "read", f"the dead letters of {source}", "they need the right to all that it reads"
            )
        with self._warehouse.store.connect() as connection:
            rows = connection.rows(
                f"""SELECT [toUnixTimestamp64Milli(time), partition, offset, attempts,
                        toInt64(length(ifNull(raw, '')))], topic, toValidUTF8(reason),
                    hex(left(key, {MAX_SHOWN_BYTES})), hex(left(raw, {MAX_SHOWN_BYTES}))
                FROM {VISIBLE.sql} WHERE source = {literal(source)} AND {with_cause(cause)}
                ORDER BY time DESC, topic, partition, offset DESC LIMIT {PAGE} OFFSET {skip:d}"""
            )
        letters = []
        for numbers, topic, reason, *digits in rows:
            time, partition, offset, attempts, size = map(int, numbers)
            key, raw = (None if text is None else bytes.fromhex(text) for text in digits)
            letters.append(
                ShownLetter(time, topic, partition, offset, attempts, size, reason, key, raw)
            )
        return letters

    def replay(self, source: str, cause: str | None) -> dict[str, int]:
        if (name := self._feeds().get(source)) is None:
            raise NotFound(
                f"{source[:300]} is not a HaKafka table, nor a view over a stream or a table",
                hint="for a streaming query, produce the corrected messages to its source topic",
            )
        replayed = self._ingestion.replay(*name, cause)
        return {"landed": replayed.landed, "failed": replayed.failed}

    def _feeds(self) -> dict[str, tuple[str, str]]:
        return {f"{s.database}.{s.table}": (s.database, s.table) for s in self._ingestion.status()}

    def _table_views(self) -> set[str]:
        """The views over tables, where an old record could overwrite a newer one."""
        tables = {
            name for name, source in self._catalog().sources.items() if source.kind == "TABLE"
        }
        views = self._warehouse.catalog.stream_views
        return {str(view.name) for view in views if view.stream and view.stream.name in tables}
