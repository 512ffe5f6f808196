"""Joins two tables on any equalities, many to many.

For each join key, each side has a sorted map from its rows' keys to [row, time, matches]. A change
is compared with all the other side's rows for that join key. Where those are many that is done in
steps, and later changes wait in a stored queue meanwhile.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import key_types, width
from tailrace.plan.physical.stages import LEFT, RIGHT
from tailrace.runtime.operators.base import SLICE, STEP, Emit, Operator, Record
from tailrace.runtime.sorted_map import SortedMap, new_root
from tailrace.runtime.state import Store
from tailrace.runtime.values import encode

Row = Sequence[Any]
_Change = list[Any]
"""A side, a join key, a row's key, the row or None, time, cause, where to go on, matches so far."""

_ENDS = b"ends"
_CURSOR, _MATCHES = 6, 7


class _Keys:
    """Makes the result's packed key from those of the two sides, without decoding them."""

    def __init__(self, join: nodes.HashJoin) -> None:
        counts = [len(key_types(side)) for side in nodes.inputs(join)]
        self._starts = [len(encode([None] * count)) - count for count in counts]
        self._nulls = [encode(None) * count for count in counts]
        total = len(key_types(join))
        self._header = encode([None] * total)[:-total]
        self._marks = [encode(mark) * join.marks_unmatched for mark in range(3)]

    def of_pair(self, left: bytes, right: bytes) -> bytes:
        first, second = self._starts
        return b"".join((self._header, left[first:], right[second:], self._marks[0]))

    def of_one(self, side: int, key: bytes) -> bytes:
        parts = self._nulls.copy()
        parts[side] = key[self._starts[side] :]
        return b"".join((self._header, *parts, self._marks[1 + side]))


class HashJoin(Operator):
    """Its stores are each side's maps, their further pages, and the queue."""

    def __init__(
        self,
        join: nodes.HashJoin,
        test: Callable[[Row, Row], bool] | None,
        stores: Sequence[Store],
        emit: Emit,
    ) -> None:
        self._outer = join.outer
        self._test = test
        self._keys = _Keys(join)
        split = len(join.left_key)
        self._nulls = [(None,) * (width(side) - split) for side in nodes.inputs(join)]
        *self._roots, self._pages, self._queue = stores
        ends: list[int] = self._queue.get(_ENDS) or [0, 0]
        self._first, self._end = ends
        self._emit = emit
        self._out: list[Record] = []

    def __call__(self, records: list[Record], channels: list[int]) -> None:
        for roots in self._roots:
            roots.load([record[0] for record in records])
        budget = 0 if self.pending else STEP + len(records)
        for (group, (old_key, key, row), time, cause), side in zip(records, channels, strict=True):
            change = [side, group, key or old_key, row, time, cause, b"", 0]
            if budget > 0:
                budget = self._apply(change, budget)
            if change[_CURSOR] is not None:
                self._queue.put(self._end.to_bytes(8), change)
                self._end += 1
                self._queue.put(_ENDS, [self._first, self._end])
        self._send()

    @property
    def pending(self) -> bool:
        return bool(self._first < self._end)

    def work(self) -> None:
        budget = STEP
        while budget > 0 and self.pending:
            change = self._queue.get(slot := self._first.to_bytes(8))
            budget = self._apply(change, budget)
            is_done = change[_CURSOR] is None
            self._queue.put(slot, None if is_done else change)
            self._first += is_done
        self._queue.put(_ENDS, [self._first, self._end])
        self._send()

    def _apply(self, change: _Change, budget: int) -> int:
        """Returns what is left of the budget. A change that is finished has no cursor."""
        side, group, key, row, time, cause, cursor, _ = change
        other = LEFT + RIGHT - side
        own, others = self._map(side, group), self._map(other, group)
        entry = own.get(key)
        old = entry and entry[0]
        page = list(islice(others.items(cursor), budget))
        for other_key, match in page:
            self._compare(change, old, other_key, match, others)
        if page and self._outer[other]:
            self._roots[other].put(group, others.root)
        if len(page) == budget:
            change[_CURSOR] = page[-1][0] + b"\0"
            return 0
        is_alone = row is not None and not change[_MATCHES]
        if self._outer[side] and (is_alone or (entry and not entry[2])):
            self._alone(side, key, row if is_alone else None, time, cause)
        if row is None:
            own.pop(key)
        else:
            own.put(key, [row, time, change[_MATCHES]])
        self._roots[side].put(group, own.root if own else None)
        change[_CURSOR] = None
        return budget - len(page) - 1

    def _compare(
        self,
        change: _Change,
        old: Row | None,
        other_key: bytes,
        match: list[Any],
        others: SortedMap,
    ) -> None:
        side, _, key, row, time, cause, _, _ = change
        was, is_now = self._meets(side, old, match[0]), self._meets(side, row, match[0])
        if not was and not is_now:
            return
        change[_MATCHES] += is_now
        time, other = max(time, match[1]), LEFT + RIGHT - side
        counts = self._outer[other] and was != is_now
        if counts and not match[2]:
            self._alone(other, other_key, None, time, cause)
        if side == LEFT:
            packed, pair = self._keys.of_pair(key, other_key), (row, match[0])
        else:
            packed, pair = self._keys.of_pair(other_key, key), (match[0], row)
        self._out.append((packed, pair if is_now else None, time, cause))
        if counts:
            match[2] += is_now - was
            others.put(other_key, match)
            if not match[2]:
                self._alone(other, other_key, match[0], time, cause)
        if len(self._out) >= SLICE:
            self._send()

    def _meets(self, side: int, row: Row | None, match: Row) -> bool:
        if row is None or self._test is None:
            return row is not None
        return self._test(row, match) if side == LEFT else self._test(match, row)

    def _alone(self, side: int, key: bytes, row: Row | None, time: int, cause: Any) -> None:
        pair = (row, self._nulls[RIGHT]) if side == LEFT else (self._nulls[LEFT], row)
        self._out.append((self._keys.of_one(side, key), None if row is None else pair, time, cause))

    def _map(self, side: int, group: bytes) -> SortedMap:
        return SortedMap(self._pages, self._roots[side].get(group) or new_root())

    def _send(self) -> None:
        out, self._out = self._out, []
        self._emit(out)
