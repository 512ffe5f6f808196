"""Session windows. A record joins the sessions of its key that are within the gap.

The groups are stored in order of their sessions' ends, which is the order in which they expire.
Beside them, each key has a sorted list of its sessions as [end, start].
"""

from bisect import bisect_left, insort
from collections.abc import Callable
from typing import Any

from tailrace.plan.logical import nodes
from tailrace.runtime.operators.aggregates.folding import Folding, Group
from tailrace.runtime.operators.aggregates.groups import Results
from tailrace.runtime.operators.aggregates.windows import STREAM_TIME, grace_of
from tailrace.runtime.operators.base import STEP, Operator, Record, slices
from tailrace.runtime.operators.timeline import Timeline, stamp
from tailrace.runtime.state import State
from tailrace.runtime.values import decode, encode

_Update = tuple[bytes, Group, Any]
"""A slot, its group and a cause."""


def _slot(key: bytes, end: int, start: int) -> bytes:
    return stamp(end) + encode((start, key))


class Sessions(Operator):
    def __init__(
        self,
        window: nodes.Window,
        folding: Folding,
        state: State,
        results: Results,
        count_late: Callable[[], None],
    ) -> None:
        self._gap = window.size_ms
        self._lifetime = window.size_ms + grace_of(window)
        # A session whose final result is out must not open again.
        retention = 0 if window.emit_final else window.retention_ms or 0
        self._retention = max(retention, self._lifetime)
        self._results = results
        self._count_late = count_late
        self._combine = folding.combine()
        self._to_records = folding.results()
        self._groups, self._bounds = state.new_store(shape=folding.shape), state.new_store()
        self._progress = state.new_store()
        self._timeline = Timeline(self._groups)
        self._now: int = self._progress.get(STREAM_TIME) or 0
        self._changed: dict[bytes, _Update] = {}
        self._out: list[Record] = []

    def __call__(self, records: list[Record]) -> None:
        self._bounds.load(record[0] for record in records)
        for key, row, time, cause in records:
            self._now = max(self._now, time)
            self._add(key, row, time, cause)
        self._progress.put(STREAM_TIME, self._now)
        self._send()

    def _add(self, key: bytes, row: Any, time: int, cause: Any) -> None:
        sessions = self._bounds.cache.get(key) or []
        near = self._near(sessions, time)
        end = max([time, *(session[0] for session in near)])
        start = min([time, *(session[1] for session in near)])
        if end < self._now - self._lifetime:
            self._count_late()
            return
        groups = []
        for session in near:
            slot = _slot(key, *session)
            groups.append(group := self._groups.get(slot))
            del sessions[bisect_left(sessions, session)]
            if start != end:
                self._retract(slot, group, session[0], cause)
        slot, group = _slot(key, end, start), self._combine(groups, row, end)
        insort(sessions, [end, start])
        self._bounds.put(key, sessions)
        self._groups.put(slot, group)
        self._timeline.expect(end)
        if self._results.timing == "each":
            self._show([(slot, group, cause)])
        elif self._results.timing == "commit":
            self._changed[slot] = slot, group, cause

    def _near(self, sessions: list[list[int]], time: int) -> list[list[int]]:
        """Those within the gap that have not expired, whether or not they are deleted yet."""
        least_end = max(time - self._gap, self._now - self._retention + 1)
        near = [[time, time]] if time < least_end and [time, time] in sessions else []
        for index in range(bisect_left(sessions, [least_end]), len(sessions)):
            if sessions[index][1] > time + self._gap:
                break
            near.append(sessions[index])
        return near

    def _retract(self, slot: bytes, group: Group, end: int, cause: Any) -> None:
        self._groups.delete(slot)
        self._changed.pop(slot, None)
        if group.shown:
            self._out += self._results.chain([(slot, None, end, cause)])
            group.shown = False

    def _show(self, updates: list[_Update]) -> None:
        records = self._results.chain(self._to_records(updates))
        for (_, group, _), record in zip(updates, records, strict=True):
            if group.shown or record[1] is not None:
                self._out.append(record)
            group.shown = record[1] is not None

    def _send(self) -> None:
        out, self._out = self._out, []
        self._results.emit(out)

    @property
    def pending(self) -> bool:
        return self._timeline.has_before(self._now - self._retention)

    def work(self) -> None:
        self.flush()
        for slot, group in self._timeline.take_before(self._now - self._retention, STEP):
            end, (start, key) = decode(slot)
            sessions = self._bounds.get(key)
            sessions.remove([end, start])
            self._bounds.put(key, sessions or None)
            if self._results.timing == "close":
                self._show([(slot, group, None)])
        self._send()

    def flush(self) -> None:
        for updates in slices(self._changed.values()):
            self._show(updates)
            self._send()
        self._changed.clear()
