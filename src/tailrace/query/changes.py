"""A source's records as rows with their pseudocolumns, laid out as a plan's `Scan` has them."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from tailrace.errors import BadRecord
from tailrace.formats import Registry, Side, open_codec, split_window
from tailrace.functions.java.date_patterns import timestamp_parser
from tailrace.log import Headers, Record
from tailrace.schema import Column, Row, Source


class Change(NamedTuple):
    key: Row
    """The key's columns, then its window's bounds if it has one."""
    row: Row
    """For a deletion, the value columns are NULL."""
    deleted: bool
    partition: int
    offset: int


class ChangeDecoder:
    """One thread uses it at a time. It skips records that a persistent query would skip."""

    def __init__(self, source: Source, registry: Registry) -> None:
        self.source = source
        self.keys = open_codec(Side.key_of(source), registry)
        self._values = open_codec(Side.value_of(source), registry)
        self._is_table = source.kind == "TABLE"
        self._null_key = (None,) * len(source.key_fields)
        self._null_value = (None,) * len(source.value_fields)
        self._header_columns = [c for c in source.columns if c.role == "headers"]
        self._arrange = _arrangement(source.columns)
        self._event_time = _event_time(source)

    def decode(self, records: Sequence[Record]) -> list[Change]:
        return [change for record in records if (change := self.decode_one(record))]

    def decode_one(self, record: Record) -> Change | None:
        try:
            return self._change(record)
        except BadRecord:
            return None

    def _change(self, record: Record) -> Change | None:
        _, partition, offset, timestamp, key_bytes, value_bytes, headers = record
        bounds: Row = ()
        if window := self.source.window:
            if key_bytes is None:
                return None
            key_bytes, start, end = split_window(key_bytes, window)
            bounds = start, end
        key, value = self.keys.decode(key_bytes), self._values.decode(value_bytes)
        if (key if self._is_table else value) is None:
            return None
        key = key or self._null_key
        row = key + (value or self._null_value)
        if self._header_columns:
            row += tuple(_header_value(column, headers) for column in self._header_columns)
        if self._arrange:
            row = self._arrange(row)
        if self._event_time and value is not None:
            timestamp = self._event_time(row)
        row = (*row, timestamp, partition, offset, *bounds)
        return Change(key + bounds, row, value is None, partition, offset)


def _arrangement(columns: Sequence[Column]) -> Callable[[Row], Row] | None:
    """Puts keys, values and headers into the order of the columns, unless they are in it."""
    by_role = [c for role in ("key", "value", "headers") for c in columns if c.role == role]
    return None if by_role == list(columns) else itemgetter(*map(by_role.index, columns))


def _header_value(column: Column, headers: Headers) -> Any:
    if column.header is None:
        return [{"KEY": name, "VALUE": value} for name, value in headers]
    return dict(headers).get(column.header)


def _event_time(source: Source) -> Callable[[Row], int] | None:
    if (column := source.timestamp) is None:
        return None
    index = [c.name for c in source.columns].index(column.name)
    parse: Callable[[Any], int] = timestamp_parser(column.pattern) if column.pattern else int

    def read(row: Row) -> int:
        try:
            if row[index] is not None and (timestamp := parse(row[index])) >= 0:
                return timestamp
        except ValueError:
            pass
        raise BadRecord(f"{column.name} holds no valid time")

    return read
