"""Keeps the first rows of each partition in some order.

A row's slot is its sort key and then whatever tells it from its ties. Of a stream's ties the
earlier comes first, or the later in a descending order.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Sequence
from typing import Any

from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import width
from tailrace.runtime.operators.base import Emit, Operator, Record, slices
from tailrace.runtime.operators.provenance import origin_of
from tailrace.runtime.sorted_map import SortedMap, new_root, next_number
from tailrace.runtime.sorting import sort_key
from tailrace.runtime.state import Store
from tailrace.runtime.values import decode, encode

_SERIAL = b"serial"
_TIE_BYTES = 14
_MOST_HELD = 50_000

_Ranked = dict[bytes, tuple[list[Any], int]]
"""For each key of the result, its row with the ranks, and its time."""


def order_of(step: nodes.TopN) -> Callable[[Sequence[Any]], bytes]:
    """From a row as it is sent, which ends with the values to sort by, to its sort key."""
    return sort_key(step.order, width(step.input) - len(step.partition) - len(step.order))


def _tie_breaker(step: nodes.TopN) -> Callable[[Any, int], bytes]:
    """From a stream record's cause and serial number to the end of its slot."""
    flip = (1 << 8 * _TIE_BYTES) - 1 if step.order[0].descending else 0
    return lambda cause, serial: (((origin_of(cause) or 0) << 48 | serial) ^ flip).to_bytes(
        _TIE_BYTES
    )


class Contenders:
    """Drops a stream's rows, before they are sent, once this task has sent enough better ones."""

    def __init__(self, step: nodes.TopN, emit: Emit) -> None:
        self._limit, self._counts_ties = step.limit, step.by != "DENSE_RANK"
        self._sort_key = order_of(step)
        self._best: dict[bytes, list[bytes]] = {}
        self._held = 0
        self._emit = emit

    def __call__(self, records: list[Record]) -> None:
        if self._held > _MOST_HELD:
            self._best, self._held = {}, 0
        best, sort_key, limit, kept = self._best, self._sort_key, self._limit, []
        for record in records:
            key = sort_key(record[1])
            if (keys := best.get(record[0])) is None:
                best[record[0]] = [key]
            elif len(keys) >= limit and key > keys[-1]:
                continue
            elif self._counts_ties or keys[(at := bisect_left(keys, key)) : at + 1] != [key]:
                insort(keys, key)
                del keys[limit:]
            kept.append(record)
        self._held += len(kept)
        self._emit(kept)


class Leaders:
    """As `Contenders`, for the changes of a table whose rows only rise in the order.

    A row that is dropped is out until it changes again, and so is any version of it that was sent.
    """

    def __init__(self, step: nodes.TopN, emit: Emit) -> None:
        self._limit, self._sort_key = step.limit, order_of(step)
        self._best: dict[bytes, list[tuple[bytes, bytes]]] = {}
        """For each partition, the sort keys and the keys of its first rows."""
        self._sort_keys: dict[bytes, bytes] = {}
        self._emit = emit

    def __call__(self, records: list[Record]) -> None:
        if len(self._sort_keys) > _MOST_HELD:
            self._best, self._sort_keys = {}, {}
        sort_keys, kept = self._sort_keys, []
        for record in records:
            key, (group, values) = record[:2]
            best, order = self._best.setdefault(group, []), self._sort_key(values)
            if key in sort_keys:
                del best[bisect_left(best, (sort_keys[key], key))]
            elif len(best) == self._limit and order > best[-1][0]:
                continue
            insort(best, (order, key))
            sort_keys[key] = order
            if len(best) > self._limit:
                del sort_keys[best.pop()[1]]
            kept.append(record)
        self._emit(kept)


class FirstRow:
    """The one first row of each of a stream's partitions, of which it stores only the slot."""

    def __init__(self, step: nodes.TopN, slots: Store, serials: Store, emit: Emit) -> None:
        self._sort_key, self._tie = order_of(step), _tie_breaker(step)
        self._ranks = (1,) * len(step.functions)
        self._slots, self._serials = slots, serials
        self._emit = emit

    def __call__(self, records: list[Record]) -> None:
        self._slots.load([record[0] for record in records])
        cache, dirty, out = self._slots.cache, self._slots.dirty, list[Record]()
        first = next_number(self._serials, _SERIAL, len(records))
        for serial, (group, row, time, cause) in enumerate(records, first):
            slot, best = self._sort_key(row) + self._tie(cause, serial), cache.get(group)
            if best is None or slot < best:
                cache[group] = dirty[group] = slot
                out.append((group, [*row, *self._ranks], time, cause))
        self._emit(out)


