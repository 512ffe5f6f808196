"""The results of a rebuilt table that wait in a task's state until they replace the old rows."""

from collections.abc import Callable, Sequence
from itertools import repeat

from tailrace.runtime.outbox import Outbox, Written
from tailrace.runtime.state import State

# The plan numbers its stores from 1.
_STORE = 254
_RELEASED_AT_ONCE = 1024

Announce = Callable[[Sequence[bytes | None], Sequence[bytes | None]], None]
"""Takes the keys of results, and for each a value that is None if the key was deleted."""


def slot_of(key: bytes | None) -> bytes:
    """Tells a NULL key from an empty one."""
    return b"\x00" if key is None else b"\x01" + key


class HeldRows:
    """It keeps each key's last result, so readers never see a sum on its way up from zero."""

    def __init__(self, state: State, announce: Announce) -> None:
        self._store = state.open(_STORE)
        self._announce = announce
        self.holding = True
        self._next: bytes | None = b""
        """Where the release goes on. None once nothing is held."""

    @property
    def pending(self) -> bool:
        return not self.holding and self._next is not None

    def divert(self, outputs: Outbox) -> Outbox:
        """Takes the results out of a task's output, or lets them overtake the held ones."""
        if self.holding:
            for keys, values, times, headers in outputs.written:
                for row in zip(keys, values, times, headers or repeat(()), strict=False):
                    self._store.put(slot_of(row[0]), row)
                self._announce(keys, [None if value is None else b"+" for value in values])
            outputs.written = []
        elif self.pending:
            slots = [slot_of(key) for written in outputs.written for key in written.keys]
            self._store.load(slots)
            for slot in filter(self._store.cache.get, slots):
                self._store.delete(slot)
        return outputs

    def release(self) -> Outbox:
        """The next few rows. They leave the state in the transaction that writes them."""
        assert self._next is not None
        entries = self._store.scan(self._next, None, _RELEASED_AT_ONCE)
        self._next = entries[-1][0] if entries else None
        if not entries:
            return Outbox()
        for slot, _ in entries:
            self._store.delete(slot)
        keys, values, times, headers = zip(*(row for _, row in entries), strict=True)
        paired = [tuple((name, value) for name, value in each) for each in headers]
        return Outbox([Written(keys, values, times, paired)])
