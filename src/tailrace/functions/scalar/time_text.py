"""Dates, times and timestamps to and from text, in the patterns of Java's DateTimeFormatter."""

from functools import lru_cache, partial

from tailrace.days import DAY_MS
from tailrace.functions.family import Family
from tailrace.functions.java import zones
from tailrace.functions.java.date_fields import DATE_LETTERS, TIME_LETTERS, ZONE_LETTERS
from tailrace.functions.java.date_formatting import formatter
from tailrace.functions.java.date_patterns import day_in, millis_in, reader, timestamp_parser
from tailrace.functions.scalar.times import ZONE
from tailrace.functions.signatures import Checked
from tailrace.schema import BIGINT, DATE, INTEGER, STRING, TIME, TIMESTAMP

family = Family("DATE / TIME")

_NOT_OF_A_DATE = TIME_LETTERS | ZONE_LETTERS
_NOT_OF_A_TIME = DATE_LETTERS | ZONE_LETTERS
_FRACTION_LETTERS = frozenset("SAnN")
_PATTERN = Checked(formatter)
_DATE_PATTERN = Checked(partial(formatter, absent=_NOT_OF_A_DATE))
_TIME_PATTERN = Checked(partial(formatter, absent=_NOT_OF_A_TIME))


@family.function(
    [BIGINT, _PATTERN, ZONE],
    STRING,
    name="TIMESTAMPTOSTRING",
    description="FORMAT_TIMESTAMP for milliseconds since the epoch.",
)
@family.function([TIMESTAMP, _PATTERN, ZONE], STRING)
def format_timestamp(timestamp: int, pattern: str, zone: str = "UTC") -> str:
    """The timestamp as text, by the clocks of a zone."""
    if _FRACTION_LETTERS.isdisjoint(pattern):
        timestamp -= timestamp % 1000
    return _formatted(timestamp, pattern, zone)


@lru_cache(maxsize=1024)
def _formatted(timestamp: int, pattern: str, zone: str) -> str:
    """Neighbouring records are mostly of the same second."""
    return formatter(pattern)(zones.moment(timestamp, zones.zone(zone)))


@family.function(
    [STRING, _PATTERN, ZONE],
    BIGINT,
    name="STRINGTOTIMESTAMP",
    description="PARSE_TIMESTAMP, giving milliseconds since the epoch.",
)
@family.function([STRING, _PATTERN, ZONE], TIMESTAMP)
def parse_timestamp(text: str, pattern: str, zone: str = "UTC") -> int:
    """Reads a timestamp. The zone applies if the text names none."""
    return timestamp_parser(pattern, zones.zone(zone))(text)


@family.function(
    [INTEGER, _DATE_PATTERN],
    STRING,
    name="DATETOSTRING",
    description="FORMAT_DATE for days since the epoch.",
)
@family.function([DATE, _DATE_PATTERN], STRING)
def format_date(date: int, pattern: str) -> str:
    """The date as text."""
    return formatter(pattern, _NOT_OF_A_DATE)(zones.moment(date * DAY_MS))


@family.function([STRING, _PATTERN], DATE)
def parse_date(text: str, pattern: str) -> int:
    """Reads a date from the start of the text. A time in the pattern must be midnight."""
    fields = reader(pattern, lenient=True).fields(text)
    if millis_in(fields):
        raise ValueError(f"{text!r} has a time of day")
    return day_in(fields, clamp=False)


@family.function([STRING, _PATTERN], INTEGER)
def stringtodate(text: str, pattern: str) -> int:
    """Reads a date, giving days since the epoch."""
    return day_in(reader(pattern).fields(text))


@family.function([TIME, _TIME_PATTERN], STRING)
def format_time(time: int, pattern: str) -> str:
    """The time as text."""
    return formatter(pattern, _NOT_OF_A_TIME)(zones.moment(time))


@family.function([STRING, _PATTERN], TIME)
def parse_time(text: str, pattern: str) -> int:
    """Reads a time of day."""
    fields = reader(pattern).fields(text)
    if not DATE_LETTERS.isdisjoint(fields):
        raise ValueError(f"{text!r} has a date")
    return millis_in(fields) % DAY_MS
