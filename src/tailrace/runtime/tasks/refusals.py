"""Finds the results that the sink's topic would refuse, before they fail a transaction.

The topic's settings foretell most refusals. For the rest only the broker knows, so doubtful results
are first written in a trial: a transaction of their own, which is always aborted.
"""

import time
from collections.abc import Callable, Sequence
from itertools import repeat

from tailrace.errors import Refused
from tailrace.log import Producer
from tailrace.log.limits import Limits
from tailrace.runtime.outbox import Written
from tailrace.sources.times import wall_clock_ms

_WARY_SECONDS = 60
_REMEMBERED = 100_000


class Wariness:
    """Whether a refusal that nothing foretold was recent. It outlives the session that met it."""

    def __init__(self) -> None:
        self.refused: dict[int, str] = {}
        """By each result's hash, so that trials which outlast a transaction are not repeated."""
        self._until = 0.0

    def renew(self) -> None:
        self._until = time.monotonic() + _WARY_SECONDS

    def note(self, result: int, reason: str) -> None:
        if len(self.refused) >= _REMEMBERED:
            self.refused.clear()
        self.refused[result] = reason
        if self:
            self.renew()

    def __bool__(self) -> bool:
        return time.monotonic() < self._until


class Refusals:
    """`connect` gives a producer for trials. `largest` is the node's own limit on a result."""

    def __init__(
        self,
        topic: str,
        limits: Limits,
        largest: int,
        connect: Callable[[], Producer],
        wary: Wariness,
    ) -> None:
        self._topic = topic
        self._limits = limits
        self._largest = largest
        self._connect = connect
        self._wary = wary
        self._producer: Producer | None = None

    def among(self, written: Written) -> dict[int, str]:
        """The reason for each result that cannot be written."""
        limits, now = self._limits, wall_clock_ms()
        if not self._wary and self._all_fit(written, now):
            return {}
        reasons, doubtful = {}, []
        for row, size in enumerate(_sizes(written)):
            if size > self._largest:
                reasons[row] = (
                    f"a result of {size} bytes is past the limit of {self._largest} "
                    "(ksql.streams.producer.max.request.size)"
                )
            elif why := limits.refusal(written.keys[row], written.timestamps[row], now):
                reasons[row] = f"topic {self._topic} refuses the result: {why}"
            elif self._wary or size > limits.batch_bytes:
                if known := self._wary.refused.get(_hash(written, row)):
                    reasons[row] = known
                else:
                    doubtful.append(row)
        return reasons | (self._try(written, doubtful) if doubtful else {})

    def _all_fit(self, written: Written, now: int) -> bool:
        """Looks at whole columns, which is quick."""
        keys, values, times, headers = written
        limits = self._limits
        size = max(_sizes(written)) if headers else _longest(keys) + _longest(values)
        return (
            size <= min(self._largest, limits.batch_bytes)
            and not (limits.needs_keys and None in keys)
            and now - limits.before_ms <= min(times)
            and max(times) <= now + limits.after_ms
        )

    def _try(self, written: Written, rows: list[int]) -> dict[int, str]:
        if (reason := self._trial(select(written, rows))) is None:
            return {}
        if len(rows) == 1:
            self._wary.note(_hash(written, rows[0]), reason)
            return {rows[0]: reason}
        half = len(rows) // 2
        return self._try(written, rows[:half]) | self._try(written, rows[half:])

    def _trial(self, written: Written) -> str | None:
        producer = self._producer = self._producer or self._connect()
        keys, values, times, headers = written
        reason = None
        producer.begin()
        try:
            producer.send(self._topic, values, keys, timestamps=times, headers=headers)
            producer.flush()
        except Refused as refusal:
            reason = refusal.message
        producer.abort()
        if reason:
            # After a refusal, librdkafka can go on with sequence numbers that brokers reject.
            self.close()
        return reason

    def close(self) -> None:
        """It connects again when it needs to."""
        producer, self._producer = self._producer, None
        if producer:
            producer.close()


def select(written: Written, rows: list[int]) -> Written:
    return Written._make(column and [column[row] for row in rows] for column in written)


def _hash(written: Written, row: int) -> int:
    headers = tuple(written.headers[row]) if written.headers else ()
    return hash((written.keys[row], written.values[row], written.timestamps[row], headers))


def _longest(column: Sequence[bytes | None]) -> int:
    return max(map(len, filter(None, column)), default=0)


def _sizes(written: Written) -> list[int]:
    rows = zip(written.keys, written.values, written.headers or repeat(()), strict=False)
    return [
        len(key or b"") + len(value or b"") + sum(len(n) + len(v or b"") for n, v in headers)
        for key, value, headers in rows
    ]
