"""Small operators that keep the changes of a table right on their way between stages."""

from collections.abc import Callable
from typing import Any

from tailrace.runtime.operators.base import Emit, EmitMerged, Operator, Record, slices
from tailrace.runtime.operators.generations import Generations
from tailrace.runtime.operators.provenance import PARTITIONS, write_time
from tailrace.runtime.operators.timeline import STAMP_BYTES, Timeline, stamp
from tailrace.runtime.sorted_map import next_number
from tailrace.runtime.state import Store
from tailrace.runtime.values import decode, decoder_of, encode
from tailrace.sources.latest import TOMBSTONE_MS, Last, with_record

_MOST_HELD = 100_000
_SEVERAL = b"\xff\xff"
_decode_key = decoder_of(tuple)


class LatestByKey(Operator):
    """Turns the records of a table's partitions into the changes of its keys.

    A key that has been in one partition has an entry of that partition's number and its last
    record, which the next record from there replaces unread. Any other has `_SEVERAL` and a list.
    A record is stored as [message time, place, row, time], with a place as in `Generations`.
    """

    def __init__(self, lasts: Store, deleted: Store, generations: Generations, emit: Emit) -> None:
        self._lasts = lasts
        self._deleted = Timeline(deleted)
        self._generations = generations
        self._emit = emit
        self._newly_deleted: list[bytes] = []

    def __call__(self, records: list[Record]) -> None:
        self._emit(list(filter(None, self._changes(records))))

    def feeding_merged(self, channel: int, emit: EmitMerged) -> EmitMerged:
        """Records of other channels pass as they are."""

        def resolve(records: list[Record], channels: list[int]) -> None:
            pairs = list(zip(records, channels, strict=True))
            changes = iter(self._changes([record for record, of in pairs if of == channel]))
            resolved = [(next(changes) if of == channel else record, of) for record, of in pairs]
            emit([record for record, _ in resolved if record], [of for r, of in resolved if r])

        return resolve

    def _changes(self, records: list[Record]) -> list[Record | None]:
        """For each record what its key now is, or None if another partition's still holds."""
        self._lasts.load(keys := [record[0] for record in records])
        cache, dirty = self._lasts.cache, self._lasts.dirty
        places = self._generations.places(keys, records)
        tags = {place: _tag(place) for place in set(places)}
        changes: list[Record | None] = []
        for record, place in zip(records, places, strict=True):
            key, row, time, cause = record
            last = [time if type(cause) is int else write_time(cause, time), place, row, time]
            if row is None:
                if not key:
                    changes.append(None)
                    continue
                self._newly_deleted.append(key)
            stored, tag = cache.get(key), tags[place]
            if stored is None or stored.startswith(tag):
                cache[key] = dirty[key] = tag + encode(last)
                changes.append(record)
                continue
            lasts = with_record(known := _lasts(stored), last)
            cache[key] = dirty[key] = _SEVERAL + encode(lasts)
            current = lasts[0]
            changes.append(None if current is known[0] else (key, current[2], current[3], cause))
        return changes

    @property
    def pending(self) -> bool:
        return self._generations.is_sweeping

    def work(self) -> None:
        """Takes back the records of a topic that was deleted."""
        is_stale, changes = self._generations.is_stale, list[Record]()
        for key in self._generations.sweep():
            known = _lasts(self._lasts.cache[key])
            if (lasts := [last for last in known if not is_stale(last[1])]) == known:
                continue
            self._lasts.put(key, _entry(lasts))
            # A deletion has its row's time, so that it does not outrank the new topic's rows.
            row, time = lasts[0][2:] if lasts else (None, known[0][3])
            if lasts and row is None:
                self._newly_deleted.append(key)
            if is_stale(known[0][1]) and not (row is None and known[0][2] is None):
                changes.append((key, row, time, None))
        for some in slices(changes):
            self._emit(some)

    def tidy(self, now: int, caught_up: bool) -> None:
        """Forgets keys that have long been deleted, unless older records may still be unread."""
        for key in self._newly_deleted:
            self._deleted.put(stamp(now) + key, True)
        self._newly_deleted.clear()
        if caught_up:
            keys = [slot[STAMP_BYTES:] for slot, _ in self._deleted.take_before(now - TOMBSTONE_MS)]
            self._lasts.load(keys)
            for key in keys:
                stored = self._lasts.cache.get(key)
                if stored and all(last[2] is None for last in _lasts(stored)):
                    self._lasts.delete(key)


