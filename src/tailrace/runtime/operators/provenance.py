"""The input record behind each output, called its cause.

A cause travels with every row, so it is small: one integer, the origin, that names a scan, a
partition and an offset. Only where there is more to say is it a list: the origin, the headers, and
perhaps the message's own time. A result of time passing has None.
"""

from collections.abc import Sequence
from typing import Any

from tailrace.log import Batch, Headers
from tailrace.runtime.operators.base import NEVER, Record
from tailrace.runtime.outbox import Outbox
from tailrace.schema import DeadLetter

PARTITIONS = 1 << 16
"""More than any topic has."""


def origin_of(cause: Any) -> Any:
    return cause[0] if type(cause) is list else cause


def write_time(cause: Any, time: int) -> int:
    """When the record behind a row of this time was written. The plan says who may ask."""
    if type(cause) is list and len(cause) > 2:
        return int(cause[2])
    return NEVER if cause is None else time


def headers_of(causes: Sequence[Any]) -> list[Headers] | None:
    """None where no record has any."""
    if list not in set(map(type, causes)):
        return None
    headers: list[Headers] = [
        [(name, value) for name, value in cause[1]] if type(cause) is list else ()
        for cause in causes
    ]
    return headers if any(headers) else None


class Provenance:
    """Makes the causes of a task's input, and traces a failure back along one."""

    def __init__(self, query_id: str, topics: Sequence[str], outbox: Outbox) -> None:
        self._query_id = query_id
        self._topics = topics
        self._outbox = outbox

    def causes(self, batch: Batch, scan_number: int, with_write_time: bool) -> Sequence[Any]:
        """Of the records of one partition."""
        first, count = batch.record(0), len(batch)
        step = PARTITIONS * len(self._topics)
        base = first.partition * len(self._topics) + scan_number
        origins: Sequence[int]
        if batch.record(count - 1).offset == first.offset + count - 1:
            origins = range(base + first.offset * step, base + (first.offset + count) * step, step)
        else:
            origins = [base + offset * step for offset in batch.offsets()]
        all_headers = batch.headers()
        if with_write_time:
            return list(map(list, zip(origins, all_headers, batch.timestamps(), strict=True)))
        if not any(all_headers):
            return origins
        pairs = zip(origins, all_headers, strict=True)
        return [[origin, headers] if headers else origin for origin, headers in pairs]

    def partitions(self, records: Sequence[Record]) -> list[int]:
        """Those from which some records were read."""
        count = len(self._topics)
        origins = [r[3] if type(r[3]) is int else r[3][0] for r in records]
        return [origin // count % PARTITIONS for origin in origins]

    def refuse_input(self, batch: Batch, index: int, reason: str) -> None:
        topic, partition, offset, timestamp, key, raw, _ = batch.record(index)
        self._refuse(topic, partition, offset, timestamp, reason, key, raw)

    def refuse(self, cause: Any, timestamp: int, reason: str) -> None:
        """The dead letter says where the input is, and whoever writes it fetches the bytes."""
        if (origin := origin_of(cause)) is None:
            self._refuse(self._topics[0], -1, -1, timestamp, reason)
        else:
            place, scan_number = divmod(origin, len(self._topics))
            offset, partition = divmod(place, PARTITIONS)
            self._refuse(self._topics[scan_number], partition, offset, timestamp, reason)

    def late(self, record: Record, reason: str) -> None:
        self._outbox.late += 1
        self.refuse(record[3], record[2], f"the record is late: {reason}")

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
