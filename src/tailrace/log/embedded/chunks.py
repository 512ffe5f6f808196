"""Runs of records, stored by column as one value, so that SQLite sees few rows."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import add
from typing import Any, Self

import msgspec

from tailrace.log.batch import Partition, Run, sparse

MAX_CHUNK_RECORDS = 4096
MAX_CHUNK_BYTES = 1 << 20


class Chunk(msgspec.Struct, array_like=True):
    keys: list[bytes | None] = []
    values: list[bytes | None] = []
    timestamps: list[int] = []
    headers: list[list[tuple[str, bytes | None]]] | None = None
    """None when no record has any."""
    offsets: list[int] | None = None
    """None until the chunk has been read or compacted, since it takes its place at commit."""

    def __len__(self) -> int:
        return len(self.values)

    def _columns(self) -> tuple[list[Any] | None, ...]:
        return self.keys, self.values, self.timestamps, self.headers, self.offsets

    def slice(self, start: int, stop: int) -> Self:
        if start == 0 and stop >= len(self):
            return self
        columns: list[Any] = [column and column[start:stop] for column in self._columns()]
        return type(self)(*columns)

    def select(self, rows: Sequence[int]) -> Self:
        columns: list[Any] = [
            column and [column[row] for row in rows] for column in self._columns()
        ]
        return type(self)(*columns)

    def extend(self, more: "Chunk") -> None:
        if self.headers or more.headers:
            self.headers = self.headers or [[]] * len(self)
            self.headers += more.headers or [[]] * len(more)
        if more.offsets:
            self.offsets = (self.offsets or []) + more.offsets
        self.keys += more.keys
        self.values += more.values
        self.timestamps += more.timestamps

    def as_run(self, partition: Partition) -> Run:
        assert self.offsets is not None, "only a chunk that has been read has offsets"
        headers = sparse(self.headers or ())
        return Run(*partition, self.offsets, self.timestamps, self.keys, self.values, headers)

    def sizes(self) -> list[int]:
        sizes = map(add, _lengths(self.keys), _lengths(self.values))
        if self.headers:
            extra = (sum(len(k) + len(v or b"") for k, v in each) for each in self.headers)
            sizes = map(add, sizes, extra)
        return list(sizes)

    def pieces(self) -> Iterator[Self]:
        """Itself, cut to the size that is stored."""
        totals = list(accumulate(self.sizes(), initial=0))
        start = 0
        while start < len(self):
            fits = bisect_right(totals, totals[start] + MAX_CHUNK_BYTES) - 1
            stop = min(max(fits, start + 1), start + MAX_CHUNK_RECORDS)
            yield self.slice(start, stop)
            start = stop


def _lengths(column: list[bytes | None]) -> list[int]:
    return [len(item) if item else 0 for item in column]


encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Chunk).decode


def decode(data: bytes, start: int) -> tuple[Chunk, list[int]]:
    """A stored chunk and its offsets."""
    chunk = _decode(data)
    if chunk.offsets is None:
        chunk.offsets = list(range(start, start + len(chunk)))
    return chunk, chunk.offsets
