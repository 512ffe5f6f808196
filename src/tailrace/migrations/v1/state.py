"""Converts a query's state and its rows between stages, an entry at a time.

Version 1 had the same stages, except that a table's state stayed in the task that read the
partition. It numbered a stage's stores from its last operator to its first.
"""

from collections.abc import Callable, Iterator
from struct import Struct
from typing import Any, NamedTuple
from zlib import crc32

from msgspec import Raw
from msgspec.msgpack import Decoder

from tailrace.errors import UnknownVersion
from tailrace.migrations.v1.aggregates import group_converter
from tailrace.plan.logical import nodes
from tailrace.plan.physical import stages
from tailrace.plan.physical.stages import LEFT, PhysicalPlan, Stage
from tailrace.runtime.exchange.merge import WATERMARK
from tailrace.runtime.exchange.packs import Label, pack
from tailrace.runtime.operators.base import NEVER
from tailrace.runtime.operators.joins import foreign_key_left, stream_stream
from tailrace.runtime.values import decode, encode
from tailrace.sources.times import MAX_AHEAD_MS

Scan = Callable[[int], Iterator[tuple[bytes, bytes]]]
"""From the number of an old store to its entries, in order."""

_OLD_LABEL = Struct(">BHIqq?")
_LANE_KEY_BYTES = 6
_TICKET_AND_PARTITION_BYTES = 8

_split_pair = Decoder(tuple[Raw, Raw]).decode


class Entry(NamedTuple):
    partition: int
    key: bytes
    value: bytes


def old_names(plan: PhysicalPlan) -> dict[str, str]:
    """For each stage that has an inbox or state, the name under which version 1 kept those."""
    names: dict[int, str] = {}
    for index, stage in enumerate(plan.stages):
        kind = stage.id.partition("-")[2]
        number = len(set(names.values()))
        names[index] = names[stage.upstream[0]] if kind == "table" else f"{kind}-{number}"
    return {s.id: names[i] for i, s in enumerate(plan.stages) if s.upstream or s.stateful}


