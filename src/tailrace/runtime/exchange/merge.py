"""Puts the rows from all upstream tasks in one order: by time, then tables first, then partition.

Each upstream task is a lane. A row goes on once no lane can still bring an earlier one. An empty
lane proves that by its clock, or by being drained. For a lane that reads an outside topic, drained
means that it has passed an end of that topic which was looked up after the row arrived. So a
stream's row never overtakes a table's row that was written before it.

Rows that must wait are kept in the state, so a task commits whatever it has read.
"""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Mapping
from struct import Struct

from tailrace.log import Partition
from tailrace.plan.logical import nodes
from tailrace.plan.physical.stages import Stage
from tailrace.runtime.exchange.packs import Label, has_rows, read_rows
from tailrace.runtime.operators.base import STEP, Operator, Record
from tailrace.runtime.state import Store
from tailrace.runtime.values import decode, encode

Merged = Callable[[list[Record], list[int]], None]
"""Takes records, and the channel of each."""

_LANE = Struct(">HI")
_NEW_LANE = encode([0, 0, 0, -1, -1, False])


class _Lane:
    """The packs of one upstream task, numbered from `first` up to `end`."""

    def __init__(self, channel: int, sender: int, upstream: Stage, store: Store) -> None:
        self.channel = channel
        self.rank = (not nodes.is_table(upstream.head), channel, sender)
        self.source = Partition(upstream.source.topic, sender) if upstream.source else None
        self._store = store
        self._key = _LANE.pack(channel, sender)
        self._saved = decode(store.get(self._key) or _NEW_LANE)
        self.first, self.end, self._taken, self.clock, self.position, self.idle = self._saved
        self._unsaved: deque[bytes] = deque()
        self._head: tuple[list[Record], list[int]] | None = None
        self.vouched = 0
        """The packs before this number arrived before `target` was looked up."""
        self.target: int | None = None

    @property
    def holds_rows(self) -> bool:
        return bool(self.first < self.end)

    @property
    def drained(self) -> bool:
        if self.source is None:
            return bool(self.idle)
        return self.target is not None and max(self.position, 0) >= self.target

    def add(self, label: Label, data: bytes) -> None:
        self.clock, self.idle = label.clock, label.idle
        self.position = max(self.position, label.position)
        if has_rows(data):
            self._unsaved.append(data)
            self.end += 1

    def head(self) -> tuple[list[Record], list[int]]:
        if self._head is None:
            stored = self.end - self.first > len(self._unsaved)
            data = self._store.get(self._slot(self.first)) if stored else self._unsaved[0]
            self._head = read_rows(data)
        return self._head

    def take(self, limit: int, inclusive: bool) -> tuple[list[Record], list[int]]:
        """The rows of the first pack, up to a time."""
        rows, clocks = self.head()
        start = self._taken
        stop = self._taken = (bisect_right if inclusive else bisect_left)(clocks, limit, start)
        if stop == len(rows):
            if self.end - self.first > len(self._unsaved):
                self._store.delete(self._slot(self.first))
            else:
                self._unsaved.popleft()
            self.first, self._taken, self._head = self.first + 1, 0, None
        return rows[start:stop], clocks[start:stop]

    def next_clock(self) -> int:
        return int(self.head()[1][self._taken])

    def save(self) -> None:
        for number, data in enumerate(self._unsaved, self.end - len(self._unsaved)):
            self._store.put(self._slot(number), data)
        self._unsaved.clear()
        now = [self.first, self.end, self._taken, self.clock, self.position, self.idle]
        if now != self._saved:
            self._store.put(self._key, encode(now))
            self._saved = now

    def _slot(self, number: int) -> bytes:
        return self._key + number.to_bytes(8)


class Merge(Operator):
    def __init__(self, stage: Stage, store: Store, emit: Merged) -> None:
        self._upstream = stage.upstream
        self._store = store
        self._emit = emit
        self._lanes: dict[tuple[int, int], _Lane] = {}
        for channel, upstream in enumerate(stage.upstream):
            sender = 0
            # The state may know of partitions that a source has gained since it was planned.
            while sender < upstream.partitions or store.get(_LANE.pack(channel, sender)):
                self._open_lane(channel, sender)
                sender += 1

    def _open_lane(self, channel: int, sender: int) -> None:
        lanes = self._lanes
        for number in range(sender + 1):
            if (channel, number) not in lanes:
                lanes[channel, number] = _Lane(
                    channel, number, self._upstream[channel], self._store
                )
        self._lanes = dict(sorted(lanes.items(), key=lambda item: item[1].rank))

    def add(self, label: Label, data: bytes) -> None:
        if (label.channel, label.sender) not in self._lanes:
            self._open_lane(label.channel, label.sender)
        self._lanes[label.channel, label.sender].add(label, data)

    @property
    def idle(self) -> bool:
        return all(lane.idle and not lane.holds_rows for lane in self._lanes.values())

    @property
    def awaited(self) -> list[Partition]:
        """The outside partitions whose ends it must be told before it can go on."""
        soonest = self._soonest()
        # Ends that vouch for the next rows are kept until they are reached, or they would recede.
        if soonest is None or soonest.first < soonest.vouched or self.pending:
            return []
        return list({lane.source: None for lane in self._lanes.values() if lane.source})

    def observe(self, ends: Mapping[Partition, int]) -> None:
        if not self.awaited:
            return
        for lane in self._lanes.values():
            lane.vouched = lane.end
            if lane.source:
                lane.target = ends[lane.source]

    @property
    def pending(self) -> bool:
        return self._bound() is not None

    def work(self) -> None:
        released = 0
        while released < STEP and (bound := self._bound()):
            released += self._release(*bound)

    def flush(self) -> None:
        for lane in self._lanes.values():
            lane.save()

    def _bound(self) -> tuple[int, tuple[bool, int, int]] | None:
        """The latest (clock, rank) that is safe to release, if any row is that early."""
        soonest = self._soonest()
        if soonest is None:
            return None
        bound = (soonest.head()[1][-1], soonest.rank)
        vouched = soonest.first < soonest.vouched
        for lane in self._lanes.values():
            if not lane.holds_rows and not (lane.drained and (vouched or lane.source is None)):
                bound = min(bound, (lane.clock, lane.rank))
        holding = (lane for lane in self._lanes.values() if lane.holds_rows)
        return bound if any((lane.next_clock(), lane.rank) <= bound for lane in holding) else None

    def _soonest(self) -> _Lane | None:
        """The lane whose first pack ends soonest. No other packs are open, so it sets a limit."""
        holding = (lane for lane in self._lanes.values() if lane.holds_rows)
        return min(holding, key=lambda lane: lane.head()[1][-1], default=None)

    def _release(self, limit: int, rank: tuple[bool, int, int]) -> int:
        records: list[Record] = []
        clocks: list[int] = []
        channels: list[int] = []
        mixed = False
        for lane in self._lanes.values():
            if lane.holds_rows:
                rows, times = lane.take(limit, inclusive=lane.rank <= rank)
                mixed = mixed or bool(rows and clocks and times[0] < clocks[-1])
                records += rows
                clocks += times
                channels += [lane.channel] * len(rows)
        if mixed:
            # The sort is stable, and the lanes are in order of rank.
            order = sorted(range(len(records)), key=clocks.__getitem__)
            records = [records[index] for index in order]
            if len(self._upstream) > 1:
                channels = [channels[index] for index in order]
        self._emit(records, channels)
        return len(records)
