"""Puts the rows of all upstream tasks in one order by time, and keeps the task's watermark.

A row goes on once no lane can still bring an earlier one. An empty lane proves that by its clock,
or by being drained: it has passed an end of its topic that was looked up after the row arrived.
Where a stream meets a table, the table's rows go on at once, and the stream's wait until the
table's lanes are drained.

The watermark is the least of those of the stream's lanes, and never passes a row that waits here.
A quiet lane is left out, but only for what had arrived when the brokers last confirmed that.
"""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from operator import attrgetter, itemgetter

from tailrace.log import Partition
from tailrace.plan.physical.stages import PhysicalPlan, Stage
from tailrace.runtime.exchange.ends import QUIET_MS, End
from tailrace.runtime.exchange.lanes import Lane, is_stored
from tailrace.runtime.exchange.packs import Label, has_rows, read_rows
from tailrace.runtime.exchange.senders import TimedSender
from tailrace.runtime.operators.base import NEVER, STEP, EmitMerged, Operator, Record, TimedOperator
from tailrace.runtime.state import Store
from tailrace.runtime.values import decode, encode

WATERMARK = b"watermark"
_CROWDED_PACKS = 16
_WIDE_FAN_OUT = 200

_Bound = tuple[int, tuple[int, int]]
"""A clock, and the rank of the last lane whose rows of that clock are included."""


