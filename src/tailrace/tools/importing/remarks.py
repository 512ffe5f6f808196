"""Says why a column that looks like dates or numbers was not given such a type.

Such text is ambiguous, as 01/02/2025 and 1,234 are, so it is kept whole and never guessed at.
"""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from tailrace.delivery.reading.reader import shown
from tailrace.delivery.reading.scalars import SPREADSHEET_DAYS
from tailrace.tools.importing.column_types import TEXT, spelled, type_of
from tailrace.warehouse.names import quote

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_LOCAL_DATE = re.compile(
    rf"(?:\d\d?([-./])\d\d?\1(?:\d\d){{1,2}}|\d\d?\.?[- ]{_MONTH}[- ](?:\d\d){{1,2}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})(?:,?[ T]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_MONTH_FIRST = re.compile(r"\d\d?[-./](?:1[3-9]|[23]\d)[-./]")
_DAY_FIRST = re.compile(rf"(?:1[3-9]|[23]\d)[-./]|\d\d?\.|.*{_MONTH}", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"-?\d+(?:[.\s']\d{3})*,\d+")
_THOUSANDS_COMMA = re.compile(r"-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_THOUSANDS_POINT = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_ADORNED = re.compile(r"[-\u2212(]?[$€£¥]? ?[-\u2212]?\d[\d.,'\s]*(?:[-)%$€£¥]| [^\W\d]{1,3})?")
_CODE = re.compile(r"0\d+")
_NAME_OF_TIME = re.compile(r"date|day|time|(?:\b|_)(?:at|on)$|created|updated", re.IGNORECASE)
_LOOKED_AT = 1000


def has_decimal_commas(values: Sequence[Any]) -> bool:
    texts = [value for value in values[:_LOOKED_AT] if isinstance(value, str)]
    fractions = [text for text in texts if not _THOUSANDS_COMMA.fullmatch(text)]
    return any(map(_DECIMAL_COMMA.fullmatch, fractions)) and all(map(_ADORNED.fullmatch, texts))


def may_have_thousands_points(values: Sequence[Any]) -> bool:
    dotted = [str(value) for value in values if isinstance(value, Decimal)]
    return bool(dotted) and all(map(_THOUSANDS_POINT.fullmatch, dotted))


def remark(name: str, kind: str, values: Sequence[Any], *, delimited: bool) -> str | None:
    present = [value for value in values if value is not None and value != ""]
    if not present or any(isinstance(value, dict | list) for value in present):
        return None
    if delimited and may_have_thousands_points(present) and not _has_text(present):
        example = next(value for value in present if isinstance(value, Decimal))
        verdict = "is kept as text" if kind == TEXT else "is read as a fraction"
        return (
            f"in the column {name}, {example} {verdict}. If its point separates thousands, "
            "save the file without such points"
        )
    if kind != TEXT:
        return _serials(name, present)
    cause = _cause(quote(name), present)
    return cause and f"the column {name} is kept as text, since {cause}"


def _has_text(values: Sequence[Any]) -> bool:
    return any(isinstance(value, str) for value in values)


def _serials(name: str, values: Sequence[Any]) -> str | None:
    first, last = SPREADSHEET_DAYS.start, SPREADSHEET_DAYS.stop
    if _NAME_OF_TIME.search(name) and all(
        isinstance(value, int | Decimal) and first <= value < last for value in values
    ):
        return (
            f"the column {name} is read as numbers, but {values[0]} may be a spreadsheet's date. "
            f"If so, read it with toDateTime(round(({quote(name)} - {first}) * 86400), 'UTC')"
        )
    return None


def _cause(column: str, values: Sequence[Any]) -> str | None:
    texts = [value.strip() for value in values if isinstance(value, str)]
    others = [text for text in texts if isinstance(spelled(text), str)]
    if not others:
        all_quoted = texts and len(texts) == len(values)
        return f"its values are in quotes, as {shown(texts[0])} is" if all_quoted else None
    looked_at = others[:_LOOKED_AT]
    dates = list(filter(_LOCAL_DATE.fullmatch, looked_at))
    if 2 * len(dates) > len(looked_at):
        return f"{shown(dates[0])} is not an ISO 8601 date. {_date_advice(column, dates)}"
    if has_decimal_commas(looked_at):
        example = next(filter(_DECIMAL_COMMA.fullmatch, looked_at))
        number = f"toFloat64(replaceAll(replaceRegexpAll({column}, '[^-0-9,]', ''), ',', '.'))"
        return f"{shown(example)} has a decimal comma. Read it with {number}"
    if all(map(_THOUSANDS_COMMA.fullmatch, looked_at)):
        return (
            f"{shown(others[0])} has a comma. If that separates thousands, read it with "
            f"toFloat64(replaceAll({column}, ',', ''))"
        )
    if any(map(_CODE.fullmatch, looked_at)):
        return None
    if 2 * len(others) <= len(values) or all(map(_ADORNED.fullmatch, looked_at)):
        return f"{shown(others[0])} is not a plain number, nor true or false"
    odd = [text for text in looked_at if type_of([text]) == TEXT]
    if odd and 2 * len(odd) <= len(looked_at):
        return f"{shown(odd[0])} is not a date or a time, as most of its values are"
    return None


def _date_advice(column: str, dates: Sequence[str]) -> str:
    day_first = f"parseDateTimeBestEffort({column})"
    month_first = f"parseDateTimeBestEffortUS({column})"
    if any(map(_MONTH_FIRST.match, dates)):
        return f"Read it with {month_first}"
    if any(map(_DAY_FIRST.match, dates)):
        return f"Read it with {day_first}"
    return f"Read it with {day_first} if the day comes first, or else {month_first}"
