"""Scalable push: one reader of a query's output, fanned out to any number of subscribers.

Subscribers queue the same decoded chunks, so a row is held once however many wait for it. The
reader keeps pace with the fastest of them, and one that falls too far behind is ended.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from threading import Condition
from typing import NamedTuple

from tailrace.errors import LimitExceeded, Unavailable
from tailrace.log import Log, Offsets, partitions_of
from tailrace.log.follower import POLL_SECONDS, Follower, FollowerThread
from tailrace.query.passed_over import ReportingReader
from tailrace.query.table_cache.cache import Behind, Goal, TableCache
from tailrace.sources.reader import Change
from tailrace.sources.starts import source_topic

# When no subscriber has read for this long, none of them is worth waiting for.
_STALL_SECONDS = 5
_BYTES_A_ROW = 1024


class Chunk(NamedTuple):
    changes: Sequence[Change]
    weight: int


class Subscription:
    """One subscriber's queue."""

    def __init__(self, changed: Condition) -> None:
        self.wake: Callable[[], None] = lambda: None
        self.backlog = 0
        self.last_read = time.monotonic()
        self._changed = changed
        self._chunks: deque[Chunk] = deque()
        self._floors: dict[int, int] = {}
        self._ended = False
        self._error: Exception | None = None

    def skip_to(self, offsets: Offsets) -> None:
        """Leaves out records before these offsets, which the shared reader may still deliver."""
        self._floors = {partition.number: offset for partition, offset in offsets.items()}

    def take(self) -> Sequence[Change] | None:
        """The next changes, none if there are none yet, or None at the end."""
        with self._changed:
            self.last_read = time.monotonic()
            if self._error:
                raise self._error
            if not self._chunks:
                return None if self._ended else ()
            chunk = self._chunks.popleft()
            self.backlog -= chunk.weight
            self._changed.notify()
            if self._chunks or self._ended:
                self.wake()
        floors = self._floors
        return [c for c in chunk.changes if c.offset >= floors.get(c.partition, 0)]

    def offer(self, chunk: Chunk) -> None:
        self._chunks.append(chunk)
        self.backlog += chunk.weight
        if len(self._chunks) == 1:
            self.wake()

    def end(self, error: Exception | None) -> None:
        self._ended, self._error = True, error
        if error:
            self._chunks.clear()
        self.wake()


class SharedReader:
    """Reads from the end of a topic until its last subscriber leaves.

    For a table, `cache` gives the node's cache of it, as the table is now defined.
    """

    def __init__(
        self, log: Log, decoder: ReportingReader, max_backlog: int, cache: Callable[[], TableCache]
    ) -> None:
        self._topic = topic = source_topic(log, decoder.source.topic)
        self._cache = cache
        self._decoder = decoder
        self._max_backlog = max_backlog
        self._changed = Condition()
        self._subscriptions: set[Subscription] = set()
        self._reader = Follower(log, log.ends(partitions_of(topic)), [topic])
        self._follower = FollowerThread(f"shared {topic.name}", self._fan_out, self._end)
        self._started = False

    def __len__(self) -> int:
        return len(self._subscriptions)

    def subscribe(self) -> Subscription | None:
        """None once the feed has stopped."""
        with self._changed:
            if self._follower.stopping.is_set():
                return None
            subscription = Subscription(self._changed)
            self._subscriptions.add(subscription)
            if not self._started:
                self._started = True
                self._follower.start()
            return subscription

    def leave(self, subscription: Subscription) -> None:
        with self._changed:
            self._subscriptions.discard(subscription)
            if not self._subscriptions:
                self._follower.stop()
            self._changed.notify()

    def close(self) -> None:
        self._follower.stop()
        self._follower.join()

    def _fan_out(self) -> None:
        for batch in self._follower.batches(self._reader):
            if not len(batch):
                continue
            size = sum(map(len, filter(None, batch.values())))
            changes = self._decoder.accepted(batch)
            if self._decoder.source.kind == "TABLE" and len(self._reader.positions) > 1:
                changes = self._current(changes)
            chunk = Chunk(changes, max(len(changes), size // _BYTES_A_ROW))
            with self._changed:
                while self._is_ahead_of_everyone():
                    self._changed.wait(POLL_SECONDS)
                self._publish(chunk)

    def _current(self, changes: list[Change]) -> list[Change]:
        """A record that loses to another partition's gives way to that one, in its own place."""
        if not changes or not (cache := self._caught_up_cache()) or not cache.has_moved_keys:
            return changes
        if cache.source != self._decoder.source:
            raise Unavailable(f"{cache.source.name} was changed", hint="run the query again")
        for at, (current, *_) in cache.moved(changes).items():
            if (own := changes[at]).partition != current.partition:
                changes[at] = current._replace(partition=own.partition, offset=own.offset)
        return changes

    def _caught_up_cache(self) -> TableCache | None:
        """Waits until the cache has read as far as this reader. None once that is stopped."""
        positions = self._reader.positions.items()
        goal = Goal(self._topic.identity, {partition.number: at for partition, at in positions})
        while not self._follower.stopping.is_set():
            try:
                (cache := self._cache()).catch_up(goal)
                return cache
            except (Behind, Unavailable):
                self._follower.stopping.wait(POLL_SECONDS)
        return None

    def _is_ahead_of_everyone(self) -> bool:
        if self._follower.stopping.is_set():
            return False
        if any(s.backlog <= self._max_backlog // 10 for s in self._subscriptions):
            return False
        return any(time.monotonic() - s.last_read < _STALL_SECONDS for s in self._subscriptions)

    def _publish(self, chunk: Chunk) -> None:
        for subscription in list(self._subscriptions):
            if subscription.backlog <= self._max_backlog:
                subscription.offer(chunk)
                continue
            self.leave(subscription)
            subscription.end(
                LimitExceeded(
                    f"the client fell more than {self._max_backlog:,} rows behind, "
                    "so its push query was ended",
                    hint="read faster, or raise ksql.query.push.v2.max.backlog.rows",
                )
            )

    def _end(self, error: Exception | None) -> None:
        with self._changed:
            self._follower.stop()
            while self._subscriptions:
                self._subscriptions.pop().end(error)
        self._reader.close()
