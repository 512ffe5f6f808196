"""Where a feed starts to read, and where it goes on when its offsets no longer exist."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Literal

from tailrace.delivery.committing.coordination import Position, Positions
from tailrace.delivery.definition.settings import Subscription
from tailrace.errors import NotFound
from tailrace.log import Log, Offsets, Partition, Topic, open_brokers
from tailrace.log.interface import partitions_of

Topics = Mapping[str, Topic | None]
"""A feed's topics by name, with None for one that does not exist."""

# The identity of a topic that did not exist when its feed began. All that it ever holds is new.
_NOT_YET = "not yet"


@contextmanager
def source_log(subscription: Subscription, own: Log) -> Iterator[Log]:
    if not subscription.brokers:
        yield own
        return
    with closing(open_brokers(subscription.brokers, subscription.options)) as log:
        yield log


def look_up(log: Log, subscription: Subscription) -> Topics:
    return {name: log.topic(name) for name in subscription.topics}


def all_partitions(topics: Topics) -> list[Partition]:
    return [partition for topic in topics.values() if topic for partition in partitions_of(topic)]


def require(topics: Topics) -> None:
    if missing := [name for name, topic in topics.items() if not topic]:
        raise NotFound(f"topic {', '.join(missing)} does not exist")


def starting_points(
    log: Log, subscription: Subscription, topics: Topics, stored: Positions
) -> tuple[dict[Partition, Position], list[str]]:
    """Positions for the partitions that have no usable one, and a notice of each loss."""
    found: dict[Partition, Position] = {}
    losses = []
    for name, topic in topics.items():
        first = stored.get(Partition(name, 0))
        if not topic:
            if not first:
                found[Partition(name, 0)] = Position(_NOT_YET, 0)
            continue
        new = [p for p in partitions_of(topic) if p not in stored or stored[p][0] != topic.identity]
        if not new:
            continue
        if not first:
            offsets = by_policy(log, subscription, new) | _of_group(log, subscription, new)
        elif first.identity in (_NOT_YET, topic.identity):
            offsets = log.starts(new)
        else:
            offsets = by_policy(log, subscription, new)
            losses.append(_recreated(name, stored, first.identity, subscription))
        found |= {p: Position(topic.identity, offset) for p, offset in offsets.items()}
    return found, losses


def by_policy(
    log: Log, subscription: Subscription, partitions: Iterable[Partition]
) -> dict[Partition, int]:
    return log.ends(partitions) if subscription.from_latest else log.starts(partitions)


def after_gap(log: Log, subscription: Subscription, at: Partition, offset: int) -> tuple[int, str]:
    """Where to go on from an offset that is out of range, and a notice of the loss."""
    start = log.starts([at])[at]
    resumed = by_policy(log, subscription, [at])[at]
    if offset < start:
        loss = f"offsets {offset} to {start - 1} were deleted before they were read"
    else:
        loss = f"offset {offset} is past the end, so the broker has lost messages"
    return resumed, f"topic {at.topic}, partition {at.number}: {loss}; going on from {resumed}"


def located(
    log: Log, topics: Topics, where: Literal["earliest", "latest"] | int
) -> dict[Partition, Position]:
    require(topics)
    partitions = all_partitions(topics)
    if isinstance(where, int):
        offsets = log.offsets_at(partitions, where)
    else:
        offsets = log.starts(partitions) if where == "earliest" else log.ends(partitions)
    identities = {name: topic.identity for name, topic in topics.items() if topic}
    return {p: Position(identities[p.topic], offset) for p, offset in offsets.items()}


def copy_to_group(log: Log, subscription: Subscription, positions: Positions) -> None:
    own = {p: position for p, position in positions.items() if subscription.owns(p)}
    with closing(log.consumer(subscription.group, options=subscription.options)) as consumer:
        consumer.commit(plain(own))


def plain(positions: Positions) -> Offsets:
    return {partition: position.offset for partition, position in positions.items()}


def _of_group(
    log: Log, subscription: Subscription, partitions: list[Partition]
) -> dict[Partition, int]:
    committed = log.committed(subscription.group, partitions) if subscription.group else {}
    return {partition: stored.offset for partition, stored in committed.items()}


def _recreated(name: str, stored: Positions, identity: str, subscription: Subscription) -> str:
    unread = ", ".join(
        f"partition {partition.number} from offset {position.offset}"
        for partition, position in sorted(stored.items())
        if partition.topic == name and position.identity == identity
    )
    return (
        f"topic {name} was deleted and recreated, and whatever it held unread is gone ({unread}); "
        f"going on from the {'latest' if subscription.from_latest else 'earliest'} offsets"
    )
