"""Reads partitions up to a known end, which gaps in the offsets make harder than it looks."""

from collections.abc import Iterator

from tailrace.log.batch import Batch
from tailrace.log.interface import Consumer, Offsets


def read_to(consumer: Consumer, ends: Offsets, max_records: int = 8192) -> Iterator[Batch]:
    """Polls until the consumer's positions reach `ends`. The last batch may run past them.

    Empty batches are yielded too, so that the caller can give up.
    """
    while True:
        positions = consumer.positions()
        if all(positions[partition] >= end for partition, end in ends.items()):
            return
        yield consumer.poll(max_records, 0.1)
