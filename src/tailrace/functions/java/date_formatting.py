"""Writes a moment in a pattern of Java's DateTimeFormatter."""

from collections.abc import Callable
from datetime import datetime
from functools import lru_cache, partial
from operator import attrgetter

from tailrace.functions.java.date_fields import (
    Letters,
    Part,
    Section,
    day_of_week,
    letters_in,
    split_pattern,
    week_of,
)
from tailrace.functions.java.zones import offset_of, offset_text, zone_name

Formatter = Callable[[datetime], str]


def _millis_of_day(at: datetime) -> int:
    return ((at.hour * 60 + at.minute) * 60 + at.second) * 1000 + at.microsecond // 1000


_VALUES: dict[str, Callable[[datetime], int]] = {
    "G": lambda at: 2,
    "y": attrgetter("year"),
    "u": attrgetter("year"),
    "Y": lambda at: week_of(at.date())[0],
    "Q": lambda at: (at.month + 2) // 3,
    "M": attrgetter("month"),
    "w": lambda at: week_of(at.date())[1],
    "W": lambda at: (at.day - day_of_week(at) + 6) // 7 + 1,
    "F": lambda at: (at.day + 6) // 7,
    "D": lambda at: at.timetuple().tm_yday,
    "d": attrgetter("day"),
    "E": datetime.isoweekday,
    "e": day_of_week,
    "a": lambda at: at.hour // 12 + 1,
    "H": attrgetter("hour"),
    "k": lambda at: at.hour or 24,
    "K": lambda at: at.hour % 12,
    "h": lambda at: at.hour % 12 or 12,
    "m": attrgetter("minute"),
    "s": attrgetter("second"),
    "A": _millis_of_day,
    "n": lambda at: at.microsecond * 1000,
    "N": lambda at: _millis_of_day(at) * 1_000_000,
}


@lru_cache(maxsize=256)
def formatter(pattern: str, absent: frozenset[str] = frozenset()) -> Formatter:
    """`absent` has the letters that the value has no field for, as a DATE has no hour."""
    parts = split_pattern(pattern)
    if missing := letters_in(parts) & absent:
        raise ValueError(f"the value has no field for the letter {min(missing)}")
    return _joined(parts, absent)


def _joined(parts: tuple[Part, ...], absent: frozenset[str]) -> Formatter:
    template, fields = "", []
    for part in parts:
        if isinstance(part, str):
            template += part.replace("%", "%%")
        elif isinstance(part, Letters):
            placeholder, field = _field(part)
            template += placeholder
            fields.append(field)
        elif isinstance(part, Section) and not letters_in(part.parts) & absent:
            template += "%s"
            fields.append(_joined(part.parts, absent))
    return lambda at: template % tuple([field(at) for field in fields])


def _field(run: Letters) -> tuple[str, Callable[[datetime], object]]:
    """A placeholder for the `%` operator, and what fills it."""
    letter, count = run.letter, run.count
    match letter:
        case "S":
            return "%s", lambda at: f"{at.microsecond:06}000"[:count]
        case "V":
            return "%s", attrgetter("tzinfo")
        case "z":
            return "%s", partial(zone_name, full=count == 4)
        case "O" | "X" | "x" | "Z":
            return "%s", lambda at: _offset(letter, count, offset_of(at))
    value = _VALUES[letter]
    if names := run.names:
        return "%s", lambda at: names[value(at) - 1]
    if letter in "yuY" and count == 2:
        return "%02d", lambda at: value(at) % 100
    return f"%0{count}d", value


def _offset(letter: str, count: int, millis: int) -> str:
    if letter == "Z":
        letter, count = {4: ("O", 4), 5: ("X", 5)}.get(count, ("x", 2))
    text = offset_text(millis)
    if letter == "O":
        short = f"{text[0]}{int(text[1:3])}{text[3:].removesuffix(':00')}"
        return "GMT" + ("" if not millis else text if count == 4 else short)
    if letter == "X" and not millis:
        return "Z"
    text = text if count > 3 else text[:6]
    if count == 1:
        text = text.removesuffix(":00")
    return text if count in (3, 5) else text.replace(":", "")
