"""Dates and times as ISO 8601 text or as counts, for the columns of both dialects."""

import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
COMPACT = re.compile(r"((?:19|20)[0-9]{6})([0-9]{6})?")
"""A date, or a date and a time, with no separators."""

_YEAR_FIRST = re.compile(r"([0-9]{4})([-/.])([0-9]{1,2})\2([0-9]{1,2})(?:[T ]([0-9]{1,2})(?=:))?")
_DATE_THEN_TIME = re.compile(r"[-0-9W]{7,10}(?:[T ].+)?")
_FRACTION = re.compile(r"(?:(?<=:[0-9]{2}:[0-9]{2})|(?<=T[0-9]{6}))[.,]([0-9]+)")
_UTC_NAME = re.compile(r" ?(?:UTC|GMT)$| (?=[-+Z])")
# Java's ZonedDateTime adds the zone's name to its offset.
_ZONE_NAME = re.compile(r"(Z|[-+][0-9]{2}:[0-9]{2})\[[^]]{1,60}]$")
_MILLISECOND = timedelta(milliseconds=1)
_UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
# The years 1973 to 2286, so that no count is likely in two units.
_LIKELY_SECONDS = (10**8, 10**10)


def parse_moment(text: str) -> tuple[datetime, str]:
    """A time to the second, and the digits of its fraction. Raises `ValueError`."""
    text = _ZONE_NAME.sub(r"\1", text.strip().upper())
    if compact := COMPACT.fullmatch(text):
        text = f"{compact[1]}T{compact[2] or '00'}"
    elif loose := _YEAR_FIRST.match(text):
        year, _, month, day, hour = loose.groups()
        text = f"{year}-{month:0>2}-{day:0>2}{f'T{hour:0>2}' if hour else ''}{text[loose.end() :]}"
    # Python takes any character for the T, and would read the zone of 2024-01-02+02:00 as a time.
    if not _DATE_THEN_TIME.fullmatch(text):
        raise ValueError(text)
    fraction = _FRACTION.search(text)
    moment = datetime.fromisoformat(_UTC_NAME.sub(_zone_mark, _FRACTION.sub("", text)))
    if moment.microsecond:
        raise ValueError("a fraction of an hour or of a minute")
    return moment, fraction[1] if fraction else ""


def _zone_mark(found: re.Match[str]) -> str:
    return "Z" if found[0].strip() else ""


def timestamp_of(text: str) -> int:
    """Milliseconds since 1970. A time with no zone is in UTC."""
    moment, fraction = parse_moment(text)
    since = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH
    return since // _MILLISECOND + int(fraction[:3].ljust(3, "0"))


def date_of(text: str) -> int:
    """Days since 1970."""
    moment, fraction = parse_moment(text)
    if moment.time() != time() or fraction.strip("0"):
        raise ValueError("it has a time of day")
    return (moment.date() - date(1970, 1, 1)).days


def time_of(text: str) -> int:
    """Milliseconds since midnight."""
    text = f"1970-01-01T{text.strip()}"
    if parse_moment(text)[0].utcoffset():
        raise ValueError("a time of day has no zone")
    return timestamp_of(text)


def likely_unit(count: int | Decimal) -> str | None:
    """Says in which unit a count since 1970 would be a time of this age, if in any."""
    low, high = _LIKELY_SECONDS
    for unit, ticks in _UNITS.items():
        if low * ticks <= count < high * ticks:
            day = EPOCH + timedelta(seconds=int(count) // ticks)
            return f"it is likely {unit} since 1970 ({day:%Y-%m-%d})"
    return None
