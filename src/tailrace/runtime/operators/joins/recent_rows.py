"""The rows that one side of a stream-stream join may still match, found without scanning.

Time is cut into buckets as wide as the join's span, so a search reads two of them. A bucket's
entry for a key is [full chunks before it, its size in bytes, items]. When it fills, its items move
to a chunk of their own, so a busy key makes no entry large. Buckets expire whole.
"""

from collections.abc import Iterable
from typing import Any

from tailrace.runtime.operators.base import STEP
from tailrace.runtime.operators.timeline import Timeline, stamp
from tailrace.runtime.state import Store

CHUNK_BYTES = 2048

Item = list[Any]
"""A time, a serial number, the packed row, and whether the row still waits for its first match."""
WAITS = 3

_ITEM_BYTES = 16


class RecentRows:
    def __init__(self, store: Store, span: int, retention: int) -> None:
        self._store = store
        self._timeline = Timeline(store)
        self._width = span + 1
        self._retention = retention
        self.latest = 0

    def load(self, spans: Iterable[tuple[bytes, int, int]]) -> None:
        self._store.load(
            stamp(start) + key for key, first, last in spans for start in self._buckets(first, last)
        )

    def _buckets(self, first: int, last: int) -> range:
        first = max(first, 0)
        return range(first - first % self._width, last + 1, self._width)

    def add(self, key: bytes, item: Item) -> None:
        time = item[0]
        self.latest = max(self.latest, time)
        if time < self._horizon:
            return
        start = time - time % self._width
        slot = stamp(start) + key
        entry = self._store.get(slot) or [0, 0, []]
        if entry[1] >= CHUNK_BYTES:
            self._store.put(_chunk(slot, entry[0]), entry)
            entry = [entry[0] + 1, 0, []]
        entry[1] += _ITEM_BYTES + len(item[2])
        entry[2].append(item)
        self._store.put(slot, entry)
        self._timeline.expect(start)

    def match(self, key: bytes, first: int, last: int) -> list[Item]:
        """The items in a span, in order and as they were. They wait no longer."""
        first, store = max(first, self._horizon), self._store
        found = []
        for start in self._buckets(first, last) if first <= last else ():
            newest = stamp(start) + key
            if (head := store.get(newest)) is None:
                continue
            for slot in (*(_chunk(newest, number) for number in range(head[0])), newest):
                entry = store.get(slot)
                for item in entry[2]:
                    if first <= item[0] <= last:
                        found.append(item.copy())
                        if item[WAITS]:
                            item[WAITS] = False
                            store.put(slot, entry)
        return sorted(found)

    @property
    def _horizon(self) -> int:
        """Earlier rows have expired, whether or not they are deleted yet."""
        return self.latest - self._retention + 1

    @property
    def _first_live_bucket(self) -> int:
        return self._horizon - self._horizon % self._width

    @property
    def has_expired(self) -> bool:
        return self._timeline.has_before(self._first_live_bucket)

    def expire(self) -> None:
        self._timeline.take_before(self._first_live_bucket, STEP)


def _chunk(slot: bytes, number: int) -> bytes:
    return slot + number.to_bytes(4)
