"""Turns the records of a stream's or a table's topic into rows.

Every query and view reads through it, so they agree on each row, on its time, and on which records
are rejected.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from tailrace.errors import BadRecord
from tailrace.formats import Codec, Failures, Registry, Side, features, open_codec, split_window
from tailrace.formats.debezium.messages import EventCodec
from tailrace.formats.registry.frames import KEY_HEADER, VALUE_HEADER, with_frames
from tailrace.log import Batch, Headers
from tailrace.schema import BIGINT, PSEUDOCOLUMNS, WINDOW_BOUNDS, Column, Row, Source
from tailrace.sources.times import END_OF_TIME_MS, BadTime, time_place, time_reader

In = TypeVar("In")
Out = TypeVar("Out")

_NULL_KEY = b"null"
"""A lone JSON key column that is NULL, as a group's may be. It differs from having no key."""


class Decoded(NamedTuple):
    """A batch by column. Where a record is rejected, the other lists hold nothing of use."""

    keys: list[Any]
    """The key's columns, then a window's start, then a session's end. None for no key."""
    values: list[Any]
    """The columns that `SourceReader.layout` lists. None for a null value."""
    times: list[int]
    rejects: Failures


class Change(NamedTuple):
    """A record as the whole row of its source."""

    key: Row
    """The key's columns, then both bounds of its window if it has one."""
    row: Row
    """The source's columns, ROWTIME, ROWPARTITION and ROWOFFSET, then any window's bounds."""
    deleted: bool
    """Whether the value is null, so that the value's columns are NULL."""
    partition: int
    offset: int
    written: int
    """The message's own time."""


def visible_columns(source: Source) -> dict[int, Column]:
    """What `streams.<name>` shows of a source, by each column's place in `Change.row`."""
    bounds = [Column(name, BIGINT) for name in WINDOW_BOUNDS if source.window]
    after_pseudocolumns = len(source.columns) + len(PSEUDOCOLUMNS)
    shown = {i: c for i, c in enumerate(source.columns) if c.role == "key" or not c.hidden}
    return shown | dict(enumerate(bounds, after_pseudocolumns))


