"""A few of a topic's newest records, from which a definition learns what the topic holds."""

import time
from contextlib import closing, suppress

from tailrace.log import Follower, Log, OffsetOutOfRange, Record, partitions_of

_A_PARTITION = 8
_MOST_PARTITIONS = 16
_PATIENCE_SECONDS = 5.0


def newest_records(log: Log, name: str, wait: bool) -> list[Record]:
    """The newest comes first. With `wait`, a topic that was only just made has time to fill."""
    if (topic := log.topic(name)) is None:
        return []
    partitions, deadline = partitions_of(topic), time.monotonic() + wait * _PATIENCE_SECONDS
    starts = log.starts(partitions)
    while (ends := log.ends(partitions)) == starts and time.monotonic() < deadline:
        time.sleep(0.1)
    filled = [p for p in partitions if starts[p] < ends[p]][:_MOST_PARTITIONS]
    if not filled:
        return []
    records: list[Record] = []
    tails = {p: max(starts[p], ends[p] - _A_PARTITION) for p in filled}
    follower = Follower(log, tails, options={"fetch.wait.max.ms": "20"})
    with closing(follower), suppress(OffsetOutOfRange):
        for batch in follower.read_to({p: ends[p] for p in filled}, 128, _PATIENCE_SECONDS):
            records += batch.records()
    return sorted(records, key=lambda record: (record.timestamp, record.offset), reverse=True)
