"""Asks the brokers where partitions end, and so learns which of them are quiet."""

import time
from collections.abc import Collection
from typing import NamedTuple

from tailrace.log import Log, Partition

QUIET_MS = 10_000
"""A partition that has had no record for this long stops holding the watermark back."""
WATCH_SECONDS = 0.25
"""How often to ask while only the watermark waits for the answer."""

# Between two answers the brokers may have been down, with producers waiting to write. So a long
# gap counts for no more than this.
_LONGEST_GAP_MS = 1000
# Looking for an open transaction takes a second request, which a busy partition does not need.
_STILL_MS = 500


class End(NamedTuple):
    offset: int
    """Where the committed records end."""
    quiet_ms: int = 0
    """For how long it has been seen to end there, with no transaction open."""


class Ends:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._seen: dict[Partition, tuple[End, float]] = {}

    def look_up(self, partitions: Collection[Partition]) -> dict[Partition, End]:
        offsets, now = self._log.ends(partitions), time.monotonic()
        ends = {p: self._compared(p, offset, now) for p, offset in offsets.items()}
        if still := [p for p, end in ends.items() if end.quiet_ms >= _STILL_MS]:
            for partition, offset in self._log.ends(still, uncommitted=True).items():
                if offset != offsets[partition]:
                    ends[partition] = End(offsets[partition])
        self._seen.update((partition, (end, now)) for partition, end in ends.items())
        return ends

    def _compared(self, partition: Partition, offset: int, now: float) -> End:
        last, then = self._seen.get(partition, (End(-1), now))
        if offset != last.offset:
            return End(offset)
        return End(offset, last.quiet_ms + min(round((now - then) * 1000), _LONGEST_GAP_MS))
