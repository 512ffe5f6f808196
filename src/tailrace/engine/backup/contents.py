"""What a backup of a service on Kafka holds beside its shards' tables, and its copies of topics."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from tailrace.cluster.membership.members import NodeName
from tailrace.errors import Unavailable
from tailrace.log import Batch, Follower, Log, Partition, Record, Topic, partitions_of
from tailrace.log.retention import wanted_retention
from tailrace.plan.changes import Change
from tailrace.sources.starts import Start
from tailrace.versioned import decode_versioned
from tailrace.warehouse.names import TableName

VERSION = 1
FOLDER = "restoring"
"""In a restored data directory, until the node has started from it."""

_MANIFEST = "service.json"
_LENGTH_BYTES = 8
_RUN_RECORDS = 4096
_KEPT_SETTINGS = (
    "cleanup.policy",
    "delete.retention.ms",
    "max.message.bytes",
    "message.timestamp.type",
    "min.compaction.lag.ms",
    "retention.bytes",
    "retention.ms",
    "segment.bytes",
)
_decode_run = msgspec.msgpack.Decoder(list[Record]).decode

Role = Literal["source", "result", "internal"]


class SavedTopic(Struct, kw_only=True):
    name: str
    identity: str
    partitions: int
    settings: dict[str, str]
    role: Role
    """A result is written by a persistent query, and a source by anyone else."""
    has_records: bool = True
    unread_from: tuple[int, ...] = ()
    """Of an inbox, by partition. Earlier records are already in the query's state."""


class SavedFeed(Struct, frozen=True):
    """A HaKafka table, and the identity of each topic that it reads."""

    table: TableName
    topics: dict[str, str]


class Service(Struct, kw_only=True):
    id: str
    """Of this backup."""
    service_id: str
    replicated: bool
    nodes: list[NodeName]
    """Those that gave their tables, one of each shard."""
    commands: int
    """How many had been accepted."""
    catalog: Change
    """Puts every stream, table and query as it was."""
    starts: dict[str, tuple[Start, ...]]
    """How far each query had read its sources."""
    feeds: list[SavedFeed]
    topics: list[SavedTopic]
    version: int = VERSION

    def save(self, folder: Path) -> None:
        (folder / _MANIFEST).write_bytes(msgspec.json.encode(self))


def load_service(folder: Path) -> Service:
    path = folder / _MANIFEST
    return decode_versioned(path.read_bytes(), Service, VERSION, str(path))


def shard_folder(folder: Path, shard: int) -> Path:
    return folder / f"shard-{shard}"


def describe(log: Log, topic: Topic, role: Role) -> SavedTopic:
    found = log.settings(topic.name)
    settings = {name: found[name] for name in _KEPT_SETTINGS if name in found}
    if (retention := wanted_retention(int(settings.pop("retention.ms", -1)))) is not None:
        settings["retention.ms"] = str(retention)
    return SavedTopic(
        name=topic.name,
        identity=topic.identity,
        partitions=topic.partitions,
        settings=settings,
        role=role,
    )


class _Run(NamedTuple):
    last_offset: int
    records_before: int
    at: int


class TopicFile:
    """A topic's committed records, as runs that each belong to one partition."""

    def __init__(self, folder: Path, topic: SavedTopic) -> None:
        self.topic = topic
        self._path = folder / "topics" / topic.name
        self._copied: dict[Partition, int] = {}

    def extend(self, log: Log, *, uncommitted: bool = False) -> None:
        """Adds what has been written since the last call. `uncommitted` waits for open writes."""
        now = log.topic(self.topic.name)
        if now is None or now.identity != self.topic.identity:
            raise Unavailable(f"the topic {self.topic.name} was deleted during the backup")
        self.topic.partitions = now.partitions
        ends = log.ends(partitions_of(now), uncommitted=uncommitted)
        starts = {p: max(oldest, self._copied.get(p, 0)) for p, oldest in log.starts(ends).items()}
        if all(starts[partition] >= end for partition, end in ends.items()):
            return
        self._path.parent.mkdir(exist_ok=True)
        with closing(Follower(log, starts, [now])) as follower, self._path.open("ab") as file:
            for batch in follower.read_to(ends, _RUN_RECORDS):
                for partition, run in batch.by_partition().items():
                    if wanted := [r for r in run.records() if r.offset < ends.get(partition, 0)]:
                        data = msgspec.msgpack.encode(wanted)
                        file.write(len(data).to_bytes(_LENGTH_BYTES) + data)
                        self._copied[partition] = wanted[-1].offset + 1
        self._copied |= ends

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)

    def runs(self) -> Iterator[Batch]:
        first = dict(enumerate(self.topic.unread_from))
        for _, records in self._stored(0):
            if unread := [r for r in records if r.offset >= first.get(r.partition, 0)]:
                yield Batch.of(unread)

    def records(self) -> Iterator[Record]:
        return (record for run in self.runs() for record in run.records())

    def records_before(self, partition: int, offset: int) -> int:
        """What an offset becomes in a topic that was filled from this file, and so has no gaps."""
        runs: Sequence[_Run] = self._index[partition]
        if not runs:
            return 0
        run = runs[min(bisect_left(runs, (offset,)), len(runs) - 1)]
        _, records = next(self._stored(run.at))
        return run.records_before + sum(record.offset < offset for record in records)

    @cached_property
    def _index(self) -> defaultdict[int, list[_Run]]:
        index, counts = defaultdict[int, list[_Run]](list), defaultdict[int, int](int)
        for at, records in self._stored(0):
            last = records[-1]
            index[last.partition].append(_Run(last.offset, counts[last.partition], at))
            counts[last.partition] += len(records)
        return index

    def _stored(self, at: int) -> Iterator[tuple[int, list[Record]]]:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(at)
            while length := int.from_bytes(file.read(_LENGTH_BYTES)):
                yield at, _decode_run(file.read(length))
                at += _LENGTH_BYTES + length
