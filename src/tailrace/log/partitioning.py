"""Which partition a key belongs to, by the same rule as Kafka's Java client."""

from collections.abc import Callable

from confluent_kafka import murmur2

from tailrace.log.batch import Partition
from tailrace.log.interface import Topic

partition_for: Callable[[bytes, int], int] = murmur2
"""Takes a key and the topic's number of partitions."""


def partitions_of(topic: Topic) -> list[Partition]:
    return [Partition(topic.name, number) for number in range(topic.partitions)]
