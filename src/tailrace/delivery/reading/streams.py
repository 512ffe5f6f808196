"""Reads the topic of a stream or a table, for a view over `streams.<name>`."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

from tailrace.delivery.reading.reader import Payload, Reader, Reading, size_of
from tailrace.errors import BadRecord
from tailrace.formats import Registry, Side, open_codec, split_window
from tailrace.log import Batch, Headers
from tailrace.schema import BIGINT, Column, Row, Source
from tailrace.warehouse.values import ROWS_FORMAT, encode_columns

WINDOW_BOUNDS = ("WINDOWSTART", "WINDOWEND")


class StreamReader(Reader):
    """A payload is (key, value, headers), where a windowed key ends with its bounds."""

    format = ROWS_FORMAT

    def __init__(self, source: Source, names: Mapping[str, str], registry: Registry) -> None:
        """`names` gives the ClickHouse column for each of the source's that is wanted."""
        self._source = source
        self._names = names
        self._keys = open_codec(Side.key_of(source), registry)
        self._values = open_codec(Side.value_of(source), registry)
        self._header_columns = [column for column in source.columns if column.role == "headers"]
        self._no_key = (None,) * len(source.key_fields)
        self._no_value = (None,) * len(source.value_fields)

    def read(self, batch: Batch) -> Reading:
        raw = batch.values()
        reading = Reading(size=size_of(raw))
        values, bad_values = self._values.decode_batch(raw)
        keys = self._read_keys(batch, reading)
        for index, error in bad_values.items():
            reading.refuse(index, error.message)
        if None in values:
            reading.tombstones = {at for at, row in enumerate(values) if row is None}
            values = [self._no_value if row is None else row for row in values]
        headers = batch.headers() if self._header_columns else [()] * len(raw)
        reading.payloads = list(zip(keys, values, headers, strict=True))
        return reading

    def _read_keys(self, batch: Batch, reading: Reading) -> list[Row]:
        raw, window = batch.keys(), self._source.window
        bounds: list[Row] = [(None, None)] * len(raw)
        for index, data in enumerate(raw if window else ()):
            try:
                if window and data is not None:
                    raw[index], *limits = split_window(data, window)
                    bounds[index] = tuple(limits)
            except BadRecord as error:
                raw[index] = None
                reading.refuse(index, error.message)
        keys, failures = self._keys.decode_batch(raw)
        for index, failure in failures.items():
            reading.refuse(index, failure.message)
        if None in keys and self._source.kind == "TABLE":
            # As to any query, a record without a key is no row of a table.
            reading.counts.update((at, 0) for at, key in enumerate(keys) if key is None)
        rows = [self._no_key if key is None else key for key in keys]
        return [key + more for key, more in zip(rows, bounds, strict=True)] if window else rows

    def superseded(self, payloads: Sequence[Payload], counts: Sequence[int]) -> Sequence[int]:
        if self._source.kind != "TABLE":
            return ()
        live = list(compress(range(len(payloads)), counts))
        keys = [payloads[at][0] for at in live]
        try:
            last = dict(zip(keys, live, strict=True))
        except TypeError:
            last = dict(zip(map(repr, keys), live, strict=True))
        return list(set(live).difference(last.values()))

    def pack(self, payloads: Sequence[Payload]) -> bytes:
        keys, values, headers = zip(*payloads, strict=True)
        key_fields = [(field.name, field.type) for field in self._source.key_fields]
        key_fields += [(name, BIGINT) for name in WINDOW_BOUNDS if self._source.window]
        value_fields = [(field.name, field.type) for field in self._source.value_fields]
        columns = [
            *zip(key_fields, zip(*keys, strict=True), strict=True),
            *zip(value_fields, zip(*values, strict=True), strict=True),
            *(((c.name, c.type), _header_values(c, headers)) for c in self._header_columns),
        ]
        wanted = [(name, kind, data) for (name, kind), data in columns if name in self._names]
        names, types, data = zip(*wanted, strict=True)
        return encode_columns([self._names[name] for name in names], types, data)


def _header_values(column: Column, headers: Sequence[Headers]) -> list[Any]:
    if column.header is not None:
        return [dict(each).get(column.header) for each in headers]
    return [[{"KEY": name, "VALUE": value} for name, value in each] for each in headers]
