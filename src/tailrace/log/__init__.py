"""Topics behind one interface: Kafka, or the embedded log."""

from tailrace.log.batch import Batch, Headers, Partition, Record
from tailrace.log.follower import Follower, FollowerThread, reached
from tailrace.log.interface import (
    MAX_RECORD_BYTES,
    Committed,
    Consumer,
    Log,
    OffsetOutOfRange,
    Offsets,
    Producer,
    Topic,
    partition_for,
    partitions_of,
)
from tailrace.log.opening import has_native_client, open_brokers, open_log

__all__ = [
    "MAX_RECORD_BYTES",
    "Batch",
    "Committed",
    "Consumer",
    "Follower",
    "FollowerThread",
    "Headers",
    "Log",
    "OffsetOutOfRange",
    "Offsets",
    "Partition",
    "Producer",
    "Record",
    "Topic",
    "has_native_client",
    "open_brokers",
    "open_log",
    "partition_for",
    "partitions_of",
    "reached",
]