class Merge(Operator):
    """`timed` is the operator that `emit` feeds, unless that joins two tables.

    `onward` sends its results to another merge, if they go to one.
    """

    def __init__(
        self,
        plan: PhysicalPlan,
        stage: Stage,
        partitions: Collection[Partition],
        store: Store,
        emit: EmitMerged,
        timed: TimedOperator | None,
        onward: TimedSender | None,
        now: int,
    ) -> None:
        self._store = store
        self._emit = emit
        self._timed = timed
        self._onward = onward if timed and onward and not onward.of_table else None
        self._idle_timeout_ms = plan.idle_timeout_ms
        self._now, self._observed_at = now, -1
        """The wall clock at the last input, and when the ends were last looked up."""
        self._lanes: dict[tuple[int, int], Lane] = {}
        self._streams: list[Lane] = []
        feeders = [plan.stages[index] for index in stage.upstream]
        self._new_lanes = [
            partial(Lane, plan, feeder, channel, store=store, partitions=partitions)
            for channel, feeder in enumerate(feeders)
        ]
        for channel, feeder in enumerate(feeders):
            senders = set(range(feeder.partitions))
            if source := plan.source_of(feeder):
                senders = {p.number for p in partitions if p.topic == source.topic}
            # A topic that was created again may have fewer partitions than the state knows.
            while is_stored(store, channel, following := max(senders, default=-1) + 1):
                senders.add(following)
            self._lanes |= {(channel, s): self._new_lanes[channel](s) for s in senders}
        self._sort_lanes()
        self.watermark: int = decode(store.get(WATERMARK) or encode(-1))
        if timed:
            timed.watermark = self.watermark

    def _sort_lanes(self) -> None:
        self._lanes = dict(sorted(self._lanes.items()))
        self._streams = [lane for lane in self._lanes.values() if lane.is_stream]

    def add(self, label: Label, data: bytes, now: int) -> None:
        self._now = now
        if (lane := self._lanes.get((label.channel, label.sender))) is None:
            lane = self._new_lanes[label.channel](label.sender)
            self._lanes[lane.rank] = lane
            self._sort_lanes()
        lane.note(label)
        if lane.is_stream or not self._timed:
            lane.hold(data)
            self._note_quiet()
        elif has_rows(data):
            rows, _ = read_rows(data)
            self._emit(rows, [lane.channel] * len(rows))

    @property
    def _holding(self) -> list[Lane]:
        return [lane for lane in self._lanes.values() if lane.holds_rows]

    @property
    def _sources(self) -> list[Partition]:
        return list({p: None for lane in self._lanes.values() for p in lane.sources})

    @property
    def awaited(self) -> list[Partition]:
        """The outside partitions whose ends it must be told before its rows can go on."""
        # Ends that cover the next rows are kept until they are reached, or they would recede.
        if all(lane.is_observed for lane in self._holding) or self.pending:
            return []
        return self._sources

    @property
    def watched(self) -> list[Partition]:
        """Those whose ends it should be told now and then, since the watermark may then move."""
        if not self._streams or self._holding:
            return []
        goal = max(lane.watermark for lane in self._streams)
        if self._idle_timeout_ms is not None:
            goal = max(goal, self._past_open_windows())
        has_ties = self._timed and self._timed.earliest_held == self.watermark
        return self._sources if self.watermark < goal or has_ties else []

    def observe(self, ends: Mapping[Partition, End], now: int) -> None:
        if self.awaited or self.watched:
            self._now = self._observed_at = now
            for lane in self._lanes.values():
                lane.observe(ends)
            self._note_quiet()

    def _note_quiet(self) -> None:
        if self._timed and self._timed.awaits_ties:
            self._timed.input_is_quiet = all(lane.quiet_ms >= QUIET_MS for lane in self._streams)

    @property
    def crowded(self) -> list[Partition]:
        """Those that are so far ahead of the others that reading more of them only fills memory."""
        lanes = (lane for lane in self._holding if lane.end - lane.first > _CROWDED_PACKS)
        return [partition for lane in lanes for partition in lane.sources]

    @property
    def holds_lost_partition(self) -> bool:
        """Whether rows wait here from a partition that its topic no longer has."""
        return any(lane.source and not lane.sources for lane in self._holding)

    @property
    def idle(self) -> bool:
        return all(lane.idle and not lane.holds_rows for lane in self._lanes.values())

    @property
    def position(self) -> int:
        """As `Label.position`, for this task's own results."""
        if self._holding or not self._timed or self._timed.earliest_held != NEVER:
            return -1
        return sum(max(lane.position, 0) for lane in self._streams)

    @property
    def reads_streams(self) -> bool:
        """Whether its watermark comes straight from outside partitions."""
        return any(lane.source for lane in self._streams)

    @property
    def held_by(self) -> Partition | None:
        """The partition but for which the watermark would be later."""
        active = [lane for lane in self._streams if lane.quiet_ms < QUIET_MS]
        slowest = min(active, key=attrgetter("watermark"), default=None)
        if slowest is None or slowest.watermark == max(each.watermark for each in self._streams):
            return None
        return slowest.source

    @property
    def pending(self) -> bool:
        return self._bound() is not None or self._next_watermark() > self.watermark

    def work(self) -> None:
        released = 0
        while released < STEP and (bound := self._bound()):
            released += self._release(*bound) * (self._timed.fan_out if self._timed else 1)
        self._advance(self._next_watermark())

    def flush(self) -> None:
        for lane in self._lanes.values():
            lane.save()
        self._tell_onward(self.watermark)

    def _bound(self) -> _Bound | None:
        """The latest clock that is safe to release, if any row is that early."""
        if not (holding := self._holding):
            return None
        # Only each lane's first pack is open, so the one that ends soonest sets a limit.
        bound = min((lane.last_clock, lane.rank) for lane in holding)
        observed = all(lane.is_observed for lane in holding)
        for lane in self._lanes.values():
            if lane.holds_rows or (lane.drained and (observed or lane.source is None)):
                continue
            if self._timed and not lane.is_stream:
                return None
            bound = min(bound, (lane.clock, lane.rank))
        return bound if any((lane.next_clock, lane.rank) <= bound for lane in holding) else None

    def _release(self, limit: int, rank: tuple[int, int]) -> int:
        ceiling = self._least(attrgetter("ceiling"))
        records: list[Record] = []
        clocks: list[int] = []
        channels: list[int] = []
        mixed = False
        lanes, most = self._holding, None
        if self._timed and self._timed.fan_out > _WIDE_FAN_OUT:
            # Whole packs would change too much state for one step.
            lanes = [min(lanes, key=lambda lane: (lane.next_clock, lane.rank))]
            limit, rank, most = lanes[0].next_clock, lanes[0].rank, 1
        for lane in lanes:
            rows, times = lane.take(limit, lane.rank <= rank, most)
            mixed = mixed or bool(rows and clocks and times[0] < clocks[-1])
            records += rows
            clocks += times
            channels += [lane.channel] * len(rows)
        if mixed:
            # The sort is stable, and the lanes are in order of rank.
            order = sorted(range(len(records)), key=clocks.__getitem__)
            records = [records[index] for index in order]
            if channels[0] != channels[-1]:
                channels = [channels[index] for index in order]
            clocks.sort()
        if self._timed:
            self._emit_timed(self._timed, records, channels, clocks, ceiling)
        else:
            self._emit(records, channels)
        return len(records)

    def _emit_timed(
        self,
        timed: TimedOperator,
        records: list[Record],
        channels: list[int],
        clocks: list[int],
        ceiling: int,
    ) -> None:
        """Has the effect of moving the watermark to each row's clock before that row."""
        cuts = [0]
        if timed.deadline(min(map(itemgetter(2), records))) <= min(clocks[-1], ceiling):
            for index, clock in enumerate(clocks):
                time = records[index][2]
                is_later = time < clock and clock > clocks[cuts[-1]]
                if is_later and timed.deadline(time) <= min(clock, ceiling):
                    cuts.append(index)
        for start, stop in zip(cuts, [*cuts[1:], len(records)], strict=True):
            self._advance(min(clocks[start], ceiling))
            if self._onward:
                causes = [record[3] for record in records[start:stop]]
                self._onward.expect(causes, clocks[start:stop], -1 if timed.holds_rows else ceiling)
            self._emit(records[start:stop], channels[start:stop])
            self._advance(min(clocks[stop - 1], ceiling))
            self._tell_onward(clocks[stop - 1])

    def _least(self, allowed: Callable[[Lane], int]) -> int:
        """The latest watermark that the stream's lanes and the wall clock all allow."""
        least = min(map(allowed, self._streams), default=-1)
        active = [lane for lane in self._streams if lane.quiet_ms < QUIET_MS]
        if len(active) < len(self._streams):
            greatest = max(lane.observed_watermark for lane in self._streams)
            each = (min(allowed(lane), lane.observed_watermark) for lane in active)
            least = max(least, min(each, default=greatest))
        return min(least, self._now)

    def _next_watermark(self) -> int:
        watermark = self._least(
            lambda lane: min(lane.next_clock, lane.ceiling) if lane.holds_rows else lane.ceiling
        )
        timeout = self._idle_timeout_ms
        if timeout is not None and all(lane.quiet_ms >= timeout for lane in self._streams):
            return max(watermark, min(self._past_open_windows(), self._observed_at - timeout))
        return watermark

    def _past_open_windows(self) -> int:
        latest: int = max((lane.clock for lane in self._streams), default=-1)
        return latest + self._timed.reach if self._timed and latest >= 0 else -1

    def _advance(self, watermark: int) -> None:
        if self._timed and watermark > self.watermark:
            self.watermark = watermark
            self._store.put(WATERMARK, encode(watermark))
            self._timed.advance(watermark)
            self._tell_onward(watermark)

    def _tell_onward(self, clock: int) -> None:
        if self._onward and self._timed:
            self._onward.advance(clock, min(self.watermark, self._timed.earliest_held))
