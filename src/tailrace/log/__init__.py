"""Topics behind one interface: Kafka, or the embedded log."""

from tailrace.log.interface import (
    Batch,
    Committed,
    Consumer,
    Headers,
    Log,
    OffsetOutOfRange,
    Offsets,
    Partition,
    Producer,
    Record,
    Topic,
)

__all__ = [
    "Batch",
    "Committed",
    "Consumer",
    "Headers",
    "Log",
    "OffsetOutOfRange",
    "Offsets",
    "Partition",
    "Producer",
    "Record",
    "Topic",
]
