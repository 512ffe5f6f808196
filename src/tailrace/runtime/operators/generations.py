"""Tells the rows of a table's topic from those of a deleted one that had its name.

The reader of each new partition sends a notice ahead of its rows, to every task that keeps the
table's keys. Such a task stores each row with its partition's generation, and after a notice it
sweeps its keys for rows of any other. The query's first topic has generation 0.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from tailrace.runtime.operators.base import STEP, Record
from tailrace.runtime.operators.provenance import PARTITIONS, Provenance
from tailrace.runtime.state import Store
from tailrace.runtime.values import decode, encode

# Packed keys sort after both.
_STATE, _FIRST_KEY = b"\x00generations", b"\x01"


class Notice(NamedTuple):
    partition: int
    generation: int
    partitions: int
    """How many the new topic has. Nobody sends a notice for those that it lacks."""
    time: int
    """When it was sent, since a merge may let it overtake a notice about an earlier topic."""

    @property
    def record(self) -> Record:
        """It travels as the deletion of an empty key, so that it stays in order with the rows."""
        return b"", None, 0, list(self)


class Generations:
    """It keeps its own entry in `store`, whose other keys are the table's.

    A *place* is a partition and its generation as one number, which sorts as the partition does.
    `waits` says whether rows that were sent before a notice may still come after it.
    """

    def __init__(
        self, store: Store, provenance: Provenance, waits: Callable[[], bool] = lambda: False
    ) -> None:
        self._store = store
        self._provenance = provenance
        self._waits = waits
        places, latest, cursor = decode(store.get(_STATE) or encode([{}, [0, 0, 0, 0], None]))
        self._places: dict[int, int] = places
        self._latest = Notice(*latest)
        self._cursor: bytes | None = cursor
        """The next key to sweep, or None if there is no sweep."""

    def places(self, keys: list[bytes], records: list[Record]) -> list[int]:
        """Those of some records, which have these keys. A notice takes effect, and has -1."""
        if not all(keys):
            return [self._place(record) for record in records]
        partitions, places = self._provenance.partitions(records), self._places
        return list(map(places.get, partitions, partitions)) if places else partitions

    def _place(self, record: Record) -> int:
        if record[0]:
            return self.places([record[0]], [record])[0]
        notice = Notice(*record[3])
        self._latest = max(notice, self._latest, key=attrgetter("time"))
        self._places[notice.partition] = notice.generation * PARTITIONS + notice.partition
        self._go_on_from(_FIRST_KEY)
        return -1

    def is_stale(self, place: int) -> bool:
        generation, partition = divmod(place, PARTITIONS)
        if partition >= self._latest.partitions:
            return generation != self._latest.generation
        return place != self._places.get(partition, partition)

    @property
    def is_sweeping(self) -> bool:
        return self._cursor is not None and not self._waits()

    def sweep(self) -> list[bytes]:
        """A step's worth of keys, whose stale rows the caller must now remove."""
        assert self._cursor is not None
        keys = [key for key, _ in self._store.scan(self._cursor, None, STEP)]
        self._go_on_from(keys[-1] + b"\x00" if len(keys) == STEP else None)
        self._store.load(keys)
        return keys

    def _go_on_from(self, cursor: bytes | None) -> None:
        self._cursor = cursor
        self._store.put(_STATE, encode([self._places, self._latest, cursor]))
