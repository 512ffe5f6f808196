"""Reads the oldest and the newest messages of a topic, moving no group's offsets."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from tailrace.config import Config
from tailrace.delivery import connections
from tailrace.errors import NotFound, Rejected, Unavailable, did_you_mean
from tailrace.log import Follower, Log, OffsetOutOfRange, Offsets, open_brokers, partitions_of
from tailrace.log.names import is_legal
from tailrace.tools.importing.spec import Cluster, Message

# These hold for each end of the topic.
_MAX_MESSAGES = 5000
_MAX_BYTES = 4 << 20
_MAX_SECONDS = 10.0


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
