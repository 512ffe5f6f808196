"""Turns a batch of an outside topic into records. What cannot be read becomes a dead letter."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, repeat
from typing import Any

from tailrace.errors import BadRecord, Rejected
from tailrace.formats import Failures, Side, open_codec, split_window
from tailrace.formats import Registry as Schemas
from tailrace.log import Batch, Headers
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import key_columns, width, window_parts
from tailrace.runtime.operators.base import Record
from tailrace.runtime.operators.chain import Entry
from tailrace.runtime.operators.code import names, tuple_of
from tailrace.runtime.operators.failures import one_by_one
from tailrace.runtime.operators.provenance import Causes
from tailrace.sources.times import time_place, time_reader


class SourceReader:
    """A row holds the value columns that are read, then any headers, partition and offset."""

    def __init__(
        self,
        scan: nodes.Scan,
        scan_number: int,
        used: set[int],
        schemas: Schemas,
        causes: Causes,
        stop_on_bad_timestamp: bool,
    ) -> None:
        self._scan, self._source = scan, scan.source
        self._scan_number = scan_number
        self._causes = causes
        self._stop_on_bad_timestamp = stop_on_bad_timestamp
        source, rowtime = scan.source, len(scan.source.columns)
        values = [i for i, column in enumerate(source.columns) if column.role == "value"]
        self._time_in_key, self._time_place = time_place(source) if source.timestamp else (True, 0)
        if not self._time_in_key:
            time_column = values[self._time_place]
            used = used | {time_column}
            self._time_place = sum(index in used for index in values[: self._time_place])
        self._read_time = time_reader(source) if source.timestamp else None
        headers = [i for i, column in enumerate(source.columns) if column.role == "headers"]
        self._extras = [index for index in (*headers, rowtime + 1, rowtime + 2) if index in used]
        self._row = [index for index in values if index in used] + self._extras
        self._key_codec = open_codec(Side.key_of(source), schemas)
        decoded = [place for place, index in enumerate(values) if index in used]
        self._value_codec = open_codec(Side.value_of(source), schemas, decoded)

    @property
    def entry(self) -> Entry:
        source, rowtime = self._source, len(self._source.columns)
        key = names("k", len(source.key_fields) + window_parts(source.window))
        columns = names("c", width(self._scan))
        columns[rowtime] = "time"
        bound = key_columns(self._scan)
        for index, place in bound.items():
            columns[index] = key[place]
        open_key = [f"{tuple_of(key)} = key or {tuple_of(['None'] * len(key))}"]
        if source.window:
            start = key[len(source.key_fields)]
            end = f"None if key is None else {start} + {source.window.size_ms or 0:d}"
            open_key.append(f"end = {key[-1] if source.window.kind == 'SESSION' else end}")
            columns[-2:] = start, "end"
            bound |= dict.fromkeys((len(columns) - 2, len(columns) - 1), 0)
        row = tuple_of(f"c{index}" for index in self._row)
        return Entry(
            self._scan, columns, [f"{row} = row"], key, open_key, "tuple", frozenset(bound)
        )

    def read(self, batch: Batch) -> Iterator[Record]:
        keys, bad_keys = self._keys(batch)
        rows, bad = self._value_codec.decode_batch(batch.values())
        bad |= bad_keys
        if self._source.kind == "TABLE" and None in keys:
            keyless = BadRecord("a table's record needs a key")
            bad = {index: keyless for index, key in enumerate(keys) if key is None} | bad
        times = self._times(batch, keys, rows, bad)
        if self._extras:
            extras = zip(*(self._extra(batch, index) for index in self._extras), strict=False)
            pairs = zip(rows, extras, strict=False)
            rows = [None if row is None else (*row, *more) for row, more in pairs]
        records = zip(keys, rows, times, self._causes.of(batch, self._scan_number), strict=True)
        if not bad:
            return records
        for index in sorted(bad):
            self._causes.refuse_input(batch, index, bad[index].message)
        return compress(records, [index not in bad for index in range(len(batch))])

    def _keys(self, batch: Batch) -> tuple[list[Any], Failures]:
        if self._source.window:
            return one_by_one(self._windowed_key, batch.keys())
        if not self._source.key_fields:
            return [None] * len(batch), {}
        return self._key_codec.decode_batch(batch.keys())

    def _windowed_key(self, data: bytes | None) -> tuple[Any, ...] | None:
        window = self._source.window
        if data is None or window is None:
            return None
        inner, *bounds = split_window(data, window)
        key = self._key_codec.decode(inner) or (None,) * len(self._source.key_fields)
        return (*key, *bounds[: window_parts(window)])

    def _times(self, batch: Batch, keys: list[Any], rows: list[Any], bad: Failures) -> list[int]:
        """Adds the records that have no valid time to `bad`."""
        if self._read_time is None:
            times = batch.timestamps()
            if min(times) < 0:
                timeless = BadRecord("the record has no timestamp")
                self._add_untimed({i: timeless for i, t in enumerate(times) if t < 0}, bad)
            return times
        place = self._time_place
        holders = keys if self._time_in_key else rows
        values: list[Any] = [holder and holder[place] for holder in holders]
        if None not in values and isinstance(values[0], int) and min(values) >= 0:
            return values
        read, failures = one_by_one(self._read_time, values)
        if self._source.kind == "TABLE":
            # A tombstone has no column to read, but it must still delete.
            own_times = batch.timestamps()
            for index in [index for index in failures if holders[index] is None]:
                read[index] = max(own_times[index], 0)
                del failures[index]
        self._add_untimed(failures, bad)
        return [time or 0 for time in read]

    def _add_untimed(self, failures: Failures, bad: Failures) -> None:
        for index, error in failures.items():
            if index not in bad and self._stop_on_bad_timestamp:
                raise Rejected(
                    f"{self._source.name}: {error.message}",
                    hint="set ksql.timestamp.throw.on.invalid to false to skip such records",
                )
            bad.setdefault(index, error)

    def _extra(self, batch: Batch, index: int) -> Iterable[Any]:
        columns = self._source.columns
        if index == len(columns) + 1:
            return repeat(batch.record(0).partition)
        if index == len(columns) + 2:
            return batch.offsets()
        return _header_column(batch.headers(), columns[index].header)


def _header_column(all_headers: Sequence[Headers], name: str | None) -> list[Any]:
    if name is not None:
        return [dict(headers or ()).get(name) for headers in all_headers]
    return [[{"KEY": k, "VALUE": v} for k, v in headers or ()] for headers in all_headers]
