"""The lag of a query that is not reading, from its committed offsets and the topics' ends."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from tailrace.log import Follower, Log, Offsets, Partition, Record, partitions_of
from tailrace.runtime.exchange.packs import has_rows
from tailrace.runtime.queries import Query
from tailrace.runtime.tasks.layout import first_offset, internal_name, is_note_of
from tailrace.runtime.tasks.positions import read_positions

# Markers take offsets too, so messages are counted by reading them. Past this many, offsets do.
_COUNTED = 2000
_FRESH_SECONDS = 30
_OPTIONS = {"fetch.wait.max.ms": "10", "queued.max.messages.kbytes": "4096"}


class Lag(NamedTuple):
    messages: int
    oldest_ms: int | None
    """The time of the first message that waits."""

    @property
    def seconds(self) -> float:
        return 0.0 if self.oldest_ms is None else max(0.0, time.time() - self.oldest_ms / 1000)


class Backlog:
    """It is that of the whole query, on whichever nodes it runs."""

    def __init__(self, log: Log, group: str, query: Query) -> None:
        self.lag: Lag | None = None
        self._log = log
        self._group = group
        self._query = query
        self._sources = {source.topic for source in query.plan.sources}
        self._ends: Offsets = {}
        self._measured = 0.0

    def measure(self) -> None:
        log, stages = self._log, self._query.plan.stages
        inboxes = [internal_name(self._group, stage, "inbox") for stage in stages if stage.upstream]
        topics = {t.name: t for t in map(log.topic, [*self._sources, *inboxes]) if t}
        ends = log.ends(p for topic in topics.values() for p in partitions_of(topic))
        if self.lag and ends == self._ends and time.monotonic() < self._measured + _FRESH_SECONDS:
            return
        committed = read_positions(log, self._group, ends, settled=False)
        starts = {start.topic: start for start in self._query.starts}
        unread = {}
        for partition, oldest in log.starts(ends).items():
            topic, stored = topics[partition.topic], committed.get(partition)
            if stored and is_note_of(stored.note, topic):
                offset = stored.offset
            else:
                offset = first_offset(starts.get(topic.name), topic, partition.number, oldest)
            if max(offset, oldest) < ends[partition]:
                unread[partition] = max(offset, oldest)
        stops = {
            p: min(ends[p], offset + _COUNTED // len(unread) + 1) for p, offset in unread.items()
        }
        times = [record.timestamp for record in self._waiting(unread, stops)]
        uncounted = sum(ends[partition] - stop for partition, stop in stops.items())
        self.lag = Lag(len(times) + uncounted, min(times, default=None))
        self._ends, self._measured = ends, time.monotonic()

    def _waiting(self, starts: Offsets, stops: Offsets) -> Iterator[Record]:
        if not starts:
            return
        with closing(Follower(self._log, starts, options=_OPTIONS)) as follower:
            for batch in follower.read_to(stops, patience=5):
                follower.pause_only(p for p, at in follower.positions.items() if at >= stops[p])
                for record in batch.records():
                    if record.offset < stops[Partition(record.topic, record.partition)] and (
                        record.topic in self._sources or has_rows(record.value or b"")
                    ):
                        yield record
