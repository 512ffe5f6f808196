"""Retention and compaction of embedded topics, under Kafka's names for the settings.

Age counts from when a record was written, so loading old events does not expire them at once.
"""

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tailrace.days import DAY_MS
from tailrace.errors import NotFound, Rejected
from tailrace.log.batch import Partition
from tailrace.log.embedded import chunks, wakeups
from tailrace.log.embedded.chunks import MAX_CHUNK_BYTES, MAX_CHUNK_RECORDS, Chunk
from tailrace.log.embedded.database import (
    Database,
    bounds,
    insert_chunk,
    now_ms,
    truncate,
)

# One pass remembers this many keys, and the next pass goes on from there.
_MAX_KEYS = 1_000_000


class Policy(NamedTuple):
    deletes: bool
    compacts: bool
    retention_ms: int
    retention_bytes: int
    tombstone_ms: int
    segment_ms: int
    segment_bytes: int


def policy_of(config: Mapping[str, str]) -> Policy:
    def number(name: str, default: int) -> int:
        try:
            return int(config.get(name, default))
        except ValueError:
            raise Rejected(f"{name} must be a whole number, not {config[name]!r}") from None

    words = {word.strip() for word in config.get("cleanup.policy", "delete").split(",")}
    if not words <= {"delete", "compact"}:
        raise Rejected(f"cleanup.policy takes delete and compact, not {config['cleanup.policy']!r}")
    return Policy(
        "delete" in words,
        "compact" in words,
        number("retention.ms", 7 * DAY_MS),
        number("retention.bytes", -1),
        number("delete.retention.ms", DAY_MS),
        number("segment.ms", 7 * DAY_MS),
        number("segment.bytes", 64 << 20),
    )


def clean(database: Database) -> Iterator[None]:
    """One pass over every partition. It yields between steps, so that it can be abandoned."""
    with database.writing() as connection:
        wakeups.forget_dead(connection, database.folder)
        query = """SELECT topic, number, identity, config FROM partitions
            JOIN topics ON name = topic WHERE start < stop"""
        found = connection.execute(query).fetchall()
    for topic, number, identity, config in found:
        partition, policy = Partition(topic, number), policy_of(json.loads(config))
        try:
            if policy.deletes:
                _expire(database, partition, policy)
            if policy.compacts:
                yield from _Compaction(database, partition, identity, policy).run()
        except NotFound:
            continue
        yield
    database.release_space()


def _expire(database: Database, partition: Partition, policy: Policy) -> None:
    oldest = now_ms() - policy.retention_ms if policy.retention_ms >= 0 else -1
    with database.writing() as connection:
        where = "FROM chunks WHERE topic = ? AND number = ?"
        excess = before = 0
        if policy.retention_bytes >= 0:
            (total,) = connection.execute(f"SELECT total(size) {where}", partition).fetchone()
            excess = total - policy.retention_bytes
        rows = connection.execute(f"SELECT stop, written, size {where} ORDER BY stop", partition)
        for stop, written, size in rows:
            if written > oldest and size > excess:
                break
            before, excess = stop, excess - size
        rows.close()
        if before:
            truncate(connection, partition, before)


class _Stored(NamedTuple):
    chunk: Chunk
    offsets: list[int]
    written: int
    size: int


class _Compaction:
    """Keeps the last record of each key. Offsets do not change."""

    def __init__(
        self, database: Database, partition: Partition, identity: str, policy: Policy
    ) -> None:
        self._database = database
        self._partition = partition
        self._identity = identity
        self._policy = policy

    def run(self) -> Iterator[None]:
        if (dirty := self._due()) is None:
            return
        latest: dict[bytes | None, int] = {}
        with self._database.reading() as connection:
            _, end = bounds(connection, self._partition)
        for stored in self._chunks(dirty, end):
            latest.update(zip(stored.chunk.keys, stored.offsets, strict=True))
            if len(latest) >= _MAX_KEYS:
                end = stored.offsets[-1] + 1
                break
            yield
        latest.pop(None, None)
        yield from self._rewrite(latest, dirty, end)

    def _due(self) -> int | None:
        """Where the records that were never compacted begin, if enough of them have gathered."""
        with self._database.reading() as connection:
            query = """SELECT compacted, total(size) FILTER (WHERE c.stop <= compacted),
                    total(size) FILTER (WHERE c.stop > compacted),
                    min(written) FILTER (WHERE c.stop > compacted)
                FROM partitions JOIN chunks c USING (topic, number)
                WHERE topic = ? AND number = ?"""
            start, clean, dirty, oldest = connection.execute(query, self._partition).fetchone()
        if not dirty:
            return None
        large = dirty >= max(clean, self._policy.segment_bytes)
        return start if large or oldest <= now_ms() - self._policy.segment_ms else None

    def _chunks(self, after: int, end: int) -> Iterator[_Stored]:
        query = """SELECT start, stop, written, data FROM chunks
            WHERE topic = ? AND number = ? AND stop > ? AND stop <= ? ORDER BY stop LIMIT 1"""
        while True:
            with self._database.reading() as connection:
                row = connection.execute(query, (*self._partition, after, end)).fetchone()
            if not row:
                return
            start, after, written, data = row
            yield _Stored(*chunks.decode(data, start), written, len(data))

    def _rewrite(self, latest: Mapping[bytes | None, int], dirty: int, end: int) -> Iterator[None]:
        """Goes from the oldest chunk on, so a tombstone never goes before what it deletes."""
        expired = now_ms() - self._policy.tombstone_ms
        kept, done, size, newest = Chunk(), 0, 0, 0
        for chunk, offsets, written, stored_size in self._chunks(0, end):
            # A tombstone survives its first compaction, as in Kafka.
            drops_tombstones = written <= expired and offsets[-1] < dirty
            rows = [
                row
                for row, (key, offset) in enumerate(zip(chunk.keys, offsets, strict=True))
                if latest.get(key, offset) <= offset
                and not (drops_tombstones and chunk.values[row] is None)
            ]
            kept.extend(chunk.select(rows))
            size += stored_size * len(rows) // len(chunk)
            newest = max(newest, written)
            if size >= MAX_CHUNK_BYTES // 2 or len(kept) >= MAX_CHUNK_RECORDS // 2:
                self._replace(range(done, offsets[-1] + 1), kept, newest)
                kept, done, size = Chunk(), offsets[-1] + 1, 0
            yield
        self._replace(range(done, end), kept, newest)

    def _replace(self, span: range, kept: Chunk, written: int) -> None:
        with self._database.writing() as connection:
            same = "SELECT 1 FROM topics WHERE identity = ?"
            if not connection.execute(same, (self._identity,)).fetchone():
                raise NotFound(f"topic {self._partition.topic} was deleted")
            connection.execute(
                "DELETE FROM chunks WHERE topic = ? AND number = ? AND stop > ? AND stop <= ?",
                (*self._partition, span.start, span.stop),
            )
            if kept.offsets:
                held = range(kept.offsets[0], kept.offsets[-1] + 1)
                data = chunks.encode(kept)
                insert_chunk(connection, self._partition, held, max(kept.timestamps), written, data)
            connection.execute(
                """UPDATE partitions SET compacted = max(compacted, ?)
                WHERE topic = ? AND number = ?""",
                (span.stop, *self._partition),
            )
