"""Reads a topic's oldest and newest messages, and searches it for rare ones that those miss.

No group's offsets move.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

import msgspec

from tailrace.config import Config
from tailrace.delivery.definition import connections
from tailrace.errors import NotFound, Rejected, Unavailable, did_you_mean
from tailrace.formats.registry.frames import VALUE_HEADER, frame_size, with_frames
from tailrace.log import Follower, Log, OffsetOutOfRange, Offsets, open_brokers, partitions_of
from tailrace.log.names import is_legal
from tailrace.sources.starts import source_topic
from tailrace.tools.importing.column_types import MAX_DEPTH, MAX_MEMBERS
from tailrace.tools.importing.layouts import parsed
from tailrace.tools.importing.spec import Cluster, Message

# These hold for each end of the topic.
_MAX_MESSAGES = 5000
_MAX_BYTES = 4 << 20
_MAX_SECONDS = 10.0

# Someone is waiting for the columns.
_SURVEY_SECONDS = 5.0

Shape = dict[object, "Shape"]
"""By a value's type, and for an object by each field's name, what has been seen inside."""


class Sample(NamedTuple):
    messages: list[Message]
    """By partition, then offset."""
    size: int
    """How many offsets the topic spans, which is at least its number of messages."""


def cluster_names(config: Config) -> list[str]:
    suffix = ".bootstrap.servers"
    return sorted(
        k.removesuffix(suffix) for k in config.ingestion.connections if k.endswith(suffix)
    )


@contextmanager
def log_of(where: Cluster, config: Config, own: Log) -> Iterator[Log]:
    if where.cluster and where.brokers:
        raise Rejected("give a cluster or brokers, not both")
    brokers, options = connections.broker_list(where.brokers), dict[str, str]()
    if where.cluster:
        brokers, options = connections.named(where.cluster, config.ingestion.connections)
    if not brokers:
        yield own
        return
    with closing(open_brokers(brokers, options)) as log:
        yield log


def is_internal(topic: str) -> bool:
    return topic.startswith(("__", "_tailrace-", "_confluent", "_schemas"))


def sample(log: Log, name: str) -> Sample:
    topic = log.topic(name) if is_legal(name) else None
    if topic is None:
        known = [other.name for other in log.topics() if not is_internal(other.name)]
        raise NotFound(f"topic {name[:300]} does not exist", hint=did_you_mean(name, known))
    partitions = partitions_of(topic)
    starts, ends = log.starts(partitions), log.ends(partitions)
    share = max(1, _MAX_MESSAGES // len(partitions))
    head_ends = {p: min(ends[p], starts[p] + share) for p in partitions}
    tail_starts = {p: max(head_ends[p], ends[p] - share) for p in partitions}
    # Compaction can leave the first offsets empty, so the head is counted in messages.
    found = _read(log, starts, ends, share) | _read(log, tail_starts, ends, share)
    size = sum(max(0, ends[p] - starts[p]) for p in partitions)
    return Sample([found[place] for place in sorted(found)], size)


def _read(log: Log, starts: Offsets, ends: Offsets, share: int) -> dict[tuple[int, int], Message]:
    wanted = {p: share for p in starts if starts[p] < ends[p]}
    found: dict[tuple[int, int], Message] = {}
    size, deadline = 0, time.monotonic() + _MAX_SECONDS
    if not wanted:
        return found
    # Retention may overtake the reader. What it has by then is still a sample.
    follower = Follower(log, {p: starts[p] for p in wanted})
    with closing(follower), suppress(OffsetOutOfRange):
        while wanted and size < _MAX_BYTES:
            if time.monotonic() > deadline:
                if found:
                    break
                raise Unavailable("the brokers gave no message in time", hint="try again")
            for partition, batch in follower.poll(200, 0.1).by_partition().items():
                for record in batch.records():
                    if wanted.get(partition) and size < _MAX_BYTES:
                        wanted[partition] -= 1
                        size += len(record.key or b"") + len(record.value or b"")
                        found[record.partition, record.offset] = Message.of(record)
            wanted = {p: n for p, n in wanted.items() if n and follower.positions[p] < ends[p]}
            follower.pause_only(follower.positions.keys() - wanted.keys())
    return found


def surveyed(log: Log, topic: str, sample: Sample, *, by_schema: bool) -> tuple[Sample, bool]:
    """The sample with an example of each field or schema that it lacks, and whether that is all."""
    is_new = _new_schemas() if by_schema else _new_shapes()
    for message in sample.messages:
        is_new(message.value or b"")
    partitions = partitions_of(source_topic(log, topic))
    starts, ends = log.starts(partitions), log.ends(partitions)
    found, size, deadline = list(sample.messages), 0, time.monotonic() + _SURVEY_SECONDS
    complete = False
    with closing(Follower(log, starts)) as follower, suppress(OffsetOutOfRange):
        for batch in follower.read_to(ends):
            if time.monotonic() > deadline or size > _MAX_BYTES:
                break
            values = with_frames(batch.values(), batch.headers(), VALUE_HEADER)
            for index, value in enumerate(values):
                if value and is_new(value):
                    found.append(Message.of(batch.record(index)))
                    size += len(value)
        else:
            complete = True
    found.sort(key=lambda message: (message.partition, message.offset))
    return Sample(found, sample.size), complete


def _new_schemas() -> Callable[[bytes], bool]:
    seen: set[bytes] = set()

    def is_new(value: bytes) -> bool:
        known = len(seen)
        if size := frame_size(value):
            seen.add(value[:size])
        return len(seen) > known

    return is_new


def _new_shapes() -> Callable[[bytes], bool]:
    seen: Shape = {}

    def is_new(value: bytes) -> bool:
        found = _documents(value[frame_size(value) :])
        rows = (row for each in found for row in (each if type(each) is list else [each]))
        return sum(_learn(seen, row, 0) for row in rows if type(row) is dict) > 0

    return is_new


def _documents(value: bytes) -> list[Any]:
    try:
        return [msgspec.json.decode(value)]
    except (ValueError, RecursionError):
        return list(parsed(value))  # Ingestion reads more than strict JSON.


def _learn(shape: Shape, value: Any, depth: int) -> bool:
    kind = type(value)
    if new := kind not in shape:
        shape[kind] = {}
    if kind is dict and depth <= MAX_DEPTH:
        fields = shape[kind]
        for name, member in value.items():
            if name not in fields:
                # So many names are data, and make a Map, whose values share one type.
                name = None if depth and len(fields) > MAX_MEMBERS else name
                fields.setdefault(name, {})
            new |= _learn(fields[name], member, depth + 1)
    elif kind is list and depth <= MAX_DEPTH:
        for item in value:
            new |= _learn(shape[kind], item, depth + 1)
    return new
