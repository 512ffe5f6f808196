"""Dates, times and timestamps. The zone is UTC unless one is given, whatever the server's is."""

import time as clock

from tailrace.days import DAY_MS
from tailrace.functions.family import Family
from tailrace.functions.java import zones
from tailrace.functions.java.iso_times import day_at
from tailrace.functions.java.numbers import fit_integer
from tailrace.functions.signatures import UNIT, Checked
from tailrace.schema import BIGINT, DATE, INTEGER, TIME, TIMESTAMP

family = Family("DATE / TIME")

ZONE = Checked(zones.zone)
UNIT_MILLIS = {
    "MILLISECONDS": 1,
    "SECONDS": 1000,
    "MINUTES": 60_000,
    "HOURS": 3_600_000,
    "DAYS": DAY_MS,
}


@family.function([], BIGINT, name="UNIX_TIMESTAMP", volatile=True)
def now() -> int:
    """Milliseconds since the epoch, of the timestamp or else of now."""
    return clock.time_ns() // 1_000_000


@family.function([], INTEGER, name="UNIX_DATE", volatile=True)
def today() -> int:
    """Days since the epoch, of the date or else of today."""
    return now() // DAY_MS


@family.function([TIMESTAMP], BIGINT, inline="{0}")
def unix_timestamp(timestamp: int) -> int:
    return timestamp


@family.function([DATE], INTEGER, inline="{0}")
def unix_date(date: int) -> int:
    return date


@family.function([BIGINT], TIMESTAMP, inline="{0}")
def from_unixtime(millis: int) -> int:
    """The timestamp that is so many milliseconds after the epoch."""
    return millis


@family.function([INTEGER], DATE, inline="{0}")
def from_days(days: int) -> int:
    """The date that is so many days after the epoch."""
    return days


@family.function([TIMESTAMP, ZONE, ZONE], TIMESTAMP)
def convert_tz(timestamp: int, from_zone: str, to_zone: str) -> int:
    """What clocks in one zone show when clocks in the other show the timestamp."""
    instant = zones.to_utc(timestamp, zones.zone(from_zone))
    return instant + zones.offset_of(zones.moment(instant, zones.zone(to_zone)))


@family.function([UNIT, INTEGER, TIMESTAMP], TIMESTAMP)
def timestampadd(unit: str, count: int, timestamp: int) -> int:
    """The timestamp, later by some MILLISECONDS, SECONDS, MINUTES, HOURS or DAYS."""
    return fit_integer(timestamp + count * UNIT_MILLIS[unit], 64)


@family.function([UNIT, INTEGER, TIMESTAMP], TIMESTAMP)
def timestampsub(unit: str, count: int, timestamp: int) -> int:
    """The timestamp, earlier by some MILLISECONDS, SECONDS, MINUTES, HOURS or DAYS."""
    return timestampadd(unit, -count, timestamp)


@family.function([UNIT, INTEGER, TIME], TIME)
def timeadd(unit: str, count: int, time: int) -> int:
    """The time, later by some units. It goes round at midnight."""
    return (time + count * UNIT_MILLIS[unit]) % DAY_MS


@family.function([UNIT, INTEGER, TIME], TIME)
def timesub(unit: str, count: int, time: int) -> int:
    """The time, earlier by some units. It goes round at midnight."""
    return timeadd(unit, -count, time)


@family.function([UNIT, INTEGER, DATE], DATE)
def dateadd(unit: str, count: int, date: int) -> int:
    """The date on which falls the moment that is some units after the date's midnight."""
    return day_at(date * DAY_MS + count * UNIT_MILLIS[unit])


@family.function([UNIT, INTEGER, DATE], DATE)
def datesub(unit: str, count: int, date: int) -> int:
    """The date on which falls the moment that is some units before the date's midnight."""
    return dateadd(unit, -count, date)
