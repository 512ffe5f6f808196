"""A lane: the rows that one upstream task has sent to a merge, and how far that task has come."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Collection, Mapping
from struct import Struct

from tailrace.log import Partition
from tailrace.plan.physical.stages import PhysicalPlan, Stage
from tailrace.runtime.exchange.ends import End
from tailrace.runtime.exchange.packs import Label, has_rows, read_label, read_rows
from tailrace.runtime.operators.base import Record
from tailrace.runtime.state import Store
from tailrace.runtime.values import decode, encode

_KEY = Struct(">HI")
_NEW = encode([0, 0, 0, -1, -1, -1, False])


def is_stored(store: Store, channel: int, sender: int) -> bool:
    return store.get(_KEY.pack(channel, sender)) is not None


class Lane:
    """Its packs are numbered from `first` up to `end`. Those that wait at a commit are stored.

    `partitions` has every outside partition that the query reads.
    """

    def __init__(
        self,
        plan: PhysicalPlan,
        upstream: Stage,
        channel: int,
        sender: int,
        store: Store,
        partitions: Collection[Partition],
    ) -> None:
        self.channel = channel
        self.rank = channel, sender
        """Of rows with equal clocks, those of the lower rank go first."""
        source = plan.source_of(upstream)
        self.source = Partition(source.topic, sender) if source else None
        self._topics = [stream.topic for stream in plan.streams_above(upstream)]
        self.is_stream = bool(self._topics)
        self._partitions = partitions
        self._store = store
        self._key = _KEY.pack(channel, sender)
        self._saved = decode(store.get(self._key) or _NEW)
        self.first, self.end, self._taken, *told = self._saved
        self.clock, self.watermark, self.position, self.idle = told
        self._is_inherited = True
        self._unsaved: deque[bytes] = deque()
        self._head: tuple[list[Record], list[int], int] | None = None
        self._target: End | None = None
        self._observed_end = 0
        self.observed_watermark = -1
        """The sender's, as it stood before the ends were last looked up."""

    @property
    def sources(self) -> list[Partition]:
        """The outside partitions whose offsets add up to `position`."""
        if self.source:
            return [self.source] if self.source in self._partitions else []
        return [p for topic in self._topics for p in self._partitions if p.topic == topic]

    def observe(self, ends: Mapping[Partition, End]) -> None:
        found = [ends[partition] for partition in self.sources]
        quiet_ms = min((end.quiet_ms for end in found), default=1 << 62)
        self._target = End(sum(end.offset for end in found), quiet_ms) if found else None
        self._observed_end, self.observed_watermark = self.end, self.watermark
        if self._target and self._is_inherited and self.position > self._target.offset:
            # It is an offset of the topic from which this one was restored.
            self.position = -1

    @property
    def is_observed(self) -> bool:
        """Whether its next rows had arrived when the ends were last looked up."""
        return bool(self.first < self._observed_end)

    @property
    def drained(self) -> bool:
        """Whether it has sent all that had been written when the ends were last looked up."""
        if self.source is None:
            return bool(self.idle)
        if self._target is None:
            return self.source not in self._partitions
        return bool(max(self.position, 0) >= self._target.offset)

    @property
    def quiet_ms(self) -> int:
        """For how long it has had nothing to send."""
        if self._target is None:
            return 0 if self.sources else 1 << 62
        is_at_end = max(self.position, 0) == self._target.offset and not self.holds_rows
        return self._target.quiet_ms if is_at_end else 0

    @property
    def holds_rows(self) -> bool:
        return bool(self.first < self.end)

    def note(self, label: Label) -> None:
        self.clock, self.idle = label.clock, label.idle
        self.watermark = max(self.watermark, label.watermark)
        if label.position >= 0:
            self.position, self._is_inherited = label.position, False

    def hold(self, data: bytes) -> None:
        if has_rows(data):
            self._unsaved.append(data)
            self.end += 1

    def _open(self) -> tuple[list[Record], list[int], int]:
        if self._head is None:
            stored = self.end - self.first > len(self._unsaved)
            data = self._store.get(self._slot(self.first)) if stored else self._unsaved[0]
            self._head = *read_rows(data), read_label(data).ceiling
        return self._head

    @property
    def next_clock(self) -> int:
        return int(self._open()[1][self._taken])

    @property
    def last_clock(self) -> int:
        """Of its first pack."""
        return self._open()[1][-1]

    @property
    def ceiling(self) -> int:
        """How far it lets the watermark follow the clocks of rows."""
        return self._open()[2] if self.holds_rows else int(self.watermark)

    def take(self, limit: int, inclusive: bool, most: int | None) -> tuple[list[Record], list[int]]:
        """The rows of the first pack, up to a clock."""
        rows, clocks, _ = self._open()
        start = self._taken
        end = len(rows) if most is None else min(start + most, len(rows))
        stop = self._taken = (bisect_right if inclusive else bisect_left)(clocks, limit, start, end)
        if stop == len(rows):
            if self.end - self.first > len(self._unsaved):
                self._store.delete(self._slot(self.first))
            else:
                self._unsaved.popleft()
            self.first, self._taken, self._head = self.first + 1, 0, None
        return rows[start:stop], clocks[start:stop]

    def save(self) -> None:
        for number, data in enumerate(self._unsaved, self.end - len(self._unsaved)):
            self._store.put(self._slot(number), data)
        self._unsaved.clear()
        told = self.clock, self.watermark, self.position, self.idle
        if (now := [self.first, self.end, self._taken, *told]) != self._saved:
            self._store.put(self._key, encode(now))
            self._saved = now

    def _slot(self, number: int) -> bytes:
        return self._key + number.to_bytes(8)
