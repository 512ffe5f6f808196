"""Time zones by the names that Java gives them."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

_LOCAL_EPOCH = datetime(1970, 1, 1)
_EPOCH = _LOCAL_EPOCH.replace(tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_MAX_OFFSET = timedelta(hours=18)
_OFFSET = re.compile(r"(?:UTC|GMT|UT)?([+-])([0-9]{1,2})(?::?([0-9]{2})(?::?([0-9]{2}))?)?")

# A zone, its abbreviations, and its full names. Reading either name gives the zone, so that
# PST in July is read as summer time, as Java reads it.
_NAMED = (
    ("America/Los_Angeles", "PST PDT", "Pacific Standard Time", "Pacific Daylight Time"),
    ("America/Denver", "MST MDT", "Mountain Standard Time", "Mountain Daylight Time"),
    ("America/Chicago", "CST CDT", "Central Standard Time", "Central Daylight Time"),
    ("America/New_York", "EST EDT", "Eastern Standard Time", "Eastern Daylight Time"),
    ("America/Anchorage", "AKST AKDT", "Alaska Standard Time", "Alaska Daylight Time"),
    ("America/Halifax", "AST ADT", "Atlantic Standard Time", "Atlantic Daylight Time"),
    ("Pacific/Honolulu", "HST", "Hawaii-Aleutian Standard Time"),
    ("UTC", "UTC", "Coordinated Universal Time"),
    ("GMT", "GMT", "Greenwich Mean Time"),
    ("Europe/London", "BST", "British Summer Time"),
    ("Europe/Lisbon", "WET WEST", "Western European Standard Time", "Western European Summer Time"),
    ("Europe/Paris", "CET CEST", "Central European Standard Time", "Central European Summer Time"),
    ("Europe/Athens", "EET EEST", "Eastern European Standard Time", "Eastern European Summer Time"),
    ("Europe/Moscow", "MSK", "Moscow Standard Time"),
    ("Africa/Johannesburg", "SAST", "South Africa Standard Time"),
    ("Asia/Kolkata", "IST", "India Standard Time"),
    ("Asia/Hong_Kong", "HKT", "Hong Kong Standard Time"),
    ("Asia/Singapore", "SGT", "Singapore Standard Time"),
    ("Asia/Tokyo", "JST", "Japan Standard Time"),
    ("Asia/Seoul", "KST", "Korean Standard Time"),
    ("Australia/Perth", "AWST", "Australian Western Standard Time"),
    (
        "Australia/Sydney",
        "AEST AEDT",
        "Australian Eastern Standard Time",
        "Australian Eastern Daylight Time",
    ),
    ("Pacific/Auckland", "NZST NZDT", "New Zealand Standard Time", "New Zealand Daylight Time"),
)
ZONES_BY_NAME = {name.upper(): key for key, short, *full in _NAMED for name in short.split() + full}
_FULL_NAMES = {
    abbreviation: (key, name)
    for key, short, *full in _NAMED
    for abbreviation, name in zip(short.split(), full, strict=True)
}


@lru_cache(maxsize=1024)
def zone(name: str) -> tzinfo:
    """A region such as Europe/Paris, an offset such as +02:00, or an abbreviation."""
    if name in ("Z", "UT"):
        return timezone(timedelta(), name)
    if name == "UTC":
        return UTC
    if found := _OFFSET.fullmatch(name):
        hours, minutes, seconds = (int(part or 0) for part in found.groups()[1:])
        offset = timedelta(hours=hours, minutes=minutes, seconds=seconds)
        if offset <= _MAX_OFFSET and minutes < 60 and seconds < 60:
            sign = -1 if found[1] == "-" else 1
            text = offset_text(sign * offset // _MILLISECOND)
            return timezone(sign * offset, name[: found.start(1)] + text)
    for key in (name, ZONES_BY_NAME.get(name.upper(), name)):
        try:
            return ZoneInfo(key)
        except (KeyError, ValueError, OSError):
            continue
    raise ValueError(f"{name!r} is not a time zone")


def offset_text(millis: int) -> str:
    minutes, seconds = divmod(abs(millis) // 1000, 60)
    text = f"{'-' if millis < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}"
    return f"{text}:{seconds:02}" if seconds else text


def moment(millis: int, where: tzinfo = UTC) -> datetime:
    return (_EPOCH + timedelta(milliseconds=millis)).astimezone(where)


def millis_of(when: datetime) -> int:
    """Without a zone, it is taken as UTC."""
    return (when - (_EPOCH if when.tzinfo else _LOCAL_EPOCH)) // _MILLISECOND


def offset_of(when: datetime) -> int:
    return (when.utcoffset() or timedelta()) // _MILLISECOND


def to_utc(local_millis: int, where: tzinfo) -> int:
    """The instant when clocks there show a time. Of two such instants, it is the earlier."""
    if where is UTC:
        return local_millis
    local = _LOCAL_EPOCH + timedelta(milliseconds=local_millis)
    return local_millis - offset_of(local.replace(tzinfo=where))


def zone_name(when: datetime, full: bool) -> str:
    short = when.tzname() or ""
    if short.startswith(("+", "-")) and isinstance(when.tzinfo, ZoneInfo):
        return "GMT" + offset_text(offset_of(when))
    if not full or short not in _FULL_NAMES:
        return short
    # Abbreviations are shared: CST is also China's.
    key, name = _FULL_NAMES[short]
    return name if abs(offset_of(when.astimezone(zone(key))) - offset_of(when)) <= 3.6e6 else short
