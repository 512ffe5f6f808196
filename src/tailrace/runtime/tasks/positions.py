"""How far a query has read, in a compacted topic that its transactions write.

A consumer group's offsets expire, and a broker that has just started can serve old ones. So the
group's copy only fences old owners and serves lag tools.
"""

from collections.abc import Iterable, Mapping
from contextlib import closing

import msgspec

from tailrace.log import Committed, Follower, Log, Partition, Producer
from tailrace.versioned import decode_versioned

VERSION = 1
_FIRST_TAIL, _GROWTH = 1024, 16
_OPTIONS = {"fetch.wait.max.ms": "10", "queued.max.messages.kbytes": "4096"}


class _Position(msgspec.Struct):
    version: int
    offset: int
    note: str


_encode = msgspec.json.Encoder().encode


def positions_topic(group: str) -> str:
    return f"{group}-positions"


def write_positions(
    producer: Producer, group: str, positions: Mapping[Partition, Committed]
) -> None:
    values = [_encode(_Position(VERSION, *each)) for each in positions.values()]
    producer.send(positions_topic(group), values, list(map(_key, positions)), partition=0)


def read_positions(
    log: Log, group: str, partitions: Iterable[Partition], *, settled: bool = True
) -> dict[Partition, Committed]:
    """Those that have one. With `settled`, it waits for the transactions that are open."""
    own = Partition(positions_topic(group), 0)
    if not log.topic(own.topic):
        return {}
    oldest, stop = log.starts([own])[own], log.ends([own], uncommitted=settled)[own]
    missing = {_key(partition): partition for partition in partitions}
    found, length = {}, _FIRST_TAIL
    # Compaction leaves the newest segment whole, so the topic is read from its end backwards.
    while missing and stop > oldest:
        start = max(oldest, stop - length)
        latest: dict[bytes | None, bytes | None] = {}
        with closing(Follower(log, {own: start}, options=_OPTIONS)) as follower:
            for batch in follower.read_to({own: stop}, 16_384):
                latest.update(zip(batch.keys(), batch.values(), strict=True))
        for key in missing.keys() & latest.keys():
            what = f"a record of {own.topic}"
            position = decode_versioned(latest[key] or b"", _Position, VERSION, what)
            found[missing.pop(key)] = Committed(position.offset, position.note)
        stop, length = start, length * _GROWTH
    return found


def _key(partition: Partition) -> bytes:
    return f"{partition.topic}:{partition.number}".encode()
