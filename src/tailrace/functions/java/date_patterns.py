"""Reads text in a pattern of Java's DateTimeFormatter. Letter case does not matter."""

import re
from calendar import monthrange
from collections.abc import Callable
from datetime import UTC, date, timedelta, tzinfo
from functools import lru_cache
from typing import Any

from tailrace.days import DAY_MS
from tailrace.functions.java.date_fields import (
    Letters,
    Part,
    Section,
    day_of_week,
    first_week,
    split_pattern,
)
from tailrace.functions.java.iso_times import days_of
from tailrace.functions.java.zones import ZONES_BY_NAME, to_utc, zone

Fields = dict[str, Any]
"""Values by letter. An offset is under X, a zone under V, and nanoseconds are under n."""

_OFFSETS = {
    1: "[+-][0-9]{2}(?:[0-9]{2})?",
    2: "[+-][0-9]{4}",
    3: "[+-][0-9]{2}:[0-9]{2}",
    4: "[+-][0-9]{4}(?:[0-9]{2})?",
    5: "[+-][0-9]{2}:[0-9]{2}(?::[0-9]{2})?",
}
_GMT_OFFSET = "GMT(?:[+-][0-9]{1,2}(?::[0-9]{2}){0,2})?"
_ZONE_NAMES = "|".join(map(re.escape, sorted(ZONES_BY_NAME, key=len, reverse=True)))
_ZONE = rf"(?:UTC|GMT|UT)?{_OFFSETS[5]}|[a-z]+(?:/[\w+-]+)+|{_ZONE_NAMES}|[a-z]+"
_RANGES = {"H": (0, 24), "k": (0, 24), "K": (0, 11), "h": (0, 12), "m": (0, 59), "s": (0, 59)}


class PatternReader:
    """`lenient` is PARSE_DATE's way: numbers may be short, and text may follow."""

    def __init__(self, pattern: str, lenient: bool = False) -> None:
        self._pattern = pattern
        self._lenient = lenient
        self._groups: list[tuple[str, Callable[[str], object]]] = []
        regex = re.compile(self._regex(split_pattern(pattern)), re.IGNORECASE | re.ASCII)
        self._match = regex.match if lenient else regex.fullmatch

    def fields(self, text: str) -> Fields:
        found = self._match(text)
        if found is None:
            raise ValueError(f"{text!r} does not match the pattern {self._pattern}")
        groups = zip(self._groups, found.groups(), strict=True)
        return {letter: read(part) for (letter, read), part in groups if part is not None}

    def _regex(self, parts: tuple[Part, ...]) -> str:
        # Java's date parser does not backtrack, so every group is atomic.
        pieces = []
        for at, part in enumerate(parts):
            if isinstance(part, Section):
                pieces.append(f"(?>{self._regex(part.parts)}|)")
            elif isinstance(part, Letters):
                pieces.append(f"(?>{self._field(part, _digits_reserved(parts[at + 1 :]))})")
            else:
                pieces.append(re.escape(part))
        return "".join(pieces)

    def _field(self, run: Letters, reserved: int) -> str:
        letter, count = run.letter, run.count
        if letter in "Vz":
            return self._group("V", _ZONE, _zone)
        if letter in "OXxZ":
            return self._group("X", _offset_regex(letter, count), _zone)
        if names := run.names:
            full = Letters(letter, 4).names or names
            numbers = {
                name.upper(): at for each in (full, names) for at, name in enumerate(each, 1)
            }
            words = "|".join(sorted(numbers, key=len, reverse=True))
            return self._group(letter, words, lambda word: numbers[word.upper()])
        if letter == "S":
            return self._group("n", f"[0-9]{{{count}}}", lambda digits: int(digits.ljust(9, "0")))
        year = _recent_year if self._lenient else lambda digits: 2000 + int(digits)
        read = year if letter in "yuY" and count == 2 else int
        if self._lenient and not reserved:
            digits = "[0-9]{1,19}" if letter in "yuY" or count != 2 else "[0-9]{1,2}"
        else:
            digits = f"[0-9]{{{count}{'' if _is_fixed(run) else ',19'}}}"
        ahead = f"(?=[0-9]{{{reserved}}})" if reserved else ""
        return self._group("y" if letter == "u" else letter, digits, read) + ahead

    def _group(self, letter: str, regex: str, read: Callable[[str], object]) -> str:
        self._groups.append((letter, read))
        return f"({regex})"


