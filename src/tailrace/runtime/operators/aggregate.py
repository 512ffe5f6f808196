"""GROUP BY without a window, and the groups of tumbling and hopping windows."""

from dataclasses import dataclass
from typing import Any

from tailrace.runtime.operators.base import Emit, Operator, Record, slices
from tailrace.runtime.operators.chain import Chain
from tailrace.runtime.operators.folding import SHOWN, Folding, Timing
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
        self._changed: dict[bytes, Any] = {}

    def __call__(self, records: list[Record]) -> None:
        self.add([record[0] for record in records], records)

    def add(self, slots: list[bytes], records: list[Record]) -> None:
        self._store.load(slots)
        self._show(self._fold(slots, records, self._changed))

    def flush(self) -> None:
        changed = self._changed
        groups = map(self._store.cache.__getitem__, changed)
        for part in slices(zip(changed, groups, changed.values(), strict=True)):
            self._show(self._to_records(part))
        changed.clear()

    def show_final(self, entries: list[tuple[bytes, Any]]) -> None:
        finals = self._results.chain(self._to_records((*entry, None) for entry in entries))
        self._results.emit([record for record in finals if record[1] is not None])

    def _show(self, updates: list[Record]) -> None:
        records = self._results.chain(updates)
        if self._results.filtered:
            records = self._without_needless_tombstones(updates, records)
        self._results.emit(records)

    def _without_needless_tombstones(
        self, updates: list[Record], records: list[Record]
    ) -> list[Record]:
        kept = []
        for update, record in zip(updates, records, strict=True):
            group = self._store.cache[update[0]]
            if group[SHOWN] or record[1] is not None:
                kept.append(record)
            group[SHOWN] = record[1] is not None
        return kept
