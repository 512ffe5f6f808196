"""The time of a record, and how far the records of a partition have taken its clock."""

import time
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from tailrace.errors import BadRecord
from tailrace.formats.values import RANGES, out_of_range
from tailrace.functions.java.date_patterns import timestamp_parser
from tailrace.schema import TIMESTAMP, Source

MAX_AHEAD_MS = 60 * 60 * 1000
"""How far past the wall clock a time is believed. Kafka 4 refuses a message that is later."""
END_OF_TIME_MS = RANGES["TIMESTAMP"].stop


class BadTime(BadRecord):
    """A record has no time that can be used."""


def wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000


def running_max(times: list[int], since: int) -> list[int]:
    """For each time, the greatest so far. It is the same list where that changes nothing."""
    if not times or (times[0] >= since and sorted(times) == times):
        return times
    return list(accumulate(times, max, initial=since))[1:]


def clocks_of(times: list[int], since: int, now: int) -> list[int]:
    """A partition's clock after each of its records. A time too far ahead does not move it."""
    if times and max(times) > now + MAX_AHEAD_MS:
        times = [since if each > now + MAX_AHEAD_MS else each for each in times]
    return running_max(times, since)


def writable_times(times: Sequence[int], now: int) -> Sequence[int]:
    """The message times for results: the present stands in for one that a broker would refuse."""
    # The broker's clock may be a little behind ours.
    latest = now + MAX_AHEAD_MS - 60_000
    return [now if each > latest else each for each in times] if max(times) > latest else times


def time_reader(source: Source) -> Callable[[Any], int]:
    """From the TIMESTAMP column's value to milliseconds. The function raises `BadTime`."""
    assert source.timestamp is not None
    name, pattern = source.timestamp.name, source.timestamp.pattern
    parse = timestamp_parser(pattern) if pattern else int

    def read(value: Any) -> int:
        if value is None:
            raise BadTime(f"the timestamp column {name} is NULL")
        try:
            millis = parse(value)
        except ValueError as error:
            raise BadTime(f"cannot read the timestamp column {name}: {error}") from None
        if millis < 0:
            raise BadTime(f"the timestamp column {name} is before 1970: {millis}")
        if millis >= END_OF_TIME_MS:
            raise BadTime(f"the timestamp column {name}: {out_of_range(millis, TIMESTAMP)}")
        return millis

    return read


def time_place(source: Source) -> tuple[bool, int]:
    """Whether the TIMESTAMP column is in the key, and its place in the key or the value."""
    assert source.timestamp is not None
    keys = [field.name for field in source.key_fields]
    if source.timestamp.name in keys:
        return True, keys.index(source.timestamp.name)
    return False, [field.name for field in source.value_fields].index(source.timestamp.name)
