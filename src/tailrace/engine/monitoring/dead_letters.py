"""Reads `system.dead_letters` a page at a time, with the messages' bytes intact."""

from msgspec import Struct

from tailrace.delivery.dead_letters import VISIBLE
from tailrace.engine.core import Engine
from tailrace.errors import NotFound
from tailrace.warehouse.syntax.names import literal

PAGE = 50
MAX_SHOWN_BYTES = 64 << 10


class LetterSource(Struct):
    source: str
    count: int
    replayable: bool
    """Only a HaKafka table or a view, and only while it exists."""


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


def counts(engine: Engine) -> dict[str, int]:
    with engine.warehouse.store.connect() as connection:
        rows = connection.rows(f"SELECT source, count() FROM {VISIBLE.sql} GROUP BY 1 ORDER BY 1")
    return {source: int(count) for source, count in rows}


def sources(engine: Engine) -> list[LetterSource]:
    feeds = _feeds(engine).keys() - _mirrors(engine)
    return [LetterSource(name, count, name in feeds) for name, count in counts(engine).items()]


def page(engine: Engine, source: str, skip: int) -> list[ShownLetter]:
    """The newest first."""
    with engine.warehouse.store.connect() as connection:
        rows = connection.rows(
            f"""SELECT [toUnixTimestamp64Milli(time), partition, offset, attempts,
                    toInt64(length(ifNull(raw, '')))], topic, toValidUTF8(reason),
                hex(left(key, {MAX_SHOWN_BYTES})), hex(left(raw, {MAX_SHOWN_BYTES}))
            FROM {VISIBLE.sql} WHERE source = {literal(source)}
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


def replay(engine: Engine, source: str) -> dict[str, int]:
    if (name := _feeds(engine).get(source)) is None:
        raise NotFound(
            f"{source[:300]} is not a HaKafka table, nor a view over a stream or a table",
            hint="for a streaming query, produce the corrected messages to its source topic",
        )
    replayed = engine.ingestion.replay(*name)
    return {"landed": replayed.landed, "failed": replayed.failed}


def _feeds(engine: Engine) -> dict[str, tuple[str, str]]:
    return {f"{s.database}.{s.table}": (s.database, s.table) for s in engine.ingestion.status()}


def _mirrors(engine: Engine) -> set[str]:
    """The views over tables, where an old record could overwrite a newer one."""
    tables = {name for name, source in engine.catalog.sources.items() if source.kind == "TABLE"}
    views = engine.warehouse.catalog.stream_views
    return {str(view.name) for view in views if view.stream and view.stream.name in tables}
