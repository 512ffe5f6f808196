"""Joins each record of a stream with the row that a table has for its key at that time."""

from tailrace.plan.physical.stages import LEFT, RIGHT
from tailrace.runtime.operators.base import Emit, Record
from tailrace.runtime.operators.joins.sides import Sides
from tailrace.runtime.state import Store
from tailrace.runtime.values import NULL_KEY


class StreamTableJoin:
    def __init__(self, sides: Sides, table: Store, emit: Emit) -> None:
        self._unmatched = sides.nulls[RIGHT] if sides.outer[LEFT] else None
        self._table = table
        self._emit = emit

    def __call__(self, records: list[Record], channels: list[int]) -> None:
        table, unmatched, out = self._table, self._unmatched, []
        cache, dirty = table.cache, table.dirty
        table.load(r[0] for r, channel in zip(records, channels, strict=True) if channel == LEFT)
        for (key, row, time, cause), channel in zip(records, channels, strict=True):
            if channel == RIGHT:
                if key != NULL_KEY:
                    cache[key] = dirty[key] = row
            elif (match := cache.get(key)) is not None:
                out.append((key, (row, match), time, cause))
            elif unmatched is not None:
                out.append((key, (row, unmatched), time, cause))
        self._emit(out)