class TopN(Operator):
    """A partition is a sorted map from slots to [row, time, length of the slot's sort key].

    A table's rows all stay, since any may move up. Of a stream's, only the first do. With
    `coalesce`, a partition is ranked once a commit.
    """

    def __init__(
        self, step: nodes.TopN, roots: Store, pages: Store, emit: Emit, *, coalesce: bool
    ) -> None:
        self._step = step
        self._of_table = nodes.is_table(step.input)
        self._has_positions = step.has_positions
        self._sort_key, self._tie = order_of(step), _tie_breaker(step)
        self._roots, self._pages = roots, pages
        self._emit = emit
        self._most_held = _MOST_HELD if coalesce else 0
        self._changes: dict[bytes, list[Record]] = {}
        self._held = 0

    def __call__(self, records: list[Record]) -> None:
        for record in records if self._of_table else self._with_slots(records):
            self._changes.setdefault(record[0], []).append(record)
        self._held += len(records)
        if self._held > self._most_held:
            self.flush()

    def flush(self) -> None:
        groups, self._changes, self._held = self._changes, {}, 0
        self._roots.load(list(groups))
        gone: list[Record] = []
        changed: list[Record] = []
        for group, changes in groups.items():
            self._update(group, changes, gone, changed)
        # A row that has moved between two of these partitions must leave before it enters.
        for records in slices(gone + changed):
            self._emit(records)

    def _with_slots(self, records: list[Record]) -> list[Record]:
        first, out = next_number(self._pages, _SERIAL, len(records)), list[Record]()
        for serial, (group, row, time, cause) in enumerate(records, first):
            key = self._sort_key(row)
            out.append(
                (group, (None, key + self._tie(cause, serial), (*row, len(key))), time, cause)
            )
        return out

    def _update(
        self, group: bytes, changes: list[Record], gone: list[Record], changed: list[Record]
    ) -> None:
        rows = SortedMap(self._pages, self._roots.cache.get(group) or new_root())
        before, _ = self._ranked(group, rows)
        *_, time, cause = changes[-1]
        if not self._of_table and self._step.by == "ROW_NUMBER":
            changes = sorted(changes, key=lambda change: change[1][1])[: self._step.limit]
        for _, (old_slot, slot, row), own_time, _ in changes:
            if old_slot is not None and old_slot != slot:
                rows.pop(old_slot)
            if slot is not None:
                rows.put(slot, [list(row[:-1]), own_time, row[-1]])
        after, first_beyond = self._ranked(group, rows)
        if first_beyond and not self._of_table:
            for slot, _ in list(rows.items(first_beyond)):
                rows.pop(slot)
        self._roots.put(group, rows.root if rows else None)
        gone += ((key, None, time, cause) for key in before if key not in after)
        changed += (
            (key, row, max(time, own_time), cause)
            for key, (row, own_time) in after.items()
            if key not in before or before[key][0] != row
        )

    def _ranked(self, group: bytes, rows: SortedMap) -> tuple[_Ranked, bytes | None]:
        """The result for a partition, and the first slot that is not in it."""
        step, ranked = self._step, _Ranked()
        ranks, last = {"ROW_NUMBER": 0, "RANK": 0, "DENSE_RANK": 0}, None
        parts: Sequence[Any] = decode(group) if self._has_positions else ()
        for position, (slot, (row, time, length)) in enumerate(rows.items(), 1):
            ranks["ROW_NUMBER"] = position
            if slot[:length] != last:
                last, ranks["RANK"] = slot[:length], position
                ranks["DENSE_RANK"] += 1
            if ranks[step.by] > step.limit:
                return ranked, slot
            if self._of_table:
                key = slot[length:]
            else:
                key = encode((*parts, position)) if self._has_positions else group
            ranked[key] = [*row, *map(ranks.__getitem__, step.functions)], time
        return ranked, None
