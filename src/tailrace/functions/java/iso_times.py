"""Dates and times as numbers since the epoch, and their ISO 8601 text."""

import re
from datetime import date, datetime, timedelta

from tailrace.days import DAY_MS
from tailrace.functions.java.zones import to_utc, zone

_EPOCH = datetime(1970, 1, 1)
_EPOCH_ORDINAL = _EPOCH.toordinal()

_DATE = r"([0-9]{4})(?:-([0-9]{2})(?:-([0-9]{2}))?)?"
_TIME = r"([0-9]{2})(?::([0-9]{2})(?::([0-9]{2})(?:\.([0-9]{1,9}))?)?)?"
_DATE_TEXT = re.compile(_DATE)
_TIME_TEXT = re.compile(_TIME)
_TIMESTAMP_TEXT = re.compile(rf"{_DATE}(?:[Tt ](?:{_TIME})? ?([Zz]|[+-][0-9:]+)?)?")


def date_of(days: int) -> date:
    return date.fromordinal(days + _EPOCH_ORDINAL)


def days_of(day: date) -> int:
    return day.toordinal() - _EPOCH_ORDINAL


def day_at(millis: int) -> int:
    days = millis // DAY_MS
    if not -(2**31) <= days < 2**31:
        raise ValueError(f"day {days} is outside the range of a DATE")
    return days


def date_text(days: int) -> str:
    return date_of(days).isoformat()


def time_text(millis: int) -> str:
    """As ksqlDB casts a TIME: no fraction, and seconds only if there are some."""
    minutes, seconds = divmod(millis // 1000, 60)
    text = f"{minutes // 60:02}:{minutes % 60:02}"
    return f"{text}:{seconds:02}" if seconds else text


def timestamp_text(millis: int) -> str:
    return (_EPOCH + timedelta(milliseconds=millis)).isoformat(timespec="milliseconds")


def parse_date(text: str) -> int:
    if found := _DATE_TEXT.fullmatch(text.strip()):
        return _days(*found.groups())
    raise ValueError(f"{text!r} is not a date like 2024-12-31")


def parse_time(text: str) -> int:
    if (found := _TIME_TEXT.fullmatch(text.strip())) and found[2]:
        return _millis(*found.groups()) % DAY_MS
    raise ValueError(f"{text!r} is not a time like 23:59:59.999")


def parse_timestamp(text: str) -> int:
    """Whatever is left off the end is the least that it can be, and the zone is UTC."""
    found = _TIMESTAMP_TEXT.fullmatch(text.strip())
    if not found:
        raise ValueError(f"{text!r} is not a timestamp like 2024-12-31T23:59:59.999+01:00")
    parts = found.groups()
    local = _days(*parts[:3]) * DAY_MS + _millis(*parts[3:7])
    return to_utc(local, zone(parts[7].upper())) if parts[7] else local


def _days(year: str, month: str | None, day: str | None) -> int:
    return days_of(date(int(year), int(month or 1), int(day or 1)))


def _millis(hour: str | None, minute: str | None, second: str | None, fraction: str | None) -> int:
    hours, minutes, seconds = int(hour or 0), int(minute or 0), int(second or 0)
    millis = ((hours * 60 + minutes) * 60 + seconds) * 1000 + int(f"{fraction or ''}000"[:3])
    if millis > DAY_MS or minutes > 59 or seconds > 59:  # 24:00 is the next midnight.
        raise ValueError(f"{hours:02}:{minutes:02}:{seconds:02} is not a time of day")
    return millis
