"""A store whose keys start with a time, so that old entries can be taken off its front."""

from typing import Any

from tailrace.runtime.state import Store

_LATEST = (1 << 63) - 1


def stamp(time: int) -> bytes:
    """The start of a key. It sorts by time, and with one packed value it decodes as a pair."""
    return b"\x92\xd3" + min(max(time, 0), _LATEST).to_bytes(8)


def time_of(key: bytes) -> int:
    return int.from_bytes(key[2:STAMP_BYTES])


STAMP_BYTES = len(stamp(0))


class Timeline:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._cursor: bytes | None = None
        """No entry is before it. It saves scanning over what was deleted."""
        self._earliest = _LATEST
        self._seek(b"")

    def expect(self, time: int) -> None:
        """Must be called for each time that is written to the store, or for the earliest."""
        if time <= self._earliest:
            self._earliest, self._cursor = time, stamp(time)

    def has_before(self, time: int) -> bool:
        return self._earliest < time

    def take_before(self, time: int, limit: int) -> list[tuple[bytes, Any]]:
        """Deletes and returns the first entries that are earlier than `time`."""
        if self._cursor is None or self._earliest >= time:
            return []
        entries = self.store.scan(self._cursor, stamp(time), limit)
        for key, _ in entries:
            self.store.delete(key)
        self._seek(entries[-1][0] + b"\x00" if len(entries) == limit else stamp(time))
        return entries

    def _seek(self, start: bytes) -> None:
        found = self.store.scan(start, None, 1)
        self._cursor = found[0][0] if found else None
        self._earliest = time_of(found[0][0]) if found else _LATEST
