"""Splits a pattern of Java's DateTimeFormatter into its parts. Names and weeks are American."""

import re
from dataclasses import dataclass
from datetime import date, timedelta

MAX_PATTERN_LENGTH = 256

_MONTHS = "January February March April May June July August September October November December"
NAMES = {
    "M": _MONTHS.split(),
    "E": ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"],
    "Q": ["1st quarter", "2nd quarter", "3rd quarter", "4th quarter"],
    "a": ["AM", "PM"],
    "G": ["Before Christ", "Anno Domini"],
}
_SHORT_NAMES = {"Q": ["Q1", "Q2", "Q3", "Q4"], "G": ["BC", "AD"]}

TIME_LETTERS = frozenset("ahKkHmsSAnN")
ZONE_LETTERS = frozenset("VzOXxZ")
_WIDEST = {
    letter: width
    for letters, width in (
        ("aFW", 1),
        ("dhKkHmswV", 2),
        ("D", 3),
        ("zO", 4),
        ("GMQEeXxZ", 5),
        ("S", 9),
        ("yuYAnN", 19),
    )
    for letter in letters
}
DATE_LETTERS = frozenset(_WIDEST) - TIME_LETTERS - ZONE_LETTERS
_STANDALONE = {"L": "M", "q": "Q", "c": "e"}
_TOKEN = re.compile(r"([A-Za-z])\1*|'((?:[^']|'')*+)'|.", re.DOTALL)


@dataclass(frozen=True)
class Letters:
    """A run such as `yyyy`."""

    letter: str
    count: int

    @property
    def names(self) -> list[str] | None:
        """The words for the field's values, from the first, if it is written as a word."""
        if self.letter not in NAMES or (self.letter in "MQ" and self.count < 3):
            return None
        full = NAMES[self.letter]
        if self.count == 4:
            return full
        if self.count == 5:
            return [name[0] for name in full]
        return _SHORT_NAMES.get(self.letter) or [name[:3] for name in full]


@dataclass(frozen=True)
class Section:
    """What stands in square brackets, and may be absent."""

    parts: tuple["Part", ...]


Part = str | Letters | Section


def split_pattern(pattern: str) -> tuple[Part, ...]:
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise ValueError(f"a date pattern may have at most {MAX_PATTERN_LENGTH} characters")
    open_sections: list[list[Part]] = [[]]
    for token in _TOKEN.finditer(pattern):
        if token[0] == "[":
            open_sections.append([])
        elif token[0] == "]" and len(open_sections) > 1:
            _close(open_sections)
        else:
            open_sections[-1].append(_part(token))
    while len(open_sections) > 1:
        _close(open_sections)
    return tuple(open_sections[0])


def _close(open_sections: list[list[Part]]) -> None:
    section = Section(tuple(open_sections.pop()))
    open_sections[-1].append(section)


def _part(token: re.Match[str]) -> Part:
    text = token[0]
    if token[1]:
        letter, count = _STANDALONE.get(token[1], token[1]), len(text)
        if count > _WIDEST.get(letter, 0) or text in ("V", "OO", "OOO"):
            raise ValueError(f"{text} is not a field of a date pattern; put text in 'quotes'")
        return Letters("E" if letter == "e" and count > 2 else letter, count)
    if token[2] is not None:
        return token[2].replace("''", "'") or "'"
    if text in "'{}#]":
        raise ValueError(f"a date pattern cannot have an unmatched or unquoted {text}")
    return text


def letters_in(parts: tuple[Part, ...]) -> set[str]:
    """The letters that are not optional."""
    return {part.letter for part in parts if isinstance(part, Letters)}


def day_of_week(day: date) -> int:
    """From 1 for Sunday."""
    return day.isoweekday() % 7 + 1


def first_week(year: int) -> date:
    """The Sunday that starts the week of January 1."""
    new_year = date(year, 1, 1)
    return new_year - timedelta(day_of_week(new_year) - 1)


def week_of(day: date) -> tuple[int, int]:
    """The week-based year, and the week in it."""
    saturday = day + timedelta(7 - day_of_week(day))
    return saturday.year, (saturday.timetuple().tm_yday - 1) // 7 + 1
