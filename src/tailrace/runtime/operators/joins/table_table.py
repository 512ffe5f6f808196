"""Joins two tables on their keys. An entry is [left row, right row, left time, right time]."""

from tailrace.plan.physical.stages import LEFT, RIGHT
from tailrace.runtime.operators.base import Emit, Record
from tailrace.runtime.operators.joins.sides import Sides
from tailrace.runtime.state import Store
from tailrace.runtime.values import has_null

_TIMES = 2


class TableTableJoin:
    def __init__(self, sides: Sides, store: Store, emit: Emit) -> None:
        self._sides = sides
        self._store = store
        self._emit = emit

    def __call__(self, records: list[Record], channels: list[int]) -> None:
        store, outer, nulls = self._store, self._sides.outer, self._sides.nulls
        out: list[Record] = []
        store.load([record[0] for record in records])
        for (key, row, time, cause), side in zip(records, channels, strict=True):
            other = LEFT + RIGHT - side
            entry = store.cache.get(key) or [None, None, 0, 0]
            old, match = entry[side], entry[other]
            if row is None and old is None and match is None:
                continue
            entry[side], entry[_TIMES + side] = row, time
            store.put(key, None if row is None and match is None else entry)
            if match is not None and has_null(key):
                # NULL equals nothing. The result has room for one row of this key.
                kept = [each for each in (LEFT, RIGHT) if outer[each] and entry[each] is not None]
                alone = (entry[LEFT], nulls[RIGHT]) if LEFT in kept else (nulls[LEFT], entry[RIGHT])
                out.append((key, alone if kept else None, time, cause))
                continue
            if match is not None:
                time = max(time, entry[_TIMES + other])
                if row is None and outer[other]:
                    row = nulls[side]
            elif outer[side]:
                match = nulls[other]
            else:
                continue
            pair = (row, match) if side == LEFT else (match, row)
            out.append((key, None if row is None else pair, time, cause))
        self._emit(out)
