"""Finds the table in a CSV file's first rows: its header, and what people put around it."""

import re
from collections import Counter
from collections.abc import Sequence

Row = Sequence[str]

_MAX_TITLE_ROWS = 20
_DATA = re.compile(r"\s*([-+]?[$€£]?-?[.,]?\d[\d.,:/TZ eE+-]*|true|false)\s*", re.IGNORECASE)
"""A number, a date or a boolean, none of which is likely to be a column's name."""
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)


def filled(row: Row) -> list[str]:
    return [field for field in row if field.strip()]


def has_header(rows: Sequence[Row]) -> bool | None:
    """None when every field is text, so that nothing sets the first row apart."""
    if any(map(_DATA.fullmatch, rows[0])):
        return False
    for index, name in enumerate(rows[0]):
        below = _column(rows[1:], index)
        if name.strip() and 2 * sum(map(bool, map(_DATA.fullmatch, below))) > len(below):
            return True
    return None


def title_rows(rows: Sequence[Row]) -> int:
    """How many rows stand above the first one that could name all of the table's columns."""
    [(width, _)] = Counter(map(len, rows[::-1])).most_common(1)
    for index, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
        if len(row) < width or 2 * len(filled(row)) <= width:
            continue
        if _names_groups(row, rows[index + 1 :]):
            continue
        above = max((len(filled(title)) for title in rows[:index]), default=0)
        could_name = above < len(filled(row)) and not any(map(_DATA.fullmatch, row))
        return index if could_name else 0
    return 0


def _names_groups(row: Row, below: Sequence[Row]) -> bool:
    """Merged cells over a header are saved as one name and some empty fields."""
    has_gaps = bool(below and row[0].strip()) and len(filled(row)) < len(filled(below[0]))
    return has_gaps and not any(map(_DATA.fullmatch, row)) and bool(has_header(below))


def is_units(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row under the header has text over columns of numbers, and nothing else."""
    columns = [_column(below, index) for index, field in enumerate(row) if field.strip()]
    typed = all(column and all(map(_DATA.fullmatch, column)) for column in columns)
    return typed and not any(map(_DATA.fullmatch, row))


def is_totals(row: Row) -> bool:
    label, *rest = filled(row) or [""]
    return bool(_TOTAL.fullmatch(label.strip()) and rest and all(map(_DATA.fullmatch, rest)))


def _column(rows: Sequence[Row], index: int) -> list[str]:
    return filled([row[index] for row in rows if index < len(row)])
