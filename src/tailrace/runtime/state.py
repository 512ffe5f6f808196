"""A task's state as operators see it: write-back caches over one ordered space of keys.

Operators keep live Python values. Those that changed are serialized once, when the task commits.
"""

from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import Any, Protocol

from tailrace.errors import UnknownVersion
from tailrace.runtime.key_map import new_key_map
from tailrace.runtime.values import decode, decoder_of, encode

STATE_VERSION = 2

_VERSION_KEY = b"\x00version"
_BEFORE_ALL = b""
# What a decoded value costs in memory: a fixed part, and a multiple of its serialized size.
_VALUE_BYTES = 60
_EXPANSION = 5
_DISK_ENTRY_BYTES = 250
_EVICTED_AT_ONCE = 4096


class Disk(Protocol):
    """The committed state of one task."""

    def get_many(self, keys: list[bytes]) -> Sequence[bytes | None]: ...

    def scan(self, start: bytes, stop: bytes, limit: int) -> Sequence[tuple[bytes, bytes]]:
        """The first `limit` entries with start <= key < stop, in order."""

    def last(self, start: bytes, stop: bytes) -> bytes | None:
        """The greatest key with start <= key < stop."""


class Store:
    """The entries of one operator. None is the value of a key that is absent.

    A loop that must be fast calls `load`, reads with `cache.get`, and writes to both `cache` and
    `dirty`. Both stay the same objects, and nothing leaves them between two commits.
    """

    def __init__(self, disk: Disk, number: int, raw: bool, shape: Any) -> None:
        self.cache, self.dirty = new_key_map(), new_key_map()
        self._disk = disk
        self._raw = raw
        self._decode = decoder_of(shape)
        self._prefix = bytes([number])
        self._stop = bytes([number + 1])
        self._sorted_dirty: list[bytes] = []
        self._value_bytes = 0.0
        last = disk.last(self._prefix, self._stop)
        self._horizon = _BEFORE_ALL if last is None else last[1:] + b"\x00"
        """From this key on all entries are cached, so a new window's keys are never looked for."""

    @property
    def is_all_cached(self) -> bool:
        return self._horizon == _BEFORE_ALL

    def load(self, keys: Sequence[bytes]) -> None:
        """Brings keys into `cache` with one read."""
        cache, prefix = self.cache, self._prefix
        self.dirty.prefetch(keys)
        if not (missing := cache.absent(keys, self._horizon)):
            return
        missing = list(dict.fromkeys(missing))
        found = self._disk.get_many([prefix + key for key in missing])
        values = found if self._raw else [data and self._decode(data) for data in found]
        cache.put_many(missing, values)
        self._weigh(found)

    def get(self, key: bytes) -> Any:
        value = self.cache.get(key)
        if value is None and key < self._horizon and key not in self.cache:
            self.load([key])
            return self.cache.get(key)
        return value

    def put(self, key: bytes, value: Any) -> None:
        """A value that was changed in place must be put again."""
        self.cache[key] = self.dirty[key] = value

    def delete(self, key: bytes) -> None:
        self.cache[key] = self.dirty[key] = None

    def scan(self, start: bytes, stop: bytes | None, limit: int) -> list[tuple[bytes, Any]]:
        """The first `limit` entries with start <= key < stop, in order."""
        entries: list[tuple[bytes, Any]] = []
        cursor: bytes | None = start
        size = max(limit, 16)
        while cursor is not None and len(entries) < limit:
            page, cursor = self._page(cursor, stop, size)
            entries += page
            # A page is short because of deletions, and those come in runs.
            size = min(2 * size, limit + 4096)
        return entries[:limit]

    def _page(
        self, start: bytes, stop: bytes | None, size: int
    ) -> tuple[list[tuple[bytes, Any]], bytes | None]:
        """Some stored entries with the uncommitted ones laid over them, and where to go on."""
        cache, dirty, prefix = self.cache, self.dirty, self._prefix
        stored = self._disk.scan(
            prefix + start, self._stop if stop is None else prefix + stop, size
        )
        resume = stored[-1][0][1:] + b"\x00" if len(stored) == size else None
        changed = self._dirty_between(start, resume or stop, size)
        if len(changed) == size:
            resume = changed[-1] + b"\x00"
        page = {key: dirty[key] for key in changed}
        for stored_key, data in stored:
            key = stored_key[1:]
            if key not in page and (resume is None or key < resume):
                if key in cache:
                    page[key] = cache[key]
                else:
                    page[key] = data if self._raw else self._decode(data)
        return [(key, page[key]) for key in sorted(page) if page[key] is not None], resume

    def _dirty_between(self, start: bytes, stop: bytes | None, limit: int) -> list[bytes]:
        # Sorting waits for a scan, so that writes cost nothing extra. New keys end `dirty`.
        index = self._sorted_dirty
        new, _ = self.dirty.columns(len(index), len(self.dirty))
        if len(new) > 64:
            index += new
            index.sort()
        else:
            for key in new:
                insort(index, key)
        first = bisect_left(index, start)
        last = len(index) if stop is None else bisect_left(index, stop)
        return index[first : min(last, first + limit)]

    def _weigh(self, values: Sequence[bytes | None]) -> None:
        if sample := [len(data) for data in values[:64] if data]:
            mean = sum(sample) / len(sample)
            self._value_bytes = (3 * (self._value_bytes or mean) + mean) / 4

    @property
    def cached_bytes(self) -> int:
        """An estimate."""
        decoded = 0 if self._raw else _VALUE_BYTES + _EXPANSION * self._value_bytes
        return self.cache.memory() + int(len(self.cache) * decoded)

    def take_changes(self) -> tuple[list[bytes], list[bytes | None]]:
        keys, values = self.dirty.columns(0, len(self.dirty), self._prefix)
        self.dirty.clear()
        self._sorted_dirty.clear()
        if not self._raw:
            values = [None if value is None else encode(value) for value in values]
        self._weigh(values)
        if not all(values):
            for key, value in zip(keys, values, strict=True):
                if value is None:
                    del self.cache[key[1:]]
        return keys, values

    def evict(self, share: float) -> None:
        """Forgets the entries that were cached first."""
        cache, count = self.cache, int(len(self.cache) * share)
        for start in range(0, count, _EVICTED_AT_ONCE):
            oldest, _ = cache.columns(0, min(count - start, _EVICTED_AT_ONCE))
            self._horizon = max(self._horizon, max(oldest) + b"\x00")
            cache.drop_oldest(len(oldest))
        cache.put_many(*self.dirty.columns(0, len(self.dirty)))


