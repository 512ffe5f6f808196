"""Reads the topic of a stream or a table, for a view over `streams.<name>`."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import compress
from typing import NamedTuple, Protocol

from tailrace.delivery.reading.reader import Reader, Reading, size_of
from tailrace.formats import Registry
from tailrace.log import Batch
from tailrace.schema import Source
from tailrace.sources.reader import Change, SourceReader, visible_columns
from tailrace.warehouse.values import ROWS_FORMAT, encode_columns


class Sources(Protocol):
    """The streams and tables that views can read."""

    def source(self, name: str) -> Source | None: ...

    def moved(self, table: Source, changes: list[Change]) -> Mapping[int, Sequence[Change]]:
        """For each change of a key in several partitions, their last ones, the current first."""


class Shard(NamedTuple):
    """It has the rows of a table whose current records are in its partitions."""

    has_partition: Callable[[int], bool]
    shares_target: Callable[[], bool]
    """Whether the other shards write the same table, so that no row has to leave this one."""


_ONLY_SHARD = Shard(lambda _: True, lambda: False)


class StreamReader(Reader):
    """A payload is a `Change`."""

    format = ROWS_FORMAT

    def __init__(
        self,
        source: Source,
        names: Mapping[str, str],
        registry: Registry,
        sources: Sources,
        shard: Shard = _ONLY_SHARD,
    ) -> None:
        """`names` gives the ClickHouse column for each of the source's that is wanted."""
        self._source = source
        self._reader = SourceReader(source, registry)
        self._sources = sources
        self._shard = shard
        self._values = {at for at, column in enumerate(source.columns) if column.role != "key"}
        wanted = {at: c for at, c in visible_columns(source).items() if c.name in names}
        self._places = list(wanted)
        self._names = [names[column.name] for column in wanted.values()]
        self._types = [column.type for column in wanted.values()]

    def read(self, batch: Batch) -> Reading:
        changes, rejects = self._reader.changes(batch)
        reading = Reading(changes, size=size_of(batch.values()))
        if self._source.kind == "TABLE":
            self._follow_keys(reading, [at for at in range(len(changes)) if at not in rejects])
        reading.tombstones = {index for index, change in enumerate(changes) if change.deleted}
        for index, error in rejects.items():
            if self._shard.has_partition(changes[index].partition):
                reading.refuse(index, error.message)
        return reading

    def _follow_keys(self, reading: Reading, accepted: list[int]) -> None:
        """Replaces each record with what it means for this shard's row of its key.

        Only a shard with one of a key's records can have a row for it. The others skip it.
        """
        changes, is_own = reading.payloads, self._shard.has_partition
        if others := {p for p in {change.partition for change in changes} if not is_own(p)}:
            reading.counts = {at: 0 for at, c in enumerate(changes) if c.partition in others}
        shares_target = cache(self._shard.shares_target)
        for at, lasts in self._sources.moved(self._source, [changes[i] for i in accepted]).items():
            if any(is_own(last.partition) for last in lasts):
                index, current = accepted[at], lasts[0]
                stays = is_own(current.partition) or shares_target()
                changes[index] = current if stays else self._deletion(current)
                reading.counts.pop(index, None)

    def _deletion(self, change: Change) -> Change:
        row = tuple(None if at in self._values else value for at, value in enumerate(change.row))
        return change._replace(row=row, deleted=True)

    def superseded(self, payloads: Sequence[Change], counts: Sequence[int]) -> Sequence[int]:
        if self._source.kind != "TABLE":
            return ()
        live = list(compress(range(len(payloads)), counts))
        keys = [payloads[at].key for at in live]
        try:
            last: Mapping[object, int] = dict(zip(keys, live, strict=True))
        except TypeError:
            last = dict(zip(map(repr, keys), live, strict=True))
        return list(set(live).difference(last.values()))

    def pack(self, payloads: Sequence[Change]) -> bytes:
        columns = list(zip(*(change.row for change in payloads), strict=True))
        return encode_columns(self._names, self._types, [columns[at] for at in self._places])