class SourceReader:
    """One thread uses it at a time.

    `used` has the places in `Change.row` that the caller needs, by default all. The other columns
    are still checked.
    """

    def __init__(
        self, source: Source, registry: Registry, used: Collection[int] | None = None
    ) -> None:
        self.source = source
        columns, rowtime = source.columns, len(source.columns)
        values = [i for i, column in enumerate(columns) if column.role == "value"]
        headers = [i for i, column in enumerate(columns) if column.role == "headers"]
        wanted = {*values, *headers} if used is None else set(used)
        self._read_time = time_reader(source) if source.timestamp else None
        self._time_in_key, self._time_place = time_place(source) if source.timestamp else (True, 0)
        if not self._time_in_key:
            wanted.add(values[self._time_place])
            self._time_place = len(wanted.intersection(values[: self._time_place]))
        self._extras = [i for i in (*headers, rowtime + 1, rowtime + 2) if i in wanted]
        self.layout = [i for i in values if i in wanted] + self._extras
        """For each item of a decoded value, its place in `Change.row`."""
        self.key_codec = _codec(source, Side.key_of(source), registry)
        decoded = [place for place, index in enumerate(values) if index in wanted]
        self._value_codec = _codec(source, Side.value_of(source), registry, decoded)

    def read(self, batch: Batch) -> Decoded:
        keys, bad_keys = self._keys(batch)
        values, rejects = self._value_codec.decode_batch(self._messages(batch, is_key=False))
        rejects |= bad_keys
        if self.source.kind == "TABLE" and None in keys:
            keyless = BadRecord("a table's record needs a key")
            rejects = {index: keyless for index, key in enumerate(keys) if key is None} | rejects
        times, bad_times = self._times(batch, keys, values)
        if self._extras:
            extras = zip(*(self._extra(batch, index) for index in self._extras), strict=True)
            pairs = zip(values, extras, strict=True)
            values = [None if value is None else (*value, *more) for value, more in pairs]
        return Decoded(keys, values, times, bad_times | rejects)

    def changes(self, batch: Batch) -> tuple[list[Change], Failures]:
        """A change for every record, with the rejected ones. The reader must use all columns."""
        if not len(batch):
            return [], {}
        keys, values, times, rejects = self.read(batch)
        source, partitions, offsets = self.source, batch.partitions(), batch.offsets()
        key_places = [i for i, column in enumerate(source.columns) if column.role == "key"]
        keys = self._with_both_bounds(keys)
        key_columns = list(zip(*keys, strict=True))
        blank = (None,) * len(self.layout)
        value_columns = zip(*(blank if value is None else value for value in values), strict=True)
        by_place = dict(zip(key_places, key_columns, strict=False))
        by_place.update(zip(self.layout, value_columns, strict=True))
        columns = [by_place[place] for place in range(len(source.columns))]
        bounds = key_columns[len(key_places) :]
        rows = zip(*columns, times, partitions, offsets, *bounds, strict=True)
        deleted = [value is None for value in values]
        changes = map(Change, keys, rows, deleted, partitions, offsets, batch.timestamps())
        return list(changes), rejects

    def _with_both_bounds(self, keys: list[Any]) -> list[Row]:
        window = self.source.window
        if window and window.size_ms:
            keys = [key and (*key, window.end_of(key[-1])) for key in keys]
        blank = (None,) * (len(self.source.key_fields) + (2 if window else 0))
        return [key or blank for key in keys]

    def _keys(self, batch: Batch) -> tuple[list[Any], Failures]:
        if self.source.window:
            return one_by_one(self._windowed_key, self._messages(batch, is_key=True))
        if not self.source.key_fields:
            return [None] * len(batch), {}
        messages = self._messages(batch, is_key=True)
        keys, rejects = self.key_codec.decode_batch(messages)
        if self.source.kind == "TABLE" and self.source.derived and _NULL_KEY in messages:
            keys = [
                (None,) if m == _NULL_KEY and not k else k
                for m, k in zip(messages, keys, strict=True)
            ]
        return keys, rejects

    def _messages(self, batch: Batch, *, is_key: bool) -> list[bytes | None]:
        messages = batch.keys() if is_key else batch.values()
        format = self.source.key_format if is_key else self.source.value_format
        if not features(format.name).infers:
            return messages
        return with_frames(messages, batch.headers(), KEY_HEADER if is_key else VALUE_HEADER)

    def _windowed_key(self, data: bytes | None) -> Row | None:
        window = self.source.window
        if data is None or window is None:
            return None
        inner, start, end = split_window(data, window)
        key = self.key_codec.decode(inner) or (None,) * len(self.source.key_fields)
        return (*key, start, end) if window.kind == "SESSION" else (*key, start)

    def _times(
        self, batch: Batch, keys: list[Any], values: list[Any]
    ) -> tuple[list[int], Failures]:
        if self._read_time is None:
            times = batch.timestamps()
            if min(times) >= 0:
                return times, {}
            timeless = BadTime("the record has no timestamp")
            return times, {index: timeless for index, time in enumerate(times) if time < 0}
        place = self._time_place
        holders = keys if self._time_in_key else values
        given: list[Any] = [holder and holder[place] for holder in holders]
        are_counts = None not in given and isinstance(given[0], int)
        if are_counts and min(given) >= 0 and max(given) < END_OF_TIME_MS:
            return given, {}
        read, failures = one_by_one(self._read_time, given)
        if self.source.kind == "TABLE":
            # A tombstone has no column to read, but it must still delete.
            own_times = batch.timestamps()
            for index in [index for index in failures if holders[index] is None]:
                read[index] = max(own_times[index], 0)
                del failures[index]
        return [time or 0 for time in read], failures

    def _extra(self, batch: Batch, index: int) -> Iterable[Any]:
        columns = self.source.columns
        if index == len(columns) + 1:
            return batch.partitions()
        if index == len(columns) + 2:
            return batch.offsets()
        return _header_column(batch.headers(), columns[index].header)


def _codec(
    source: Source, side: Side, registry: Registry, columns: Sequence[int] | None = None
) -> Codec:
    if source.envelope and source.envelope.topic == source.topic:
        return EventCodec(side, registry, dict(source.envelope.encodings), columns)
    return open_codec(side, registry, columns)


def key_with_null(codec: Codec, key: Row) -> bytes:
    """The bytes of a table's key that has a NULL in it, if a reader will find that NULL again."""
    side, data = codec.side, codec.encode(key)
    if data is None and side.format.name == "JSON":
        return _NULL_KEY
    read = None if data is None else codec.decode(data)
    if data is None or read is None or [p is None for p in read] != [p is None for p in key]:
        raise BadRecord(
            f"a key in the format {side.format.name} cannot hold this NULL; "
            "use KEY_FORMAT='JSON', or COALESCE"
        )
    return data


def _header_column(all_headers: Sequence[Headers], name: str | None) -> list[Any]:
    if name is not None:
        return [dict(headers).get(name) for headers in all_headers]
    return [[{"KEY": k, "VALUE": v} for k, v in headers] for headers in all_headers]


def one_by_one(
    convert: Callable[[In], Out | None], items: Iterable[In]
) -> tuple[list[Out | None], Failures]:
    """Converts the items of a batch so that one that fails leaves its neighbours alone."""
    results: list[Out | None] = []
    failures: Failures = {}
    for item in items:
        try:
            results.append(convert(item))
        except BadRecord as error:
            failures[len(results)] = error
            results.append(None)
    return results, failures
