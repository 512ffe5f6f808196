"""Days by the clocks of a time zone, which daylight saving makes longer or shorter."""

from datetime import date, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

DAY_MS = 24 * 60 * 60 * 1000

_FIRST_DAY = date(1970, 1, 1)
# Python's dates end with the year 9999. Past this one, days are counted in UTC.
_LAST_DAY = (date(9000, 1, 1) - _FIRST_DAY).days


@lru_cache(maxsize=4096)
def midnight(day: int, zone: str) -> int:
    """When a day begins. Days are counted from 1 January 1970."""
    if abs(day) > _LAST_DAY or day < -700_000:
        return day * DAY_MS
    local = datetime.combine(_FIRST_DAY + timedelta(day), datetime.min.time(), ZoneInfo(zone))
    return int(local.timestamp()) * 1000


def local_day(time_ms: int, zone: str) -> int:
    day = time_ms // DAY_MS + 1
    while midnight(day, zone) > time_ms:
        day -= 1
    return day
