"""GROUP BY without a window, and the groups of tumbling and hopping windows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from tailrace.runtime.key_map import KeyMap
from tailrace.runtime.operators.aggregates.folding import Fold, Folding, Group, Timing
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
    """`total` is the key of a group that exists even with no input."""

    def __init__(
        self, folding: Folding, store: Store, results: Results, total: bytes | None = None
    ) -> None:
        self._folding = folding
        self._store = store
        self._total = total if total and store.get(total) is None else None
        self._results = results
        self._fold = folding.fold(store, results.timing)
        self._to_records = folding.results()
        self._take_due = folding.take_due()

    def __call__(self, records: list[Record]) -> None:
        self.add([record[0] for record in records], records)

    def add(self, slots: list[bytes], records: list[Record]) -> None:
        self._store.load(slots)
        self._show(self._fold(slots, records), self._store.cache)

    def take_partials(self, partials: list[Record]) -> None:
        self.merge([partial[0] for partial in partials], partials)

    @cached_property
    def _merge(self) -> Fold:
        """Many aggregates never take partials, so this loop is generated on first use."""
        return self._folding.fold(self._store, self._results.timing, of_partials=True)

    def merge(self, slots: list[bytes], partials: list[Record]) -> None:
        """As `add`, for records whose rows are the states of some others."""
        self._store.load(slots)
        self._show(self._merge(slots, partials), self._store.cache)

    @property
    def pending(self) -> bool:
        return self._total is not None

    def work(self) -> None:
        slot, self._total = self._total, None
        if slot and self._store.get(slot) is None:
            self._store.put(slot, group := self._folding.empty())
            self._show(self._to_records([(slot, group, None)]), self._store.cache)

    def flush(self) -> None:
        if self._results.timing == "commit":
            dirty = self._store.dirty
            for start in range(0, len(dirty), SLICE):
                self._show(self._take_due(zip(*dirty.columns(start, SLICE), strict=True)), dirty)

    def close(self, entries: list[tuple[bytes, Group]]) -> None:
        """Emits what is still owed for groups that have left the store."""
        if self._results.timing == "close":
            finals = self._results.chain(self._to_records((*entry, None) for entry in entries))
            self._results.emit([record for record in finals if record[1] is not None])
        else:
            self._show(self._take_due(entries), dict(entries))
        for _, group in entries if self._folding.has_pages else ():
            self._folding.discard(group)

    def _show(self, updates: list[Record], groups: KeyMap | Mapping[bytes, Group]) -> None:
        records = self._results.chain(updates)
        if self._results.filtered:
            records = _without_needless_tombstones(updates, records, groups)
        if (size := self._folding.size_field) is not None:
            for slot in {update[0] for update in updates if update[1] is None}:
                if not getattr(groups[slot], size):
                    self._store.delete(slot)
        self._results.emit(records)


class Distinct:
    """GROUP BY with no aggregate: a key comes with its first row, and goes with its last."""

    def __init__(self, counts: Store, of_table: bool, emit: Emit) -> None:
        self._counts = counts
        self._of_table = of_table
        self._emit = emit

    def __call__(self, records: list[Record]) -> None:
        counts, out = self._counts, list[Record]()
        counts.load([record[0] for record in records])
        for key, row, time, cause in records:
            before = counts.cache.get(key) or 0
            after = before + (row[1] is not None) - (row[0] is not None) if self._of_table else 1
            if after != before:
                counts.put(key, after or None)
            if bool(after) != bool(before):
                out.append((key, () if after else None, time, cause))
        self._emit(out)


def _without_needless_tombstones(
    updates: list[Record], records: list[Record], groups: KeyMap | Mapping[bytes, Group]
) -> list[Record]:
    kept = []
    for update, record in zip(updates, records, strict=True):
        group = groups[update[0]]
        if group.shown or record[1] is not None:
            kept.append(record)
        group.shown = record[1] is not None
    return kept