def _tag(place: int) -> bytes:
    return (place % PARTITIONS).to_bytes(len(_SEVERAL))


def _entry(lasts: list[Last]) -> bytes | None:
    if len(lasts) == 1:
        return _tag(lasts[0][1]) + encode(lasts[0])
    return _SEVERAL + encode(lasts) if lasts else None


def _lasts(entry: bytes) -> list[Last]:
    stored = decode(entry[len(_SEVERAL) :])
    return stored if entry.startswith(_SEVERAL) else [stored]


def unpacking(width: int, emit: Emit) -> Emit:
    """A row that was sent before the query was replaced by one with more columns gets NULLs."""
    nulls = (None,) * width

    def unpack(records: list[Record]) -> None:
        emit(
            [
                (_decode_key(key), None if row is None else (*row, *nulls[len(row) :]), time, cause)
                for key, row, time, cause in records
            ]
        )

    return unpack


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
        store.load([record[0] for record in records])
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


class Converge:
    """A row that moves between two upstream tasks may arrive from one before the other deletes it.

    An entry lists [sender, row] for each task that has the key, the last to add it first.
    """

    def __init__(self, store: Store, emit: Emit) -> None:
        self._store = store
        self._emit = emit

    def __call__(self, records: list[Record], sender: int) -> None:
        store, out = self._store, []
        store.load([record[0] for record in records])
        for key, row, time, cause in records:
            known = store.cache.get(key) or []
            others = [each for each in known if each[0] != sender]
            if row is not None:
                store.put(key, [[sender, row], *others])
                out.append((key, row, time, cause))
            elif len(others) < len(known):
                store.put(key, others or None)
                if known[0][0] == sender:
                    out.append((key, others[0][1] if others else None, time, cause))
        self._emit(out)


class Identify:
    """Gives each row of a stream a key that no other row of any task has."""

    def __init__(self, store: Store, task: int, emit: Emit) -> None:
        self._store = store
        self._task = task
        self._emit = emit

    def __call__(self, records: list[Record]) -> None:
        if records := [record for record in records if record[1] is not None]:
            numbered = enumerate(records, next_number(self._store, b"serial", len(records)))
            self._emit([(encode((n << 16 | self._task,)), *record[1:]) for n, record in numbered])


class Spread:
    """Turns the changes of a table into those of the groups that its rows are in.

    It takes rows as (group or None, values), and emits for a group (old slot, new slot, values). A
    row's slot is its key, after its sort key if there is `sort_key`; its values then end with the
    length of that. With `lone`, a row that has no group gets one to itself.
    """

    def __init__(
        self,
        store: Store,
        sort_key: Callable[[Any], bytes] | None,
        lone: bytes | None,
        emit: Emit,
    ) -> None:
        self._store = store
        self._sort_key = sort_key
        self._lone = lone
        self._emit = emit

    def __call__(self, records: list[Record]) -> None:
        store, out = self._store, list[Record]()
        store.load([record[0] for record in records])
        for key, row, time, cause in records:
            old_group, old_slot = old = store.cache.get(key) or [None, None]
            group, slot, values = None, None, None
            if row and (row[0] or self._lone):
                group, slot, values = row[0] or self._lone + key, key, row[1]
                if self._sort_key:
                    order = self._sort_key(values)
                    slot, values = order + key, (*values, len(order))
            if old != [group, slot]:
                store.put(key, group and [group, slot])
            if old_group is not None and old_group != group:
                out.append((old_group, (old_slot, None, None), time, cause))
                old_slot = None
            if group is not None:
                out.append((group, (old_slot, slot, values), time, cause))
        self._emit(out)
