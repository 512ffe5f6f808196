"""Session windows. A record joins the sessions of its key that are within the gap.

The groups are stored in order of their sessions' ends, which is the order in which they expire.
Beside them, each key has a sorted list of its sessions as [end, start]. A closed session stays in
that list for one more gap, so that a record which belongs to it is known to be late.
"""

from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import Any

from tailrace.plan.logical import nodes
from tailrace.runtime.operators.aggregates.folding import Folding, Group
from tailrace.runtime.operators.aggregates.groups import Results
from tailrace.runtime.operators.base import Late, Record, TimedOperator, slices
from tailrace.runtime.operators.timeline import Timeline, stamp
from tailrace.runtime.state import Store
from tailrace.runtime.values import decode, encode

_Update = tuple[bytes, Group, Any]
"""A slot, its group and a cause."""


def _slot(key: bytes, end: int, start: int) -> bytes:
    return stamp(end) + encode((start, key))


class Sessions(TimedOperator):
    """Its stores are the groups, the lists of sessions, and the closed sessions by their ends."""

    def __init__(
        self,
        window: nodes.Window,
        folding: Folding,
        stores: Sequence[Store],
        results: Results,
        late: Late,
    ) -> None:
        self._gap, self._grace = window.size_ms, window.grace
        self._lifetime = window.size_ms + window.grace
        # A session whose final result is out must not open again.
        retention = 0 if window.emit_final else window.retention_ms or 0
        self._retention = max(retention, self._lifetime)
        self.reach = self._lifetime + 1
        self._results = results
        self._late = late
        self._combine = folding.combine()
        self._to_records = folding.results()
        self._discard = folding.discard
        self._groups, self._bounds, closed = stores
        self._timeline, self._closed = Timeline(self._groups), Timeline(closed)
        self._changed: dict[bytes, _Update] = {}
        self._out: list[Record] = []

    def deadline(self, time: int) -> int:
        return time + self._grace + 1

    @property
    def _first_open(self) -> int:
        """Sessions that end before this have closed, whether or not they are deleted yet."""
        return self.watermark - self._retention

    def __call__(self, records: list[Record], channels: list[int]) -> None:
        self._bounds.load([record[0] for record in records])
        for run in self._runs(records):
            key, _, time, _ = run[0]
            sessions = self._bounds.cache.get(key)
            if self.deadline(time) > self.watermark and not (sessions and sessions[-1][0] > time):
                self._add(run)
            else:
                # One may be late, or reach a later session.
                for record in run:
                    self._add([record])
        self._send()

    def _runs(self, records: list[Record]) -> list[list[Record]]:
        """Records of one key, in order of time and with no gap, can move their session at once."""
        if self._results.timing == "each":
            return [[record] for record in records]
        runs: list[list[Record]] = []
        latest: dict[bytes, list[Record]] = {}
        for record in records:
            if (run := latest.get(record[0])) and 0 <= record[2] - run[-1][2] <= self._gap:
                run.append(record)
            else:
                runs.append(run := [record])
                latest[record[0]] = run
        return runs

    def _add(self, run: list[Record]) -> None:
        (key, _, time, _), (_, _, end, cause) = run[0], run[-1]
        sessions = self._bounds.cache.get(key) or []
        near, start, earliest = self._near(sessions, time), time, time
        if near:
            start, end = min(start, near[0][1]), max(end, near[-1][0])
            # Before an open session's start, the record might reach a closed one that is forgotten.
            earliest = near[0][0] if near[0][1] <= time else time
        if end < self.watermark - self._lifetime or earliest < self._first_open:
            self._late(run[0], f"its session had closed at watermark {self.watermark}")
            return
        groups = []
        for session in near:
            slot = _slot(key, *session)
            groups.append(group := self._groups.get(slot))
            del sessions[bisect_left(sessions, session)]
            if start != end:
                self._retract(slot, group, session[0], cause)
        slot, group = _slot(key, end, start), self._combine(groups, run, end)
        insort(sessions, [end, start])
        self._bounds.put(key, sessions)
        self._groups.put(slot, group)
        self._timeline.expect(end)
        if self._results.timing == "each":
            self._show([(slot, group, cause)])
        elif self._results.timing == "commit":
            self._changed[slot] = slot, group, cause

    def _near(self, sessions: list[list[int]], time: int) -> list[list[int]]:
        """Those within the gap, earliest first."""
        near = []
        for index in range(bisect_left(sessions, [time - self._gap]), len(sessions)):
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
        forgettable = self._closed.has_before(self._first_open - self._gap)
        return forgettable or self._timeline.has_before(self._first_open)

    def work(self) -> None:
        self.flush()
        for slot, group in self._timeline.take_before(self._first_open):
            self._closed.put(slot, True)
            if self._results.timing == "close":
                self._show([(slot, group, None)])
            self._discard(group)
        for slot, _ in self._closed.take_before(self._first_open - self._gap):
            end, (start, key) = decode(slot)
            sessions = self._bounds.get(key)
            sessions.remove([end, start])
            self._bounds.put(key, sessions or None)
        self._send()

    def flush(self) -> None:
        for updates in slices(self._changed.values()):
            self._show(updates)
            self._send()
        self._changed.clear()
