"""Reads the topic of a stream or a table, for a view over `streams.<name>`."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Protocol

from tailrace.delivery.reading.reader import Reader, Reading, size_of
from tailrace.formats import Registry
from tailrace.log import Batch
from tailrace.schema import Source
from tailrace.sources.reader import Change, SourceReader, visible_columns
from tailrace.warehouse.values import ROWS_FORMAT, encode_columns


class Sources(Protocol):
    """The streams and tables that views can read."""

    def source(self, name: str) -> Source | None: ...

    def current(self, table: Source, changes: list[Change]) -> list[Change]:
        """For each of a table's records, the one that counts for its key among all partitions."""


class StreamReader(Reader):
    """A payload is a `Change`."""

    format = ROWS_FORMAT

    def __init__(
        self, source: Source, names: Mapping[str, str], registry: Registry, sources: Sources
    ) -> None:
        """`names` gives the ClickHouse column for each of the source's that is wanted."""
        self._source = source
        self._reader = SourceReader(source, registry)
        self._sources = sources
        wanted = {at: c for at, c in visible_columns(source).items() if c.name in names}
        self._places = list(wanted)
        self._names = [names[column.name] for column in wanted.values()]
        self._types = [column.type for column in wanted.values()]

    def read(self, batch: Batch) -> Reading:
        changes, rejects = self._reader.changes(batch)
        if self._source.kind == "TABLE":
            accepted = [index for index in range(len(changes)) if index not in rejects]
            current = self._sources.current(self._source, [changes[index] for index in accepted])
            for index, change in zip(accepted, current, strict=True):
                changes[index] = change
        reading = Reading(changes, size=size_of(batch.values()))
        reading.tombstones = {index for index, change in enumerate(changes) if change.deleted}
        for index, error in rejects.items():
            reading.refuse(index, error.message)
        return reading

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
