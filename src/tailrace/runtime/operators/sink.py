"""The ends of a query: records written for a topic, or rows handed to a client."""

from collections.abc import Callable, Sequence
from itertools import chain, compress
from typing import Any

from tailrace.errors import BadRecord
from tailrace.formats import Failures, Side, join_windows, open_codec
from tailrace.formats import Registry as Schemas
from tailrace.formats.headers import inherited
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import key_window, width
from tailrace.runtime.operators.base import Record
from tailrace.runtime.operators.provenance import Provenance, headers_of
from tailrace.runtime.outbox import Outbox, Written
from tailrace.runtime.state import Store
from tailrace.runtime.values import encode
from tailrace.schema import Row, Source
from tailrace.sources.reader import key_with_null, one_by_one
from tailrace.sources.times import time_place, time_reader, writable_times


class TopicWriter:
    def __init__(
        self,
        target: Source,
        schemas: Schemas,
        provenance: Provenance,
        outbox: Outbox,
        wall_clock: Callable[[], int],
    ) -> None:
        self._target = target
        self._provenance = provenance
        self._wall_clock = wall_clock
        self._outbox = outbox
        self._key_width = len(target.key_fields)
        self._key_codec = open_codec(Side.key_of(target), schemas)
        self._value_codec = open_codec(Side.value_of(target), schemas)
        self._read_time = time_reader(target) if target.timestamp else None

    def __call__(self, records: list[Record]) -> None:
        if not records:
            return
        keys, rows, own_times, causes = zip(*records, strict=True)
        times, bad = self._times(keys, rows, own_times)
        key_bytes, bad_keys = self._keys(keys)
        values, bad_values = self._value_codec.encode_batch(rows)
        times = writable_times(times, self._wall_clock())
        written = Written(key_bytes, values, times, inherited(headers_of(causes)))
        if bad := bad_values | bad_keys | bad:
            for index in sorted(bad):
                self._provenance.refuse(causes[index], own_times[index], bad[index].message)
            good = [index not in bad for index in range(len(records))]
            written = Written._make(column and list(compress(column, good)) for column in written)
        if written.values:
            self._outbox.written.append(written)

    def _keys(self, keys: Sequence[Any]) -> tuple[list[bytes | None], Failures]:
        count, window = self._key_width, self._target.window
        if not count and window is None:
            return [None] * len(keys), {}
        plain = [key and key[:count] for key in keys] if window else keys
        written, bad = self._key_codec.encode_batch(plain)
        if self._target.kind == "TABLE" and None in chain.from_iterable(plain):
            for index, key in enumerate(plain):
                if None in key and index not in bad:
                    try:
                        written[index] = key_with_null(self._key_codec, key)
                    except BadRecord as error:
                        bad[index] = error
        return join_windows(written, keys, window.kind == "SESSION") if window else written, bad

    def _times(
        self, keys: Sequence[Any], rows: Sequence[Any], times: Sequence[int]
    ) -> tuple[Sequence[int], Failures]:
        if self._read_time is None:
            return times, {}
        in_key, place = time_place(self._target)
        holders = keys if in_key else rows
        read, bad = one_by_one(self._read_time, [holder and holder[place] for holder in holders])
        # A tombstone has no column to read, so it keeps the time that it has.
        bad = {index: error for index, error in bad.items() if holders[index] is not None}
        return [old if new is None else new for old, new in zip(times, read, strict=True)], bad


class RowWriter:
    def __init__(self, output: nodes.Output, outbox: Outbox) -> None:
        self._outbox = outbox
        self._is_table = nodes.is_table(output.input)
        self._positions = output.key_positions or (None,) * width(output.input)
        self._window = key_window(output.input)

    def __call__(self, records: list[Record]) -> None:
        self._outbox.rows += [
            (self._tombstone(key), True) if row is None else (row, False)
            for key, row, _, _ in records
            if row is not None or self._is_table
        ]

    def _tombstone(self, key: Row) -> Row:
        if self._window and self._window.kind != "SESSION":
            key = (*key, self._window.end_of(key[-1]))
        return tuple(None if place is None else key[place] for place in self._positions)


class RetractingWriter:
    """For a client that cannot see a table's key: a row that goes is sent again as a tombstone."""

    def __init__(self, shown: Store, outbox: Outbox) -> None:
        self._shown = shown
        self._outbox = outbox

    def __call__(self, records: list[Record]) -> None:
        keys = [encode(record[0]) for record in records]
        self._shown.load(keys)
        for key, (_, row, _, _) in zip(keys, records, strict=True):
            old = self._shown.cache.get(key)
            if (old := None if old is None else tuple(old)) != row:
                self._shown.put(key, row)
                self._outbox.rows += [(r, gone) for r, gone in ((old, True), (row, False)) if r]
