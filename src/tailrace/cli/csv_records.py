"""Reads CSV as records, which may span lines, and leaves out those that are not data."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from tailrace.cli.csv_tables import filled, has_header, is_totals, is_units, title_rows
from tailrace.errors import Rejected, did_you_mean

_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 200
_FENCE = "```"

_Record = tuple[int, list[str], str]
"""Its line, its fields and its text."""

csv.field_size_limit(16 << 20)


def looks_like_csv(sample: Sequence[str]) -> bool:
    """Whether taking these lines one by one would send a header, or cut a record in two."""
    rows = _sample_rows(sample)
    if len(rows) < 2 or len(rows[0]) < 2 or any(len(row) != len(rows[0]) for row in rows):
        return False
    return bool(has_header(rows)) or any("\n" in field for row in rows for field in row)


def read(
    lines: Iterable[str],
    sample: Sequence[str],
    header: bool | None,
    key_column: str | None,
    remark: Callable[[str], None],
    named: Callable[[list[str], str], None],
) -> Iterator[tuple[int, str | None, str]]:
    """Each record's line, key and text. The text is as written, less any key column.

    `named` is first given the header's names for the fields of that text, and their delimiter.
    """
    rows, delimiter = _sample_rows(sample), _delimiter(sample)
    titles = title_rows(rows) if rows and header is not False else 0
    rows = rows[titles:]
    if header is None and rows:
        header = True if key_column in rows[0] and not key_column.isdigit() else has_header(rows)
        if header is None:
            which = "the first full row" if titles else "the first row"
            which = "the only row" if len(rows) == 1 else which
            raise Rejected(
                f"cannot tell whether {which} is a header: {delimiter.join(rows[0])[:100]}",
                hint="pass --header or --no-header",
            )
    records = _records(lines, delimiter)
    for line, _, text in islice(records, titles):
        remark(f"left out line {line}, which is above the header: {text[:100]}")
    names: list[str] = []
    if header and rows:
        _, names, text = next(records)
        remark(f"left out the header: {text[:100]}")
        if len(rows) > 2 and is_units(rows[1], rows[2:]):
            line, _, text = next(records)
            remark(f"left out line {line}, which has units and no numbers: {text[:100]}")
        records = _without_ending(records, remark)
    index = None if key_column is None else _index(key_column, names)
    if names:
        named([name for place, name in enumerate(names) if place != index], delimiter)
    for line, fields, text in records:
        if index is None:
            yield line, None, text
        elif index < len(fields):
            yield line, fields.pop(index), _joined(fields, delimiter)
        else:
            raise Rejected(f"line {line} has no column {key_column}")


def _without_ending(records: Iterator[_Record], remark: Callable[[str], None]) -> Iterator[_Record]:
    """Holds back a row of totals or the end of a code fence, until it proves not to be last."""
    held: list[_Record] = []
    for record in records:
        if record[2] == _FENCE or is_totals(record[1]):
            held.append(record)
        else:
            yield from held
            held.clear()
            yield record
    for line, fields, text in held:
        # With every field filled, it could be the row of someone called Total.
        if len(filled(fields)) < len(fields) or text == _FENCE:
            remark(f"left out line {line}, which ends the table and is not data: {text[:100]}")
        else:
            remark(f"line {line} is sent as data, but may be a row of totals: {text[:100]}")
            yield line, fields, text


def _records(lines: Iterable[str], delimiter: str) -> Iterator[_Record]:
    """Blank lines are left out, and so are the bare delimiters of a spreadsheet's empty rows."""
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    reader, start = csv.reader(taking(), delimiter=delimiter, strict=True, skipinitialspace=True), 1
    try:
        for fields in reader:
            if (text := "".join(taken).rstrip("\r\n")).strip(f" {delimiter}"):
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
    """The one that most lines have equally often. The first line may be a title, with none."""
    unquoted = re.sub('"[^"]*("|$)', "", "".join(sample[:_SAMPLE_LINES]))
    lines = [line for line in unquoted.splitlines() if line.strip()]

    def evenness(delimiter: str) -> tuple[int, int]:
        counts = Counter(filter(None, (line.count(delimiter) for line in lines)))
        return max(((often, count) for count, often in counts.items()), default=(0, 0))

    return max(_DELIMITERS, key=evenness)


def _sample_rows(sample: Sequence[str]) -> list[list[str]]:
    """The records before the first fault, which may only be where the sample was cut."""
    rows = []
    try:
        for _, fields, _ in _records(sample[:_SAMPLE_LINES], _delimiter(sample)):
            rows.append(fields)
    except Rejected:
        pass
    return rows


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
