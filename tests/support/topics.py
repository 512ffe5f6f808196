"""Writes and reads whole topics."""

from contextlib import closing

from tailrace.log import partitions_of, read_to


def write(log, topic, values, keys=None, **columns):
    with closing(log.producer()) as producer:
        producer.send(topic, values, keys, **columns)
        return producer.flush()


def read(log, topic):
    """Every committed record, by partition and offset."""
    partitions = partitions_of(log.topic(topic))
    with closing(log.consumer(options={"fetch.wait.max.ms": "50"})) as consumer:
        consumer.assign(log.starts(partitions))
        batches = list(read_to(consumer, log.ends(partitions)))
    return sorted((r for batch in batches for r in batch.records()), key=lambda r: r[:3])


def values(log, topic):
    return [record.value for record in read(log, topic)]
