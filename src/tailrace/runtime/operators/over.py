"""LAG, and aggregates over a frame that ends at the current row of a stream.

A row waits until the watermark reaches its time, and a partition's rows are then taken in order.
Under RANGE, rows of one time see each other, so they wait until no more of that time are expected.

A partition's entry is [its number of rows, each call's state, each call's first row, history]. The
history is a sorted map of the rows that some frame still holds, by their numbers.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from tailrace.functions import Registry
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import width
from tailrace.runtime.code import define
from tailrace.runtime.expressions import ExpressionWriter, compile_row
from tailrace.runtime.operators.aggregates.folding import CallCode
from tailrace.runtime.operators.base import SLICE, Emit, Late, Record, TimedOperator
from tailrace.runtime.operators.timeline import Timeline, stamp, time_of
from tailrace.runtime.sorted_map import SortedMap, new_root, next_number
from tailrace.runtime.state import Store

_SERIAL = b"serial"

Row = Sequence[Any]


class _Frame:
    """One aggregate's functions: of nothing, or of a state and perhaps a row."""

    def __init__(
        self, over: nodes.OverCall, count: int, writer: ExpressionWriter, pages: Store
    ) -> None:
        code = CallCode(over.call, writer, pages, undone=over.preceding is not None)
        columns = [f"row[{index}]" for index in range(count)]

        def function(parameters: str, lines: list[str], result: str) -> Callable[..., Any]:
            made: Callable[..., Any] = define(
                writer.namespace, "frame", parameters, [*lines, f"return {result}"]
            )
            return made

        self.initial = function("", [], code.initial())
        self.add = function("state, row", code.add("state", columns), "state")
        self.result = function("state", [], code.result("state"))
        self.discard = code.discard
        self.undo = None
        if over.preceding is not None and code.can_undo:
            self.undo = function("state, row", code.undo("state", columns), "state")


class Over(TimedOperator):
    """Its stores are the rows that wait, the partitions, and the pages of their maps."""

    holds_rows = True

    def __init__(
        self, step: nodes.Over, functions: Registry, stores: Sequence[Store], emit: Emit, late: Late
    ) -> None:
        waiting, self._partitions, self._pages = stores
        self._waiting = Timeline(waiting)
        self._calls = step.calls
        writer, count = ExpressionWriter(functions), width(step.input)
        self._frames = {
            place: _Frame(over, count, writer, self._pages)
            for place, over in enumerate(step.calls)
            if over.call.function != "LAG"
        }
        self._lags = {
            place: compile_row(over.call.arguments, functions)
            for place, over in enumerate(step.calls)
            if place not in self._frames
        }
        self._keeps_history = any(over.preceding is not None for over in step.calls)
        self.awaits_ties = any(over.unit == "RANGE" for over in step.calls)
        self._emit = emit
        self._late = late

    def deadline(self, time: int) -> int:
        return time + 1

    def __call__(self, records: list[Record], channels: list[int]) -> None:
        first = next_number(self._pages, _SERIAL, len(records))
        for serial, record in enumerate(records, first):
            key, row, time, cause = record
            if time < self.watermark:
                self._late(record, f"rows up to watermark {self.watermark} had been put in order")
            else:
                self._waiting.put(stamp(time) + serial.to_bytes(8), [key, row, cause])

    @property
    def earliest_held(self) -> int:
        return self._waiting.earliest

    @property
    def _first_unready(self) -> int:
        return self.watermark + (self.input_is_quiet or not self.awaits_ties)

    @property
    def pending(self) -> bool:
        return self._waiting.has_before(self._first_unready)

    def work(self) -> None:
        entries = self._waiting.take_before(self._first_unready)
        while entries and (ties := self._waiting.take_before(time_of(entries[-1][0]) + 1)):
            entries += ties
        self._partitions.load([key for _, (key, _, _) in entries])
        out: list[Record] = []
        for time, at_once in groupby(entries, lambda entry: time_of(entry[0])):
            by_key: dict[bytes, list[Any]] = {}
            for _, waiting in at_once:
                by_key.setdefault(waiting[0], []).append(waiting)
            for key, peers in by_key.items():
                results = self._results(key, time, [row for _, row, _ in peers])
                for (_, row, cause), *values in zip(peers, *results, strict=True):
                    out.append((key, [*row, *values], time, cause))
        for start in range(0, len(out), SLICE):
            self._emit(out[start : start + SLICE])

    def _results(self, key: bytes, time: int, rows: list[Row]) -> list[list[Any]]:
        """For each call, its value for each of a partition's rows of one time."""
        entry = self._partitions.cache.get(key) or self._new_entry()
        first, states, starts, root = entry
        history, end = SortedMap(self._pages, root), first + len(rows)
        for number, row in enumerate(rows, first) if self._keeps_history else ():
            history.put(number.to_bytes(8), [time, row])
        results = []
        for place, over in enumerate(self._calls):
            if lag := self._lags.get(place):
                distance = over.preceding or 0
                starts[place] = max(end - distance, 0)
                lagged = [
                    lag(history.get(n.to_bytes(8))[1])[0] if n >= 0 else lag(tuple(row))[1]
                    for n, row in enumerate(rows, first - distance)
                ]
                results.append(lagged)
                continue
            frame, values = self._frames[place], []
            for number, row in enumerate(rows, first):
                states[place] = frame.add(states[place], row)
                if over.unit == "ROWS" or number == end - 1:
                    self._slide(place, entry, history, number, time)
                    values.append(frame.result(states[place]))
            results.append(values if over.unit == "ROWS" else values * len(rows))
        entry[0] = end
        self._forget(history, starts)
        self._partitions.put(key, entry)
        return results

    def _new_entry(self) -> list[Any]:
        places = range(len(self._calls))
        states = [self._frames[p].initial() if p in self._frames else None for p in places]
        return [0, states, [0] * len(states), new_root()]

    def _slide(
        self, place: int, entry: list[Any], history: SortedMap, last: int, time: int
    ) -> None:
        """Takes out of a call's frame the rows that are now too far back."""
        over, frame = self._calls[place], self._frames[place]
        _, states, starts, _ = entry
        if over.preceding is None:
            return
        start = starts[place]
        for _, (its_time, row) in history.items(start.to_bytes(8)):
            distance = last - starts[place] if over.unit == "ROWS" else time - its_time
            if distance <= over.preceding:
                break
            starts[place] += 1
            if frame.undo:
                states[place] = frame.undo(states[place], row)
        if frame.undo is None and starts[place] != start:
            frame.discard(states[place])
            states[place] = frame.initial()
            for number in range(starts[place], last + 1):
                states[place] = frame.add(states[place], history.get(number.to_bytes(8))[1])

    def _forget(self, history: SortedMap, starts: list[int]) -> None:
        bounded = (s for s, o in zip(starts, self._calls, strict=True) if o.preceding is not None)
        needed = min(bounded, default=0).to_bytes(8)
        while history and (oldest := next(history.items())[0]) < needed:
            history.pop(oldest)
