"""Keeps the first rows of each partition in some order.

A partition is a sorted map from slots to [row, time, length of the slot's sort key]. A slot is that
sort key and then whatever tells the row from its ties. A table's rows all stay, since any may move
up. Of a stream's, only the first do.
"""

from collections.abc import Sequence
from typing import Any

from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import width
from tailrace.runtime.operators.base import SLICE, Emit, Record
from tailrace.runtime.operators.provenance import origin_of
from tailrace.runtime.sorted_map import SortedMap, new_root, next_number
from tailrace.runtime.sorting import inverted, sort_key
from tailrace.runtime.state import Store
from tailrace.runtime.values import decode, encode

_SERIAL = b"serial"

_Ranked = dict[bytes, tuple[list[Any], int]]
"""For each key of the result, its row with the ranks, and its time."""


def order_of(step: nodes.TopN) -> Any:
    """From a row as it is sent, which ends with the values to sort by, to its sort key."""
    return sort_key(step.order, width(step.input) - len(step.partition) - len(step.order))


class TopN:
    def __init__(self, step: nodes.TopN, roots: Store, pages: Store, emit: Emit) -> None:
        self._step = step
        self._of_table = nodes.is_table(step.input)
        self._has_positions = step.has_positions
        self._sort_key = order_of(step)
        self._roots, self._pages = roots, pages
        self._emit = emit

    def __call__(self, records: list[Record]) -> None:
        self._roots.load(record[0] for record in records)
        groups: dict[bytes, list[Record]] = {}
        for record in records if self._of_table else self._with_slots(records):
            groups.setdefault(record[0], []).append(record)
        gone: list[Record] = []
        changed: list[Record] = []
        for group, changes in groups.items():
            self._update(group, changes, gone, changed)
        # A row that has moved between two of these partitions must leave before it enters.
        out = gone + changed
        for start in range(0, len(out), SLICE):
            self._emit(out[start : start + SLICE])

    def _with_slots(self, records: list[Record]) -> list[Record]:
        """Of a stream's ties, the earlier comes first, or the later in a descending order."""
        first, out = next_number(self._pages, _SERIAL, len(records)), []
        for serial, (group, row, time, cause) in enumerate(records, first):
            tie = ((origin_of(cause) or 0) << 48 | serial).to_bytes(14)
            key = self._sort_key(row)
            slot = key + (inverted(tie) if self._step.order[0].descending else tie)
            out.append((group, (None, slot, (*row, len(key))), time, cause))
        return out

    def _update(
        self, group: bytes, changes: list[Record], gone: list[Record], changed: list[Record]
    ) -> None:
        rows = SortedMap(self._pages, self._roots.cache.get(group) or new_root())
        before, _ = self._ranked(group, rows)
        for _, (old_slot, slot, row), time, _ in changes:
            if old_slot is not None and old_slot != slot:
                rows.pop(old_slot)
            if slot is not None:
                rows.put(slot, [list(row[:-1]), time, row[-1]])
        after, first_beyond = self._ranked(group, rows)
        if first_beyond and not self._of_table:
            for slot, _ in list(rows.items(first_beyond)):
                rows.pop(slot)
        self._roots.put(group, rows.root if rows else None)
        *_, time, cause = changes[-1]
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
