"""A table's current rows, kept from its topic so that a lookup by key reads one entry."""

import time
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import chain, compress, islice
from pathlib import Path
from threading import Condition

import msgspec

from tailrace.days import DAY_MS
from tailrace.errors import BadRecord, Unavailable
from tailrace.formats import Registry
from tailrace.log import Batch, Log, Offsets, Partition, partitions_of
from tailrace.log.follower import BATCH_RECORDS, Follower, FollowerThread, reached
from tailrace.query.passed_over import LetterWriter, PassedOver, ReportingReader
from tailrace.query.table_cache.key_range import EVERY_KEY, KeyRange, written_ranges
from tailrace.query.table_cache.placement import Placement, Share, partition_of, start_of
from tailrace.query.table_cache.store import Progress, Span, TableStore, deletion_notes
from tailrace.runtime import values
from tailrace.schema import Row, Source
from tailrace.sources.latest import TOMBSTONE_MS, Last, with_record
from tailrace.sources.reader import Change
from tailrace.sources.starts import source_topic
from tailrace.sources.times import clocks_of, wall_clock_ms

_PATIENCE_SECONDS = 0.5
_SWEEP_SECONDS = 60
_SIGN = 1 << 63
_WINDOW_BYTES = 16


class Goal(msgspec.Struct, frozen=True):
    """How far a cache must read for one query. It is fixed, so a busy topic cannot outrun it."""

    identity: str
    ends: dict[int, int]


class Behind(Exception):
    """The cache has not reached the goal, and goes on reading."""

    def __init__(self, goal: Goal) -> None:
        self.goal = goal


