"""Reads CSV as records, which may span lines, and tells whether the first one is a header."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from tailrace.errors import Rejected, did_you_mean

_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 200
_DATA = re.compile(r"\s*([-+]?[.,]?\d[\d.,:/TZ eE+-]*|true|false)\s*", re.IGNORECASE)
"""A number, a date or a boolean, none of which is likely to be a column's name."""

csv.field_size_limit(16 << 20)


def looks_like_csv(sample: Sequence[str]) -> bool:
    """Whether taking these lines one by one would send a header, or cut a record in two."""
    rows = _sample_rows(sample)
    if len(rows) < 2 or len(rows[0]) < 2 or any(len(row) != len(rows[0]) for row in rows):
        return False
    return bool(_has_header(rows)) or any("\n" in field for row in rows for field in row)


def read(
    lines: Iterable[str],
    sample: Sequence[str],
    header: bool | None,
    key_column: str | None,
    remark: Callable[[str], None],
    named: Callable[[list[str]], None],
) -> Iterator[tuple[int, str | None, str]]:
    """Each record's line, key and text. The text is as written, less any key column.

    `named` is first given the header's names for the fields of that text.
    """
    rows, delimiter = _sample_rows(sample), _delimiter(sample)
    if header is None and rows:
        header = True if key_column in rows[0] and not key_column.isdigit() else _has_header(rows)
        if header is None:
            raise Rejected(
                f"cannot tell whether the first row is a header: {delimiter.join(rows[0])[:100]}",
                hint="pass --header or --no-header",
            )
        if header:
            remark(f"left out the header: {delimiter.join(rows[0])[:100]}")
    records = _records(lines, delimiter)
    names = next(records, (0, [], ""))[1] if header else []
    index = None if key_column is None else _index(key_column, names)
    if names:
        named([name for place, name in enumerate(names) if place != index])
    for line, fields, text in records:
        if index is None:
            yield line, None, text
        elif index < len(fields):
            yield line, fields.pop(index), _joined(fields, delimiter)
        else:
            raise Rejected(f"line {line} has no column {key_column}")


def _records(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str], str]]:
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    reader, start = csv.reader(taking(), delimiter=delimiter, strict=True), 1
    try:
        for fields in reader:
            if (text := "".join(taken).rstrip("\r\n")).strip(" "):
                yield start, fields, text
            start = reader.line_num + 1
            taken.clear()
    except csv.Error as error:
        unclosed = "end of data" in str(error) or "field limit" in str(error)
        raise Rejected(
            f"the CSV record at line {start} has {'an unclosed' if unclosed else 'a stray'} quote",
            hint="--format lines sends each line as it is",
        ) from None


def _delimiter(sample: Sequence[str]) -> str:
    first = next((line for line in sample if line.strip()), "")
    return max(_DELIMITERS, key=re.sub('"[^"]*("|$)', "", first).count)


def _sample_rows(sample: Sequence[str]) -> list[list[str]]:
    """The records before the first fault, which may only be where the sample was cut."""
    rows = []
    try:
        for _, fields, _ in _records(sample[:_SAMPLE_LINES], _delimiter(sample)):
            rows.append(fields)
    except Rejected:
        pass
    return rows


def _has_header(rows: Sequence[Sequence[str]]) -> bool | None:
    """None when every field is text, so that nothing sets the first row apart."""
    if any(_DATA.fullmatch(field) for field in rows[0]):
        return False
    for index, name in enumerate(rows[0]):
        below = [row[index] for row in rows[1:] if index < len(row) and row[index]]
        if name and below and all(_DATA.fullmatch(field) for field in below):
            return True
    return None


def _index(column: str, names: Sequence[str]) -> int:
    if column in names:
        return names.index(column)
    if column.isdecimal() and int(column) > 0:
        return int(column) - 1
    hint = did_you_mean(column, names) or "give a name from the header, or a number from 1"
    raise Rejected(f"there is no column {column}", hint=hint)


def _joined(fields: Sequence[str], delimiter: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerow(fields)
    return text.getvalue().removesuffix("\r\n")
