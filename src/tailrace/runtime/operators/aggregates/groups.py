"""GROUP BY without a window, and the groups of tumbling and hopping windows."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from tailrace.runtime.operators.aggregates.folding import Folding, Group, Timing
from tailrace.runtime.operators.base import SLICE, Emit, Operator, Record
from tailrace.runtime.operators.chain import Chain
from tailrace.runtime.state import Store


@dataclass(frozen=True)
class Results:
    """Where an aggregate's results go. It runs the chain itself, to see what HAVING hides."""

    chain: Chain
    filtered: bool
    emit: Emit
    timing: Timing


class Groups(Operator):
    def __init__(self, folding: Folding, store: Store, results: Results) -> None:
        self._store = store
        self._results = results
        self._fold = folding.fold(store, results.timing)
        self._to_records = folding.results()
        self._take_due = folding.take_due()

    def __call__(self, records: list[Record]) -> None:
        self.add([record[0] for record in records], records)

    def add(self, slots: list[bytes], records: list[Record]) -> None:
        self._store.load(slots)
        self._show(self._fold(slots, records), self._store.cache)

    def flush(self) -> None:
        if self._results.timing == "commit":
            dirty = self._store.dirty
            entries = iter(dirty.items())
            for _ in range(0, len(dirty), SLICE):
                self._show(self._take_due(islice(entries, SLICE)), dirty)

    def close(self, entries: list[tuple[bytes, Group]]) -> None:
        """Emits what is still owed for groups that have left the store."""
        if self._results.timing == "close":
            finals = self._results.chain(self._to_records((*entry, None) for entry in entries))
            self._results.emit([record for record in finals if record[1] is not None])
        else:
            self._show(self._take_due(entries), dict(entries))

    def _show(self, updates: list[Record], groups: Mapping[bytes, Group]) -> None:
        records = self._results.chain(updates)
        if self._results.filtered:
            records = _without_needless_tombstones(updates, records, groups)
        self._results.emit(records)


def _without_needless_tombstones(
    updates: list[Record], records: list[Record], groups: Mapping[bytes, Group]
) -> list[Record]:
    kept = []
    for update, record in zip(updates, records, strict=True):
        group = groups[update[0]]
        if group.shown or record[1] is not None:
            kept.append(record)
        group.shown = record[1] is not None
    return kept
