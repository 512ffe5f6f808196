"""Reads a record's time from its TIMESTAMP column."""

from collections.abc import Callable
from typing import Any

from tailrace.errors import BadRecord
from tailrace.functions.java.date_patterns import timestamp_parser
from tailrace.schema import Source


def time_reader(source: Source) -> Callable[[Any], int]:
    """From the column's value to milliseconds. The function raises `BadRecord`."""
    assert source.timestamp is not None
    name, pattern = source.timestamp.name, source.timestamp.pattern
    parse = timestamp_parser(pattern) if pattern else int

    def read(value: Any) -> int:
        if value is None:
            raise BadRecord(f"the timestamp column {name} is NULL")
        try:
            time = parse(value)
        except ValueError as error:
            raise BadRecord(f"cannot read the timestamp column {name}: {error}") from None
        if time < 0:
            raise BadRecord(f"the timestamp column {name} is before 1970: {time}")
        return time

    return read


def time_place(source: Source) -> tuple[bool, int]:
    """Whether the column is in the key, and its place in the key or the value."""
    assert source.timestamp is not None
    keys = [field.name for field in source.key_fields]
    if source.timestamp.name in keys:
        return True, keys.index(source.timestamp.name)
    return False, [field.name for field in source.value_fields].index(source.timestamp.name)
