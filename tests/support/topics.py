"""Writes and reads whole topics."""

from contextlib import closing

from tailrace.log import Follower, partitions_of, reached


def write(log, topic, values, keys=None, **columns):
    with closing(log.producer()) as producer:
        producer.send(topic, values, keys, **columns)
        return producer.flush()


def read(log, topic):
    """Every committed record, by partition and offset."""
    partitions = partitions_of(log.topic(topic))
    follower = Follower(log, log.starts(partitions), options={"fetch.wait.max.ms": "50"})
    with closing(follower):
        batches = list(follower.read_to(log.ends(partitions), 8192))
    return sorted((r for batch in batches for r in batch.records()), key=lambda r: r[:3])


def read_to(consumer, ends):
    """Polls a bare consumer until it has passed the ends."""
    while not reached(consumer.positions(), ends):
        yield consumer.poll(8192, 0.1)


def values(log, topic):
    return [record.value for record in read(log, topic)]
