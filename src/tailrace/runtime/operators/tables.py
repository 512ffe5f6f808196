"""Small operators on the changes of a table."""

from tailrace.runtime.operators.base import Emit, Operator, Record, slices
from tailrace.runtime.state import Store
from tailrace.runtime.values import encode

_MOST_HELD = 100_000


class Coalesce(Operator):
    """Passes on only the last change to each packed key in a commit, as far as memory allows."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._latest: dict[bytes, Record] = {}

    def __call__(self, records: list[Record]) -> None:
        latest = self._latest
        for record in records:
            latest[record[0]] = record
        if len(latest) > _MOST_HELD:
            self.flush()

    def flush(self) -> None:
        for records in slices(self._latest.values()):
            self._emit(records)
        self._latest.clear()


class Presence:
    """Knows which keys are in the result, so that a filter deletes only rows that it let in.

    Without a filter every tombstone passes, but the keys are kept in case one is added.
    """

    def __init__(self, store: Store, filtered: bool, emit: Emit) -> None:
        self._store = store
        self._filtered = filtered
        self._emit = emit

    def __call__(self, records: list[Record]) -> None:
        store, kept = self._store, []
        keys = [encode(record[0]) for record in records]
        store.load(keys)
        for key, record in zip(keys, records, strict=True):
            was_present, is_present = bool(store.cache.get(key)), record[1] is not None
            if was_present != is_present:
                store.put(key, is_present or None)
            if was_present or is_present or not self._filtered:
                kept.append(record)
        self._emit(kept)


class Regroup:
    """Turns changes of a table into what each group must undo and add.

    It takes rows as (group or None, values), and emits for a group the pair (old, new).
    """

    def __init__(self, store: Store, emit: Emit) -> None:
        self._store = store
        self._emit = emit

    def __call__(self, records: list[Record]) -> None:
        store, out = self._store, []
        store.load(record[0] for record in records)
        for key, row, time, cause in records:
            old_group, old = store.cache.get(key) or (None, None)
            group, new = row or (None, None)
            if group is None and old_group is None:
                continue
            store.put(key, None if group is None else row)
            if group == old_group:
                out.append((group, (old, new), time, cause))
                continue
            if old_group is not None:
                out.append((old_group, (old, None), time, cause))
            if group is not None:
                out.append((group, (None, new), time, cause))
        self._emit(out)
