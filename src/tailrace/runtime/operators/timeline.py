"""A store whose keys start with a time, so that old entries can be taken off its front."""

from typing import Any

from tailrace.runtime.operators.base import NEVER, STEP
from tailrace.runtime.state import Store


def stamp(time: int) -> bytes:
    """The start of a key. It sorts by time, and with one packed value it decodes as a pair."""
    return b"\x92\xd3" + min(max(time, 0), NEVER).to_bytes(8)


def time_of(key: bytes) -> int:
    return int.from_bytes(key[2:STAMP_BYTES])


STAMP_BYTES = len(stamp(0))


class Timeline:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cursor: bytes | None = None
        """No entry is before it. It saves scanning over what was deleted."""
        self._earliest = NEVER
        self._is_exact = True
        self._seek(b"")

    def expect(self, time: int) -> None:
        """Must be called for the earliest time that is written straight to the store."""
        if time <= self._earliest:
            self._earliest, self._cursor = time, stamp(time)

    def put(self, key: bytes, value: Any) -> None:
        self._store.put(key, value)
        self.expect(time_of(key))

    def delete(self, key: bytes) -> None:
        self._store.delete(key)
        self._is_exact &= time_of(key) != self._earliest

    @property
    def earliest(self) -> int:
        if not self._is_exact:
            self._seek(self._cursor or b"")
        return self._earliest

    def has_before(self, time: int) -> bool:
        return self._earliest < time

    def take_before(self, time: int) -> list[tuple[bytes, Any]]:
        """Deletes and returns the first entries that are earlier than `time`, a step's worth."""
        if self._cursor is None or self._earliest >= time:
            return []
        entries = self._store.scan(self._cursor, stamp(time), STEP)
        for key, _ in entries:
            self._store.delete(key)
        self._seek(entries[-1][0] + b"\x00" if len(entries) == STEP else stamp(time))
        return entries

    def _seek(self, start: bytes) -> None:
        found = self._store.scan(start, None, 1)
        self._cursor = found[0][0] if found else None
        self._earliest = time_of(found[0][0]) if found else NEVER
        self._is_exact = True