def _is_fixed(run: Letters) -> bool:
    return run.letter == "S" or run.count == (3 if run.letter == "D" else 2)


def _digits_reserved(following: tuple[Part, ...]) -> int:
    """How many digits a number must leave to the numbers right after it, as in yyyyMMdd."""
    reserved = 0
    for part in following:
        if not isinstance(part, Letters) or part.names or part.letter in "VzOXxZ":
            break
        reserved += part.count
    return reserved


def _offset_regex(letter: str, count: int) -> str:
    if letter == "O" or (letter, count) == ("Z", 4):
        return _GMT_OFFSET
    if letter == "Z":
        letter, count = ("X", 5) if count == 5 else ("x", 2)
    return _OFFSETS[count] + ("|Z" if letter == "X" else "")


def _zone(name: str) -> tzinfo:
    if "/" in name:
        return zone(name)
    return zone(ZONES_BY_NAME.get(name.upper(), name.upper()))


def _recent_year(digits: str) -> int:
    """Two digits are a year at most 20 ahead of this one."""
    latest = date.today().year + 20
    return latest - (latest - int(digits)) % 100 if len(digits) == 2 else int(digits)


def day_in(fields: Fields, clamp: bool = True) -> int:
    """Days since the epoch. With `clamp`, as in Java, February 30 is that month's last day."""
    year = fields["y"] if "y" in fields else fields.get("Y", 1970)
    by_month = "M" in fields and ("d" in fields or "D" not in fields)
    if by_month or not ("D" in fields or "w" in fields):
        month, day = fields.get("M", 3 * fields.get("Q", 1) - 2), fields.get("d", 1)
        if clamp and 28 < day <= 31:
            day = min(day, monthrange(year, month)[1])
        found = date(year, month, day)
    elif "D" in fields:
        found = date(year, 1, 1) + timedelta(min(fields["D"], 367) - 1)
        if found.year != year:
            raise ValueError(f"{year} has no day {fields['D']}")
        if fields.get("M", found.month) != found.month:
            raise ValueError(f"day {fields['D']} of the year is not in month {fields['M']}")
    else:
        weekday = fields.get("e", fields.get("E", 0) % 7 + 1)
        if not (1 <= fields["w"] <= 53 and 1 <= weekday <= 7):
            raise ValueError(f"there is no day {weekday} of week {fields['w']}")
        found = first_week(year) + timedelta(7 * (fields["w"] - 1) + weekday - 1)
    if "E" in fields and "d" in fields and day_of_week(found) != fields["E"] % 7 + 1:
        raise ValueError(f"{found} is on another day of the week")
    if fields.get("G") == 1:
        raise ValueError("years before 1 are not supported")
    return days_of(found)


def millis_in(fields: Fields) -> int:
    """Milliseconds since midnight. 24:00 is a whole day."""
    for letter, value in fields.items():
        if (limits := _RANGES.get(letter)) and not limits[0] <= value <= limits[1]:
            raise ValueError(f"{value} is out of range for the letter {letter}")
    hour = fields.get("H")
    if hour is None:
        of_half_day = (fields.get("K") or fields.get("h", 0)) % 12
        hour = fields["k"] % 24 if "k" in fields else of_half_day + 12 * (fields.get("a", 1) - 1)
    seconds = (hour * 60 + fields.get("m", 0)) * 60 + fields.get("s", 0)
    nanos = fields.get("N", seconds * 10**9 + fields.get("n", 0))
    millis: int = fields.get("A", nanos // 10**6)
    if millis > DAY_MS or fields.get("n", 0) >= 10**9:
        raise ValueError("the time is past the end of the day")
    return millis


@lru_cache(maxsize=256)
def reader(pattern: str, lenient: bool = False) -> PatternReader:
    return PatternReader(pattern, lenient)


@lru_cache(maxsize=256)
def timestamp_parser(pattern: str, where: tzinfo = UTC) -> Callable[[str], int]:
    """Reads milliseconds since the epoch. `where` is the zone of text that names none."""
    read = reader(pattern).fields

    def parse(text: str) -> int:
        fields = read(text)
        try:
            local = day_in(fields) * DAY_MS + millis_in(fields)
            return to_utc(local, fields.get("X") or fields.get("V") or where)
        except OverflowError:
            raise ValueError(f"{text!r} is outside the years 1 to 9999") from None

    return parse