class TableCache:
    """Entries are in the order of ksqlDB's own scans: by partition, key and window.

    An entry lists the key's last record in each partition that has one, the current one first.
    """

    def __init__(
        self,
        source: Source,
        log: Log,
        registry: Registry,
        letters: LetterWriter,
        path: Path,
        share: Share = None,
    ) -> None:
        self.share = share
        """The keys that it keeps. It reads the whole topic, since they may be anywhere."""
        self.source = source
        self.error: Exception | None = None
        """Why it has stopped following its topic."""
        self.loaded = False
        """Whether it has caught up since it was opened."""
        self._patience = _PATIENCE_SECONDS
        self._log = log
        self._placement = Placement(source, registry)
        self._prefix = self._placement.prefix
        self._retention_ms = _retention(source)
        self._progressed = Condition()
        self._topic = topic = source_topic(log, source.topic)
        self._store = TableStore(path, msgspec.json.encode((source, topic.identity)), self._fail)
        self._record_reader = ReportingReader(source, registry, letters, copy(self.passed_over))
        offsets = {Partition(topic.name, n): at for n, at in self._store.progress.offsets.items()}
        self._reader = Follower(log, offsets, [topic])
        self.positions: Offsets = self._reader.positions
        self._follower = FollowerThread(f"cache {source.name}", self._follow, self._end)
        self._follower.start()

    @property
    def passed_over(self) -> PassedOver:
        """Of all the records that it has read. It is replaced, never changed."""
        return self._store.progress.passed_over

    @property
    def has_moved_keys(self) -> bool:
        """Whether any key has had records in two partitions."""
        return self._store.progress.has_moved_keys

    def wait_for(self, goal: Goal) -> None:
        """Waits for as long as it takes, unless the cache fails or is closed."""
        self._require_same_topic(goal.identity)
        while not self._reaches(goal, _SWEEP_SECONDS):
            pass

    def _require_same_topic(self, identity: str) -> None:
        if identity != self._topic.identity:
            self._follower.stop()
            self._end(Unavailable(f"the topic '{self._topic.name}' was deleted and created again"))

    def _reaches(self, goal: Goal, seconds: float) -> bool:
        ends = {Partition(self._topic.name, number): end for number, end in goal.ends.items()}
        if not ends.keys() <= self.positions.keys():
            self._reader.check_topics_soon()
        with self._progressed:
            self._progressed.wait_for(lambda: self.error or reached(self.positions, ends), seconds)
        if self.error:
            raise self.error
        return reached(self.positions, ends)

    def catch_up(self, goal: Goal | None = None) -> None:
        """Raises `Behind` unless it soon reaches the goal, by default all that is committed now."""
        if goal is None or goal.identity != self._topic.identity:
            topic = source_topic(self._log, self._topic.name)
            committed = self._log.ends(partitions_of(topic))
            goal = Goal(topic.identity, {p.number: end for p, end in committed.items()})
            self._require_same_topic(topic.identity)
            if topic.identity != self._topic.identity:
                raise Behind(goal)  # Whoever asks again gets a new cache.
        done = self._reaches(goal, self._patience)
        # Once it is known to be far behind, no query holds a thread to find that out.
        self._patience = _PATIENCE_SECONDS if done else 0
        if not done:
            raise Behind(goal)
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
        return self._changes([(prefix, data)] if (data := self._store.get(prefix)) else [])

    def holds(self, key: Row) -> bool:
        try:
            return self.share is None or partition_of(self._prefix(key)) in self.share
        except BadRecord:
            return True

    def moved(self, changes: list[Change]) -> dict[int, list[Change]]:
        """For each change of a key in several partitions, their last ones, the current first."""
        if not self.has_moved_keys:
            return {}
        stored = self._store.get_many([self._entry_key(change.key) for change in changes])
        entries: list[list[Last]] = [values.decode(data) if data else [] for data in stored]
        several = ((at, lasts) for at, lasts in enumerate(entries) if len(lasts) > 1)
        return {at: list(map(_stored_change, lasts)) for at, lasts in several}

    def snapshot(
        self, keys: KeyRange = EVERY_KEY, after: Row | None = None, partitions: Share = None
    ) -> tuple[Offsets, Iterator[list[Change]]]:
        """Its rows past a key in batches, and the offsets from which later changes follow."""
        start = b"" if after is None else self._entry_key(after) + b"\0"
        spans = [(max(first, start), stop) for first, stop in self._spans(keys, partitions)]
        with self._progressed:
            positions, entries = self.positions, self._store.scan(spans)
        batches = iter(lambda: list(islice(entries, BATCH_RECORDS)), [])
        return positions, map(self._changes, batches)

    def close(self) -> None:
        self._follower.stop()
        self._follower.join()
        self._store.close()

    def _spans(self, keys: KeyRange, partitions: Share) -> list[Span]:
        numbers = range(self.source.partitions) if partitions is None else sorted(partitions)
        if keys == EVERY_KEY:
            return [(start_of(number), start_of(number + 1)) for number in numbers]
        placed = self._placement.placed
        ranges = written_ranges(keys, self.source.key_fields[0].type)
        past = b"\xff" * _WINDOW_BYTES + b"\0" if self.source.window else b"\0"
        return [
            (placed(partition, first), placed(partition, last) + past)
            for partition in numbers
            for first, last in ranges
        ]

    def _entry_key(self, key: Row) -> bytes:
        if not self.source.window:
            return self._prefix(key)
        return self._prefix(key[:-2]) + _sortable(key[-2]) + _sortable(key[-1])

    def _changes(self, entries: Iterable[tuple[bytes, bytes]]) -> list[Change]:
        live = (data for key, data in entries if not self._has_expired(key))
        changes = (_stored_change(values.decode(data)[0]) for data in live)
        return [change for change in changes if not change.deleted]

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
            if time.monotonic() - swept > _SWEEP_SECONDS:
                self._sweep()
                swept = time.monotonic()

    def _store_batch(self, batch: Batch) -> None:
        changes, before = self._record_reader.accepted(batch), self._store.progress
        keys = [self._entry_key(change.key) for change in changes]
        times = clocks_of([change.written for change in changes], 0, wall_clock_ms())
        if self.share is not None:
            kept = [partition_of(key) in self.share for key in keys]
            keys, changes = list(compress(keys, kept)), list(compress(changes, kept))
        stored = zip(keys, self._store.get_many(keys), strict=True)
        entries: dict[bytes, list[Last]] = {k: values.decode(v) if v else [] for k, v in stored}
        for key, change in zip(keys, changes, strict=True):
            entries[key] = with_record(entries[key], _as_stored(change))
        positions = self._reader.positions
        progress = Progress(
            before.definition,
            {partition.number: offset for partition, offset in positions.items()},
            max([before.stream_time, *times]),
            before.has_moved_keys or any(len(lasts) > 1 for lasts in entries.values()),
            copy(self._record_reader.passed_over),
        )
        deleted = [key for key, change in zip(keys, changes, strict=True) if change.deleted]
        encoded = [(key, values.encode(lasts)) for key, lasts in entries.items()]
        with self._progressed:
            self._store.write([*encoded, *deletion_notes(deleted, wall_clock_ms())], progress)
            self.positions = positions
            self._progressed.notify_all()

    def _sweep(self) -> None:
        """Removes expired windows, and keys that have long been deleted in every partition."""
        unwanted: Iterator[bytes] = iter(())
        if self._retention_ms is not None:
            unwanted = (key for key, _ in self._store.scan() if self._has_expired(key))
        if reached(self.positions, self._reader.known_ends()):
            unwanted = chain(unwanted, self._long_deleted())
        while keys := list(islice(unwanted, BATCH_RECORDS)):
            self._store.write(((key, None) for key in keys), self._store.progress)

    def _long_deleted(self) -> Iterator[bytes]:
        for note, key in self._store.deleted_before(wall_clock_ms() - TOMBSTONE_MS):
            data = self._store.get(key)
            if data and all(_stored_change(last).deleted for last in values.decode(data)):
                yield key
            yield note

    def _fail(self, error: Exception) -> None:
        self.error = self.error or error
        self._follower.stop()

    def _end(self, error: Exception | None) -> None:
        with self._progressed:
            self.error = (
                self.error or error or Unavailable(f"{self.source.name} was changed or dropped")
            )
            self._progressed.notify_all()
        self._reader.close()


def _as_stored(change: Change) -> Last:
    return [change.written, change.partition, change.key, change.row, change.deleted, change.offset]


def _stored_change(last: Last) -> Change:
    written, partition, key, row, deleted, offset = last
    return Change(tuple(key), tuple(row), deleted, partition, offset, written)


def _sortable(time_ms: int) -> bytes:
    return (min(max(time_ms, -_SIGN), _SIGN - 1) + _SIGN).to_bytes(8)


def _retention(source: Source) -> int | None:
    """How long a query's windows can be read. A declared table keeps what its topic keeps."""
    if not (window := source.window) or not source.derived:
        return None
    return window.retention_ms or DAY_MS + (window.size_ms or 0)
