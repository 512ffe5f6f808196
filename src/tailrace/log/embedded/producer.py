"""Writes to embedded topics. A transaction is held aside, and appended in one step at commit."""

import random
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import IO, NamedTuple

from tailrace.errors import Fenced, LimitExceeded
from tailrace.log.batch import Headers, Partition
from tailrace.log.embedded import chunks, wakeups
from tailrace.log.embedded.chunks import Chunk
from tailrace.log.embedded.consumer import EmbeddedConsumer
from tailrace.log.embedded.database import (
    Database,
    bounds,
    insert_chunk,
    now_ms,
    partition_count,
)
from tailrace.log.interface import MAX_RECORD_BYTES, Consumer, Offsets, partition_for

_MEMORY_BYTES = 16 << 20


class _Sealed(NamedTuple):
    """An encoded chunk that waits in the spool."""

    partition: Partition
    records: int
    max_timestamp: int
    size: int


class EmbeddedProducer:
    def __init__(
        self, database: Database, transactional_id: str | None, options: Mapping[str, str]
    ) -> None:
        self._database = database
        self._id = transactional_id
        self._limit = int(options.get("message.max.bytes", MAX_RECORD_BYTES))
        self._open: dict[Partition, Chunk] = defaultdict(Chunk)
        self._open_bytes = 0
        self._sealed: list[_Sealed] = []
        self._spool: IO[bytes] | None = None
        self._counts: dict[str, int] = {}
        self._written: dict[Partition, int] = {}
        self._in_transaction = False
        self._epoch = 0 if transactional_id is None else self._take_id()

    def _take_id(self) -> int:
        with self._database.writing() as connection:
            # The epoch is no counter, which would repeat itself once the id's row is deleted.
            epoch = random.SystemRandom().getrandbits(63)
            connection.execute("INSERT OR REPLACE INTO writers VALUES (?, ?)", (self._id, epoch))
        return epoch

    def send(
        self,
        topic: str,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        *,
        partition: int | Sequence[int] | None = None,
        timestamps: Sequence[int] | None = None,
        headers: Sequence[Headers] | None = None,
    ) -> None:
        assert self._in_transaction or self._id is None, "send comes between begin and commit"
        if not values:
            return
        chunk = Chunk(
            [None] * len(values) if keys is None else list(keys),
            list(values),
            [now_ms()] * len(values) if timestamps is None else list(timestamps),
            [list(each) for each in headers] if headers and any(headers) else None,
        )
        sizes = chunk.sizes()
        if max(sizes) > self._limit:
            raise LimitExceeded(
                f"cannot write to topic {topic}: a record of {max(sizes)} bytes is past the limit "
                f"of {self._limit}"
            )
        for number, part in self._place(topic, chunk, partition).items():
            self._open[Partition(topic, number)].extend(part)
        self._open_bytes += sum(sizes) + 64 * len(sizes)
        if self._open_bytes > _MEMORY_BYTES:
            self._seal()
            self.flush()

    def _place(
        self, topic: str, chunk: Chunk, places: int | Sequence[int] | None
    ) -> dict[int, Chunk]:
        count = self._counts.get(topic, 0)
        highest = max(places) if isinstance(places, Sequence) else places or 0
        if count <= highest:
            with self._database.reading() as connection:
                bounds(connection, Partition(topic, highest))
                count = self._counts[topic] = partition_count(connection, topic)
        if isinstance(places, int) or count == 1:
            return {highest: chunk}
        if places is None:
            keyless = random.randrange(count)
            places = [keyless if key is None else partition_for(key, count) for key in chunk.keys]
        rows: dict[int, list[int]] = defaultdict(list)
        for row, number in enumerate(places):
            rows[number].append(row)
        return {number: chunk.select(chosen) for number, chosen in rows.items()}

    def _seal(self) -> None:
        if self._spool is None:
            self._spool = tempfile.SpooledTemporaryFile(  # noqa: SIM115
                2 * _MEMORY_BYTES, dir=str(self._database.folder)
            )
        for partition, chunk in self._open.items():
            for piece in chunk.pieces():
                size = self._spool.write(chunks.encode(piece))
                self._sealed.append(_Sealed(partition, len(piece), max(piece.timestamps), size))
        self._open.clear()
        self._open_bytes = 0

    def flush(self) -> dict[Partition, int]:
        if self._id is None and (self._open or self._sealed):
            self.commit()
        return dict(self._written)

    def begin(self) -> None:
        assert self._id is not None, "a transaction needs a transactional id"
        self._in_transaction = True

    def commit(
        self,
        offsets: Offsets | None = None,
        consumer: Consumer | None = None,
        notes: Mapping[Partition, str] | None = None,
    ) -> None:
        try:
            self._seal()
            with self._database.writing() as connection:
                self._check_epoch(connection)
                if offsets:
                    assert isinstance(consumer, EmbeddedConsumer), "offsets need their consumer"
                    consumer.store(connection, offsets, notes or {})
                written = self._append(connection)
                listeners = wakeups.listening_to(connection, {p.topic for p in written})
        finally:
            self.abort()
        self._written |= written
        wakeups.wake(self._database.folder, listeners)

    def _check_epoch(self, connection: sqlite3.Connection) -> None:
        query = "SELECT epoch FROM writers WHERE id = ?"
        if self._id and connection.execute(query, (self._id,)).fetchone() != (self._epoch,):
            raise Fenced(f"another producer has taken the transactional id {self._id}")

    def _append(self, connection: sqlite3.Connection) -> dict[Partition, int]:
        assert self._spool is not None
        self._spool.seek(0)
        ends: dict[Partition, int] = {}
        for partition, records, max_timestamp, size in self._sealed:
            start = ends.get(partition) or bounds(connection, partition)[1]
            ends[partition] = start + records
            offsets, data = range(start, start + records), self._spool.read(size)
            insert_chunk(connection, partition, offsets, max_timestamp, now_ms(), data)
        connection.executemany(
            "UPDATE partitions SET stop = ? WHERE topic = ? AND number = ?",
            [(end, *partition) for partition, end in ends.items()],
        )
        return ends

    def abort(self) -> None:
        if self._spool is not None:
            self._spool.close()
        self._spool, self._sealed, self._open_bytes = None, [], 0
        self._open.clear()
        self._counts.clear()
        self._in_transaction = False

    def close(self) -> None:
        self.flush()
        self.abort()
