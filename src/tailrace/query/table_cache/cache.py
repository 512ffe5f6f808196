"""A table's current rows, kept from its topic so that a lookup by key reads one entry."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from threading import Condition, local

import msgspec

from tailrace.errors import BadRecord, Unavailable
from tailrace.formats import Registry, features
from tailrace.log import Batch, Log, Partition, partition_for, partitions_of
from tailrace.log.follower import BATCH_RECORDS, Follower, FollowerThread, reached
from tailrace.query.changes import Change, ChangeDecoder
from tailrace.query.table_cache.key_range import EVERY_KEY, KeyRange, written_ranges
from tailrace.query.table_cache.store import EVERYTHING, Progress, Span, TableStore
from tailrace.runtime import values
from tailrace.schema import Row, Source
from tailrace.sources.starts import source_topic

_PATIENCE_SECONDS = 0.5
_SWEEP_SECONDS = 60
_SIGN = 1 << 63
_WINDOW_BYTES = 16
_DAY_MS = 24 * 60 * 60 * 1000


class Goal(msgspec.Struct, frozen=True):
    """How far a view must read for one query. It is fixed, so a busy topic cannot outrun it."""

    identity: str
    ends: dict[int, int]


class Behind(Exception):
    """The view has not reached the goal, and goes on reading."""

    def __init__(self, goal: Goal) -> None:
        self.goal = goal


class TableView:
    """Entries are in the order of ksqlDB's own scans: by partition, key and window."""

    def __init__(self, source: Source, log: Log, registry: Registry, path: Path) -> None:
        self.source = source
        self.error: Exception | None = None
        """Why it has stopped following its topic."""
        self.loaded = False
        """Whether it has caught up since it was opened."""
        self._patience = _PATIENCE_SECONDS
        self._log = log
        self._registry = registry
        self._decoders = local()
        self._keys_have_schema = features(source.key_format.name).infers
        self._retention_ms = _retention(source)
        self._progressed = Condition()
        self._topic = topic = source_topic(log, source.topic)
        self._store = TableStore(path, msgspec.json.encode((source, topic.identity)))
        offsets = {Partition(topic.name, n): at for n, at in self._store.progress.offsets.items()}
        self.positions = offsets
        self._reader = Follower(log, offsets, [topic])
        self._follower = FollowerThread(f"view {source.name}", self._follow, self._end)
        self._follower.start()

    def catch_up(self, goal: Goal | None = None) -> None:
        """Raises `Behind` unless it soon reaches the goal, by default all that is committed now."""
        topic = self._topic
        if goal is None or goal.identity != topic.identity:
            committed = self._log.ends(partitions_of(topic))
            goal = Goal(topic.identity, {p.number: end for p, end in committed.items()})
        ends = {Partition(topic.name, number): end for number, end in goal.ends.items()}
        with self._progressed:
            done = self._progressed.wait_for(
                lambda: self.error or reached(self.positions, ends), self._patience
            )
            # Once it is known to be far behind, no query holds a thread to find that out.
            self._patience = _PATIENCE_SECONDS if done else 0
        if not done:
            raise Behind(goal)
        if self.error:
            raise self.error
        self.loaded = True

    def get(self, key: Row, low: int | None = None, high: int | None = None) -> list[Change]:
        """The key's row, or its rows in the windows that start from `low` to `high`."""
        try:
            prefix = self._prefix(key)
        except BadRecord:
            return []
        if self.source.window:
            first = prefix if low is None else prefix + _sortable(low)
            last = prefix if high is None else prefix + _sortable(high)
            return self._changes(self._store.scan([(first, values.after_prefix(last))]))
        data = self._store.get(prefix)
        return [_stored_change(data)] if data else []

    def snapshot(
        self, keys: KeyRange = EVERY_KEY, after: Row | None = None
    ) -> tuple[dict[Partition, int], Iterator[list[Change]]]:
        """Its rows past a key in batches, and the offsets from which later changes follow."""
        start = b"" if after is None else self._entry_key(after) + b"\0"
        spans = [(max(first, start), stop) for first, stop in self._spans(keys)]
        with self._progressed:
            positions, entries = self.positions, self._store.scan(spans)
        batches = iter(lambda: list(islice(entries, BATCH_RECORDS)), [])
        return positions, map(self._changes, batches)

    def close(self) -> None:
        self._follower.stop()
        self._follower.join()
        self._store.close()

    @property
    def _decoder(self) -> ChangeDecoder:
        try:
            decoder: ChangeDecoder = self._decoders.decoder
        except AttributeError:
            decoder = self._decoders.decoder = ChangeDecoder(self.source, self._registry)
        return decoder

    def _prefix(self, key: Row) -> bytes:
        # Equal keys can be spelled in several ways and sit in several partitions, so they are
        # written again. Writing in a format with a schema would register one.
        written = values.encode(key) if self._keys_have_schema else self._decoder.keys.encode(key)
        written = written or b""
        return self._placed(partition_for(written, self.source.partitions), written)

    def _placed(self, partition: int, written: bytes) -> bytes:
        if self.source.window:
            written = written.replace(b"\0", b"\0\1") + b"\0\0"
        return partition.to_bytes(4) + written

    def _spans(self, keys: KeyRange) -> list[Span]:
        if keys == EVERY_KEY:
            return [EVERYTHING]
        ranges = written_ranges(keys, self.source.key_fields[0].type)
        past = b"\xff" * _WINDOW_BYTES + b"\0" if self.source.window else b"\0"
        return [
            (self._placed(partition, first), self._placed(partition, last) + past)
            for partition in range(self.source.partitions)
            for first, last in ranges
        ]

    def _entry_key(self, key: Row) -> bytes:
        if not self.source.window:
            return self._prefix(key)
        return self._prefix(key[:-2]) + _sortable(key[-2]) + _sortable(key[-1])

    def _changes(self, entries: Iterable[tuple[bytes, bytes]]) -> list[Change]:
        return [_stored_change(data) for key, data in entries if not self._has_expired(key)]

    def _has_expired(self, entry_key: bytes) -> bool:
        if self._retention_ms is None:
            return False
        is_session = self.source.window and self.source.window.kind == "SESSION"
        bound = int.from_bytes(entry_key[-8:] if is_session else entry_key[-16:-8]) - _SIGN
        return bound <= self._store.progress.stream_time - self._retention_ms

    def _follow(self) -> None:
        swept = time.monotonic()
        for batch in self._follower.batches(self._reader):
            if self._reader.positions != self.positions:
                self._store_batch(batch)
                if self._retention_ms is not None and time.monotonic() - swept > _SWEEP_SECONDS:
                    self._sweep()
                    swept = time.monotonic()

    def _store_batch(self, batch: Batch) -> None:
        entries: dict[bytes, bytes | None] = {}
        stream_time = self._store.progress.stream_time
        for record in batch.records():
            if change := self._decoder.decode_one(record):
                stored = None if change.deleted else values.encode(change)
                entries[self._entry_key(change.key)] = stored
                stream_time = max(stream_time, record.timestamp)
        positions = dict(self._reader.positions)
        offsets = {partition.number: offset for partition, offset in positions.items()}
        with self._progressed:
            definition = self._store.progress.definition
            self._store.write(entries.items(), Progress(definition, offsets, stream_time))
            self.positions = positions
            self._progressed.notify_all()

    def _sweep(self) -> None:
        expired = ((key, None) for key, _ in self._store.scan() if self._has_expired(key))
        while entries := list(islice(expired, BATCH_RECORDS)):
            self._store.write(entries, self._store.progress)

    def _end(self, error: Exception | None) -> None:
        with self._progressed:
            self.error = error or Unavailable(f"{self.source.name} was changed or dropped")
            self._progressed.notify_all()
        self._reader.close()


def _stored_change(data: bytes) -> Change:
    key, row, deleted, partition, offset = values.decode(data)
    return Change(tuple(key), tuple(row), deleted, partition, offset)


def _sortable(time_ms: int) -> bytes:
    return (min(max(time_ms, -_SIGN), _SIGN - 1) + _SIGN).to_bytes(8)


def _retention(source: Source) -> int | None:
    """How long a query's windows can be read. A declared table keeps what its topic keeps."""
    if not (window := source.window) or not source.derived:
        return None
    return window.retention_ms or _DAY_MS + (window.size_ms or 0)
