"""How far every feed has read its source, in a compacted topic that each node follows.

A position moves in the transaction that carries its rows, and only from where its writer believes
it to be. So no message lands twice, whoever believes that it owns a partition, and whichever Kafka
cluster the source is on.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from typing import NamedTuple

from msgspec import Struct, field

from tailrace.cluster.replication.transactions import CLAIM_SECONDS, Contended, Transaction
from tailrace.cluster.stored import digest, pack, unpack
from tailrace.errors import Fenced
from tailrace.log import (
    Follower,
    FollowerThread,
    Log,
    Offsets,
    Partition,
    Record,
    partition_for,
    partitions_of,
    reached,
)

Place = tuple[str, int]
"""A topic's identity, and an offset in it."""

_PARTITIONS = 8
_CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(16 << 20), "segment.ms": "3600000"}


class Reader(NamedTuple):
    feed: str
    group: str = ""
    """Its consumer group, if it has one."""
    shares: bool = False
    """Whether partitions may pass between it and the other feeds of its group."""
    shard: tuple[int, int] | None = None
    """Its shard's index and their count, if all shards of the feed read all partitions."""

    def feed_of(self, partition: Partition) -> str:
        """Under which name its position is kept. The feed's own is for the partition's shard."""
        index, count = self.shard or (0, 1)
        return self.feed if partition.number % count == index else self.shard_feed

    @property
    def shard_feed(self) -> str:
        return f"{self.feed}/{self.shard[0] if self.shard else 0}"


class Move(NamedTuple):
    reader: Reader
    after: Mapping[Partition, Place]
    before: Mapping[Partition, Place] | None
    """A partition that is left out must have no position yet. None moves from anywhere."""


class _Moved(Struct, frozen=True, omit_defaults=True):
    feed: str
    group: str = field(name="pool")
    places: dict[Partition, Place]
    reset: bool
    also: "_Moved | None" = None
    """In the partitions of other shards. A claim is one record, so it holds both."""

    @classmethod
    def of(cls, reader: Reader, places: dict[Partition, Place], reset: bool) -> "_Moved":
        own = {p: place for p, place in places.items() if reader.feed_of(p) == reader.feed}
        others = {p: place for p, place in places.items() if p not in own}
        also = cls(reader.shard_feed, "", others, False) if others else None
        # A reset moves every shard.
        return cls(reader.feed, reader.group, places if reset else own, reset, also)

    @property
    def key(self) -> bytes:
        key = digest(self.feed, self.group, sorted(map(tuple, self.places))).encode()
        return key + self.also.key if self.also else key

    def each(self) -> Iterator[tuple[str, str, Partition, Place]]:
        for partition, place in self.places.items():
            yield self.feed, self.group, partition, place
        if self.also:
            yield from self.also.each()


class _Known(NamedTuple):
    place: Place
    written_at: int
    """Its offset in our topic, or -1 for a starting point, which yields to the group's position."""


class Positions:
    """Thread-safe."""

    def __init__(self, log: Log, topic: str) -> None:
        self._log = log
        self._partitions = partitions_of(log.create_topic(topic, _PARTITIONS, config=_CONFIG))
        self._read: Offsets = dict.fromkeys(self._partitions, 0)
        self._lock = threading.Lock()
        self._of_feed: defaultdict[str, dict[Partition, _Known]] = defaultdict(dict)
        self._of_group: dict[tuple[str, Partition, str], _Known] = {}
        self._resets: Counter[str] = Counter()
        self._follower = FollowerThread("offsets", self._follow)
        self._follower.start()

    def of(self, reader: Reader) -> dict[Partition, Place]:
        places = {}
        with self._lock:
            known = (
                (partition, own)
                for feed in (reader.feed, reader.shard_feed)
                for partition, own in self._of_feed.get(feed, {}).items()
                if reader.feed_of(partition) == feed
            )
            for partition, own in known:
                shared = self._of_group.get((reader.group, partition, own.place[0]), own)
                is_later = reader.shares and shared.written_at > own.written_at
                places[partition] = (shared if is_later else own).place
        return places

    def resets(self, reader: Reader) -> int:
        """Counts the times that SYSTEM RESET CONSUME OFFSET has set its positions."""
        return self._resets[reader.feed] + reader.shares * self._resets[reader.group]

    def write(self, transaction: Transaction, move: Move) -> dict[Partition, int]:
        """Raises `Fenced` if `move.before` is stale. Gives the end offsets to pass to `reach`."""
        reader, ends = move.reader, {}
        for own, places in sorted(self._by_partition(move.after).items()):
            moved = _Moved.of(reader, places, move.before is None)
            ends[own] = (claim := transaction.claim(own, pack(moved), moved.key)) + 1
            if not self.reach({own: claim}, CLAIM_SECONDS):
                raise Contended(self._follower.error or "another node's commit has not ended")
        stored, before = self.of(reader), move.before
        if before is not None and any(stored.get(p) != before.get(p) for p in move.after):
            raise Fenced("the offsets have moved since this block was read")
        return ends

    def reach(self, ends: Mapping[Partition, int], seconds: float) -> bool:
        self._follower.notify()
        return self._follower.wait(lambda: reached(self._read, ends), seconds)

    def catch_up(self, seconds: float) -> bool:
        return self.reach(self._log.ends(self._partitions, uncommitted=True), seconds)

    def close(self) -> None:
        self._follower.stop()
        self._follower.join()

    def _by_partition(
        self, places: Mapping[Partition, Place]
    ) -> dict[Partition, dict[Partition, Place]]:
        """All positions in one source topic go to one partition, so that they have one order."""
        grouped: defaultdict[Partition, dict[Partition, Place]] = defaultdict(dict)
        for partition, (identity, offset) in places.items():
            own = self._partitions[partition_for(partition.topic.encode(), _PARTITIONS)]
            grouped[own][partition] = identity, offset
        return grouped

    def _follow(self) -> None:
        with closing(Follower(self._log, self._read)) as follower:
            for batch in self._follower.batches(follower, 4096):
                for record in batch.records():
                    self._take(record)
                if (read := follower.positions) != self._read:
                    self._read = read
                    self._follower.notify()

    def _take(self, record: Record) -> None:
        moved: _Moved = unpack(record.value, _Moved, f"a record in {record.topic}")
        with self._lock:
            for feed, group, partition, place in moved.each():
                known = _Known(place, record.offset if group else -1)
                self._of_feed[feed][partition] = known
                if group:
                    self._of_group[group, partition, place[0]] = known
            if moved.reset:
                self._resets.update(filter(None, (moved.feed, moved.group)))


def copy_positions(
    log: Log,
    topic: str,
    records: Iterable[Record],
    move: Callable[[Partition, Place], tuple[Partition, Place]],
) -> None:
    """Makes a service's topic of positions anew, from the records of another's."""
    latest: dict[tuple[str, str, Partition, str], Place] = {}
    for record in records:
        moved: _Moved = unpack(record.value, _Moved, f"a record in {record.topic}")
        for feed, group, partition, place in moved.each():
            # They keep the order of their last writes, which decides within a consumer group.
            latest.pop(name := (feed, group, partition, place[0]), None)
            latest[name] = place
    log.delete_topic(topic)
    log.create_topic(topic, _PARTITIONS, config=_CONFIG)
    with closing(log.producer()) as producer:
        for (feed, group, old, _), place in latest.items():
            partition, place = move(old, place)
            moved = _Moved(feed, group, {partition: place}, reset=False)
            own = partition_for(partition.topic.encode(), _PARTITIONS)
            producer.send(topic, [pack(moved)], [moved.key], partition=own)
        producer.flush()