class Converter:
    """For one stage. `now` bounds times, since a wild one could stop version 1's clock."""

    def __init__(self, plan: PhysicalPlan, stage: Stage, now: int) -> None:
        self._plan = plan
        self._stage = stage
        self._now = now
        self._last_ticket = 0
        self._first_stores: list[tuple[stages.Operator, int]] = []
        number = 1
        for operator in reversed(stage.operators):
            self._first_stores.append((operator, number))
            number += self._old_store_count(operator)

    def _old_store_count(self, operator: stages.Operator) -> int:
        match operator:
            case stages.LatestByKey():
                return 0
            case stages.Aggregate() if window := self._aggregate(operator).window:
                return 3 if window.kind == "SESSION" else 2
            case stages.StreamTableJoin() | stages.Aggregate():
                return 1
        return len(operator.stores) if isinstance(operator, stages.Stateful) else 0

    def _aggregate(self, operator: stages.Aggregate) -> nodes.Aggregate:
        step = self._plan.steps[operator.step]
        assert isinstance(step, nodes.Aggregate)
        return step

    def entries(self, partition: int, scan: Scan) -> Iterator[Entry]:
        """What becomes of one old partition. Call it for each in turn, and then `last_entries`."""
        for operator, old in self._first_stores:
            for store, key, value in self._converted(operator, old, scan):
                home = _home(key, self._stage) if _is_rekeyed(self._stage) else partition
                yield Entry(home, bytes([store]) + key, value)

    def last_entries(self) -> Iterator[Entry]:
        """A key's tickets must go on rising in whichever task it has moved to."""
        for operator in self._stage.operators:
            if isinstance(operator, stages.ForeignKeyLeft):
                key = bytes([operator.stores[1]]) + foreign_key_left.SERIAL
                for partition in range(self._stage.partitions):
                    yield Entry(partition, key, encode(self._last_ticket))

    def _converted(
        self, operator: stages.Operator, old: int, scan: Scan
    ) -> Iterator[tuple[int, bytes, bytes]]:
        def copied(*places: int) -> Iterator[tuple[int, bytes, bytes]]:
            assert isinstance(operator, stages.Stateful)
            for place in places:
                yield from ((operator.stores[place], *entry) for entry in scan(old + place))

        match operator:
            case stages.Presence() | stages.Regroup() | stages.TableTableJoin():
                yield from copied(0)
            case stages.Aggregate():
                count = self._old_store_count(operator)
                step = self._aggregate(operator)
                convert = group_converter(step.calls, nodes.is_table(step.input))
                yield from ((store, slot, convert(group)) for store, slot, group in copied(0))
                yield from copied(*range(1, count - 1))
                for _, stream_time in scan(old + count - 1) if count > 1 else ():
                    yield self._watermark(decode(stream_time))
            case stages.StreamStreamJoin(stores):
                yield from copied(0, 1)
                for place in 2, 3:
                    for slot, row in scan(old + place):
                        yield stores[place], slot, encode([row, None])
                for _, progress in scan(old + 4):
                    stream_time, serial, *_ = decode(progress)
                    yield stores[4], stream_stream.SERIAL, encode(serial)
                    yield self._watermark(stream_time)
            case stages.StreamTableJoin(stores):
                # The row has no time, so it is the version that has always held.
                for key, row in scan(old):
                    yield stores[0], key, encode([0, [[0, 0, row]]])
            case stages.ForeignKeyLeft():
                yield from copied(0)
                for _, serial in scan(old + 1):
                    self._last_ticket = max(self._last_ticket, decode(serial))
            case stages.ForeignKeyRight(stores, answers):
                if not _is_rekeyed(left := self._plan.stages[answers.stage]):
                    yield from copied(0, 1, 2)
                    return
                for key, data in scan(old):
                    row, time, subscribers = decode(data)
                    if isinstance(subscribers, list):
                        subscribers = [_moved(subscriber, left) for subscriber in subscribers]
                    yield stores[0], key, encode((row, time, subscribers))
                for slot, flag in scan(old + 1):
                    key = bytes(_split_pair(b"\x92" + slot[:-_TICKET_AND_PARTITION_BYTES])[0])
                    yield stores[1], key + _moved(slot[len(key) :], left), flag
                # A crowd that was being told of a change is told from its start.
                for key, data in scan(old + 2):
                    yield stores[2], key, encode([b"", None, None, decode(data)[3]])

    def _watermark(self, stream_time: int) -> tuple[int, bytes, bytes]:
        merge = self._stage.operators[0]
        assert isinstance(merge, stages.Merge)
        return merge.stores[0], WATERMARK, encode(min(stream_time, self._now))

    def held_packs(self, partition: int, scan: Scan) -> Iterator[tuple[int, bytes]]:
        """The rows that waited in a merge, as records that it will read again."""
        first, old = self._first_stores[-1]
        taken = 0
        for key, value in scan(old) if isinstance(first, stages.Merge) else ():
            if len(key) == _LANE_KEY_BYTES:
                taken = decode(value)[2]
            else:
                yield from self.packs(partition, value, taken)
                taken = 0

    def packs(self, partition: int, data: bytes, skipped: int = 0) -> Iterator[tuple[int, bytes]]:
        """From a record of the old inbox to those of the new one, with their partitions."""
        version, channel, sender, clock, _, _ = _OLD_LABEL.unpack_from(data)
        if version != 1:
            raise UnknownVersion("a record of an internal topic", version, 1)
        rows, clocks = (column[skipped:] for column in decode(data[_OLD_LABEL.size :]))
        if not rows:
            return
        if clocks:
            label = Label(channel, sender, clock, clocks[-1], NEVER)
            if clocks[-1] > self._now + MAX_AHEAD_MS:
                label, clocks = Label(channel, sender), [-1] * len(rows)
            yield from ((partition, each) for each in pack(label, rows, clocks))
            return
        groups: dict[tuple[int, int], list[Any]] = {}
        for row in rows:
            groups.setdefault(self._route(row, partition, channel, sender), []).append(row)
        for (target, origin), group in groups.items():
            yield from ((target, each) for each in pack(Label(channel, origin), group, []))

    def _route(self, row: list[Any], partition: int, channel: int, sender: int) -> tuple[int, int]:
        """The partition that a row now goes to, and the one that it now comes from."""
        if _is_rekeyed(self._stage):
            return _home(row[0], self._stage), sender
        last = self._stage.operators[-1]
        if isinstance(last, stages.ForeignKeyRight) and channel == LEFT:
            left = self._plan.stages[last.answers.stage]
            return partition, _home(row[1], left) if _is_rekeyed(left) else sender
        return partition, sender


def _is_rekeyed(stage: Stage) -> bool:
    return stage.id.endswith("-table")


def _home(key: bytes, stage: Stage) -> int:
    return crc32(key) % stage.partitions


def _moved(subscriber: bytes, left: Stage) -> bytes:
    """A subscriber is a left key, a ticket, and the partition in which that key now lives."""
    return subscriber[:-2] + _home(subscriber[:-_TICKET_AND_PARTITION_BYTES], left).to_bytes(2)
