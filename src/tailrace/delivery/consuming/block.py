"""The messages that land together, with what a reader made of them."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import chain, compress, repeat
from typing import Any

from tailrace.delivery.committing.coordination import Position
from tailrace.delivery.reading.reader import Reader, Reading
from tailrace.errors import BadRecord
from tailrace.log import Batch, Partition, Record
from tailrace.schema import BIGINT, BYTES, INTEGER, STRING, TIMESTAMP, ArrayType, SqlType
from tailrace.warehouse.staging.loading import Rows
from tailrace.warehouse.staging.script import TOMBSTONE
from tailrace.warehouse.values import encode_columns

_LAST_TIME_MS = 2**32 * 1000 - 1


def _times(batch: Batch) -> Sequence[int | None]:
    times = batch.timestamps()
    if min(times) >= 0 and max(times) <= _LAST_TIME_MS:
        return times
    return [time if 0 <= time <= _LAST_TIME_MS else None for time in times]


_VIRTUAL: dict[str, tuple[SqlType, Callable[[Batch], Sequence[Any]]]] = {
    "_topic": (STRING, lambda batch: batch.topics()),
    "_partition": (INTEGER, lambda batch: batch.partitions()),
    "_key": (BYTES, lambda batch: batch.keys()),
    "_offset": (BIGINT, lambda batch: batch.offsets()),
    "_content": (BYTES, lambda batch: batch.values()),
    "_timestamp": (TIMESTAMP, _times),
    "_timestamp_ms": (TIMESTAMP, _times),
    "_headers.name": (ArrayType(STRING), lambda b: [h and [n for n, _ in h] for h in b.headers()]),
    "_headers.value": (ArrayType(BYTES), lambda b: [h and [v for _, v in h] for h in b.headers()]),
    # Only the reader knows which messages delete.
    TOMBSTONE: (INTEGER, lambda batch: [0] * len(batch)),
}


class Block:
    """Messages are known by their index, and a span of them by a range."""

    def __init__(self, reader: Reader, virtuals: Sequence[str], *, tombstones: bool) -> None:
        self._reader = reader
        self._keeps_tombstones = tombstones
        self._virtual: dict[str, list[Any]] = {name: [] for name in virtuals}
        self._batches: list[Batch] = []
        self._firsts: list[int] = []
        self._pieces: list[bytes] = []
        """Each batch's rows, packed while they were still in the CPU's cache."""
        self.reading = Reading()
        self.before: dict[Partition, Position] = {}
        self.after: dict[Partition, Position] = {}

    def __len__(self) -> int:
        return len(self.reading.payloads)

    def add(self, batch: Batch) -> None:
        if not len(batch):
            return
        reading = self._reader.read(batch)
        if not self._keeps_tombstones:
            reading.counts.update(dict.fromkeys(reading.tombstones, 0))
        self._batches.append(batch)
        self._firsts.append(len(self))
        self.reading.extend(reading)
        if self._reader.packs_in_pieces and not self.reading.counts:
            self._pieces.append(self._reader.pack(reading.payloads))
        for name, column in self._virtual.items():
            column += _VIRTUAL[name][1](batch)
        for index in reading.tombstones if TOMBSTONE in self._virtual else ():
            self._virtual[TOMBSTONE][self._firsts[-1] + index] = 1

    def record(self, index: int) -> Record:
        at = bisect_right(self._firsts, index) - 1
        return self._batches[at].record(index - self._firsts[at])

    def failures(self, span: range) -> list[tuple[int, str]]:
        return sorted(item for item in self.reading.failures.items() if item[0] in span)

    def rows(self, span: range) -> Rows:
        """The rows of the messages that have not failed. Raises `BadRecord`."""
        try:
            if self._pieces and len(span) == len(self) and not self.reading.counts:
                return self._rows(span, self._pieces, None)
            return self._pack(span)
        except (ValueError, OverflowError) as error:
            raise BadRecord(f"a value cannot be stored: {error}") from None

    def messages_of_rows(self, span: range) -> Sequence[int]:
        """For each of `rows(span)`."""
        counts = self._counts(span, self.reading.payloads[span.start : span.stop])
        return list(chain.from_iterable(map(repeat, span, counts))) if counts else span

    def _pack(self, span: range) -> Rows:
        payloads = self.reading.payloads[span.start : span.stop]
        counts = self._counts(span, payloads)
        if counts:
            payloads = list(compress(payloads, counts))
        if not payloads:
            return Rows(self._reader.format, b"", 0)
        return self._rows(span, self._reader.pack(payloads), counts)

    def _rows(self, span: range, data: bytes | list[bytes], counts: list[int] | None) -> Rows:
        count, virtual = sum(counts) if counts else len(span), self._virtual_columns(span, counts)
        return Rows(self._reader.format, data, count, self._reader.settings, virtual)

    def positions_at(
        self, span: range, start: dict[Partition, Position]
    ) -> dict[Partition, Position]:
        """Where the partitions stand after a span, given where they stood before it."""
        # A replay has no positions to move.
        if span.stop == len(self) or not start:
            return self.after
        reached = dict(start)
        for record in map(self.record, span):
            partition = Partition(record.topic, record.partition)
            reached[partition] = Position(start[partition].identity, record.offset + 1)
        return reached

    def _counts(self, span: range, payloads: list[Any]) -> list[int] | None:
        """The rows that each message gives, or None if each gives one."""
        unusual = self.reading.counts
        counts = [1] * len(span)
        for index in span if len(span) < len(unusual) else unusual:
            if index in unusual and index in span:
                counts[index - span.start] = unusual[index]
        superseded = self._reader.superseded(payloads, counts)
        for at in superseded:
            counts[at] = 0
        return counts if unusual or superseded else None

    def _virtual_columns(self, span: range, counts: list[int] | None) -> bytes:
        if not self._virtual:
            return b""
        columns = [column[span.start : span.stop] for column in self._virtual.values()]
        if counts:
            columns = [list(chain.from_iterable(map(repeat, each, counts))) for each in columns]
        names = list(self._virtual)
        return encode_columns(names, [_VIRTUAL[name][0] for name in names], columns)
