"""The input record behind each output: where it was read, and its headers.

A cause travels with every row, so it is small: one integer that names a scan, a partition and an
offset, paired with the headers only if there are any. A result of time passing has None.
"""

from collections.abc import Sequence
from typing import Any

from tailrace.log import Batch, Headers
from tailrace.runtime.outbox import Outbox
from tailrace.schema import DeadLetter

_PARTITIONS = 1 << 16


def headers_of(causes: Sequence[Any]) -> list[Headers] | None:
    """None where no record has any."""
    if set(map(type, causes)) <= {int, type(None)}:
        return None
    return [
        [(name, value) for name, value in cause[1]] if isinstance(cause, list) else ()
        for cause in causes
    ]


class Causes:
    """Makes the causes of a task's input, and traces a failure back along one."""

    def __init__(self, query_id: str, topics: Sequence[str], outbox: Outbox) -> None:
        self._query_id = query_id
        self._topics = topics
        self._outbox = outbox
        self._batch: Batch | None = None
        self._origins: Sequence[int] = ()

    def of(self, batch: Batch, scan_number: int) -> Sequence[Any]:
        first, count = batch.record(0), len(batch)
        step = _PARTITIONS * len(self._topics)
        base = first.partition * len(self._topics) + scan_number
        origins: Sequence[int]
        if batch.record(count - 1).offset == first.offset + count - 1:
            origins = range(base + first.offset * step, base + (first.offset + count) * step, step)
        else:
            origins = [base + offset * step for offset in batch.offsets()]
        self._batch, self._origins = batch, origins
        if not any(all_headers := batch.headers()):
            return origins
        pairs = zip(origins, all_headers, strict=True)
        return [[origin, headers] if headers else origin for origin, headers in pairs]

    def release(self) -> None:
        """Lets go of the batch that was last read."""
        self._batch, self._origins = None, ()

    def refuse_input(self, batch: Batch, index: int, reason: str) -> None:
        topic, partition, offset, timestamp, key, raw, _ = batch.record(index)
        self._refuse(topic, partition, offset, timestamp, reason, key, raw)

    def refuse(self, cause: Any, timestamp: int, reason: str) -> None:
        """The dead letter has the input's bytes unless they were left in an earlier stage."""
        origin = cause[0] if isinstance(cause, list) else cause
        if origin is None:
            self._refuse(self._topics[0], -1, -1, timestamp, reason)
        elif self._batch is not None and origin in self._origins:
            self.refuse_input(self._batch, self._origins.index(origin), reason)
        else:
            place, scan_number = divmod(origin, len(self._topics))
            offset, partition = divmod(place, _PARTITIONS)
            self._refuse(self._topics[scan_number], partition, offset, timestamp, reason)

    def _refuse(
        self,
        topic: str,
        partition: int,
        offset: int,
        timestamp: int,
        reason: str,
        key: bytes | None = None,
        raw: bytes | None = None,
    ) -> None:
        letter = DeadLetter(
            source=self._query_id,
            topic=topic,
            partition=partition,
            offset=offset,
            timestamp=timestamp,
            key=key,
            raw=raw,
            reason=reason,
        )
        self._outbox.dead_letters.append(letter)