class State:
    """All the stores of one task."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._stores: list[Store] = []
        (version,) = disk.get_many([_VERSION_KEY])
        if version is not None and decode(version) != STATE_VERSION:
            raise UnknownVersion("a query's state", decode(version), STATE_VERSION)
        self._versioned = version is not None

    def open(self, number: int, *, raw: bool = False, shape: Any = Any) -> Store:
        """The store that has this number in the physical plan.

        The values of a `raw` one are bytes, never empty. Where a key seldom repeats in a commit
        that is faster, since the value is kept beside its key and not spread over memory.
        Other values are read back as the type `shape`.
        """
        self._stores.append(Store(self._disk, number, raw, shape))
        return self._stores[-1]

    @property
    def changed(self) -> int:
        """How many entries the next commit would write."""
        return sum(len(store.dirty) for store in self._stores)

    @property
    def cached_bytes(self) -> int:
        return sum(store.cached_bytes for store in self._stores)

    def take_changes(self) -> tuple[list[bytes], list[bytes | None]]:
        """Distinct keys and their values, which must reach the disk before the next record."""
        keys: list[bytes] = []
        values: list[bytes | None] = []
        for store in self._stores:
            store_keys, store_values = store.take_changes()
            keys += store_keys
            values += store_values
        if keys and not self._versioned:
            keys.append(_VERSION_KEY)
            values.append(encode(STATE_VERSION))
            self._versioned = True
        return keys, values

    def trim(self, max_bytes: int) -> None:
        """Shrinks the caches, with room to spare so that it is seldom needed. Follows a commit."""
        if (used := self.cached_bytes) > max_bytes:
            for store in self._stores:
                store.evict(1 - 0.7 * max_bytes / used)


class MemoryDisk:
    """A disk for queries whose state ends with them."""

    def __init__(self) -> None:
        self.entries: dict[bytes, bytes] = {}
        self.size = 0
        """An estimate of its memory, in bytes."""
        self._sorted: list[bytes] = []
        self._unsorted: set[bytes] = set()

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        return list(map(self.entries.get, keys))

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        index = self._index()
        first = bisect_left(index, start)
        last = min(bisect_left(index, stop), first + limit)
        return [(key, self.entries[key]) for key in index[first:last]]

    def last(self, start: bytes, stop: bytes) -> bytes | None:
        index = self._index()
        end = bisect_left(index, stop)
        return index[end - 1] if end and index[end - 1] >= start else None

    def _index(self) -> list[bytes]:
        index = self._sorted
        if len(self._unsorted) > 64:
            index += self._unsorted
            index.sort()
        else:
            for key in self._unsorted:
                insort(index, key)
        self._unsorted.clear()
        return index

    def write(self, keys: Sequence[bytes], values: Sequence[bytes | None]) -> None:
        entries = self.entries
        for key, value in zip(keys, values, strict=True):
            old = entries.pop(key, None)
            if old is not None:
                self.size -= _DISK_ENTRY_BYTES + len(key) + len(old)
            if value is not None:
                self.size += _DISK_ENTRY_BYTES + len(key) + len(value)
                entries[key] = value
                if old is None:
                    self._unsorted.add(key)
            elif old is not None:
                if key in self._unsorted:
                    self._unsorted.remove(key)
                else:
                    del self._sorted[bisect_left(self._sorted, key)]
