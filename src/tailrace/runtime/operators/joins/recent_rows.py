"""The rows that one side of a stream-stream join may still match, found without scanning.

Time is cut into buckets as wide as the join's span, so a search reads two of them. A bucket's
entry for a key is [full chunks before it, its size in bytes, items]. When it fills, its items move
to a chunk of their own, so a busy key makes no entry large. Buckets expire whole.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tailrace.runtime.operators.timeline import Timeline, stamp
from tailrace.runtime.state import Store

CHUNK_BYTES = 2048

Item = list[Any]
"""A time, a serial number, the packed row, and whether the row still waits for its first match."""
WAITS = 3
Meets = Callable[[bytes], bool] | None
"""What else a packed row must pass to be a match."""

_ITEM_BYTES = 16


class RecentRows:
    def __init__(self, store: Store, span: int) -> None:
        self._store = store
        self._timeline = Timeline(store)
        self._width = span + 1
        self._start, self._stamp = -self._width, b""
        """Of the bucket that was last added to, as far as the timeline knows of it."""

    def load(self, spans: Iterable[tuple[bytes, int, int]]) -> None:
        if not self._store.is_all_cached:
            slots = ((key, self._buckets(first, last)) for key, first, last in spans)
            self._store.load([stamp(start) + key for key, starts in slots for start in starts])

    def _buckets(self, first: int, last: int) -> range:
        first = max(first, 0)
        return range(first - first % self._width, last + 1, self._width)

    def add(self, key: bytes, item: Item) -> None:
        if not 0 <= item[0] - self._start < self._width:
            self._start = item[0] - item[0] % self._width
            self._stamp = stamp(self._start)
            self._timeline.expect(self._start)
        slot, store = self._stamp + key, self._store
        entry = store.cache.get(slot) or store.get(slot) or [0, 0, []]
        if entry[1] >= CHUNK_BYTES:
            store.put(_chunk(slot, entry[0]), entry)
            entry = [entry[0] + 1, 0, []]
        entry[1] += _ITEM_BYTES + len(item[2])
        entry[2].append(item)
        store.cache[slot] = store.dirty[slot] = entry

    def match(self, key: bytes, first: int, last: int, meets: Meets) -> list[Item]:
        """The items in a span, in order and as they were. They wait no longer."""
        found = []
        for slot, entry in self._entries(key, first, last):
            for item in entry[2]:
                if first <= item[0] <= last and (meets is None or meets(item[2])):
                    found.append(item.copy())
                    if item[WAITS]:
                        item[WAITS] = False
                        self._store.put(slot, entry)
        return sorted(found)

    def waited(self, key: bytes, first: int, last: int, meets: Meets) -> bool:
        """Whether an item in a span has waited for a match, and had none."""
        items = (item for _, entry in self._entries(key, first, last) for item in entry[2])
        waiting = (item[2] for item in items if item[WAITS] and first <= item[0] <= last)
        return any(map(meets, waiting) if meets else waiting)

    def _entries(self, key: bytes, first: int, last: int) -> Iterator[tuple[bytes, Any]]:
        for start in self._buckets(first, last):
            newest = stamp(start) + key
            if (head := self._store.get(newest)) is not None:
                for slot in (_chunk(newest, number) for number in range(head[0])):
                    yield slot, self._store.get(slot)
                yield newest, head

    def has_before(self, time: int) -> bool:
        return self._timeline.has_before(time - time % self._width)

    def expire_before(self, time: int) -> None:
        self._timeline.take_before(time - time % self._width)
        self._start = -self._width


def _chunk(slot: bytes, number: int) -> bytes:
    return slot + number.to_bytes(4)
