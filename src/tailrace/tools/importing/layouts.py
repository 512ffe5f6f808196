"""Recognises how sampled messages are written, and which fields they have."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import Any, NamedTuple

from tailrace.delivery.reading.json_rows import documents
from tailrace.errors import BadRecord
from tailrace.formats import Registry
from tailrace.formats.headers import FieldNames
from tailrace.formats.registry.frames import frame_size
from tailrace.tools.importing.column_types import TEXT, gather, spelled, type_of
from tailrace.tools.importing.registered import container_fields, registered_fields
from tailrace.tools.importing.remarks import has_decimal_commas, may_have_thousands_points

_DELIMITERS = ",\t;|"
_FORMAT_OF_SCHEMA = {
    "AVRO": "AvroConfluent",
    "PROTOBUF": "ProtobufConfluent",
    "JSON": "JSONEachRow",
}
_NOT_FINITE = {"NaN", "nan", "inf", "-inf", "Infinity", "-Infinity"}
# A field in quotes, or a backslash that starts no escape.
_NOT_TSV = re.compile(rb"""(?:^|\t)"(?:[^"]|"")*+"(?:\t|\r?$)|(?<!\\)(?:\\\\)*+\\[^\\0Nbfnrt']""")
_WHOLE = ("RawBLOB", "LineAsString", "JSONAsString")

Values = Sequence[bytes]


class Layout(NamedTuple):
    format: str
    fields: dict[str, str]
    """From name to ClickHouse type."""
    basis: str = "samples"
    delimiter: str = ","
    misfits: Values = ()
    """The messages that are not in this format."""
    records: Sequence[dict[str, Any]] = ()
    columns: Sequence[Sequence[Any]] = ()
    """The sampled values of each field, where the types come from those."""


def recognise(
    topic: str,
    values: Values,
    registry: Registry,
    format: str,
    header: FieldNames | None = None,
    delimiter: str = "",
) -> Layout | None:
    """With a `format`, only the fields are sought. None if there is nothing to go by."""
    if format in _WHOLE:
        return Layout(format, {"message": "String"})
    if format in ("", *_FORMAT_OF_SCHEMA.values()):
        kind, fields = registered_fields(topic, values, registry)
        if kind and format in ("", _FORMAT_OF_SCHEMA[kind]):
            if fields:
                return Layout(_FORMAT_OF_SCHEMA[kind], fields, "registry")
            values = [value[frame_size(value) :] for value in values]
    if not values:
        return None
    if len(delimiter) == 1 and delimiter not in '"\r\n':
        split = _split_by(delimiter, values) or Layout("CSV", {"c1": TEXT}, delimiter=delimiter)
        return split._replace(format=format or split.format)
    if (
        header
        and (not format or format in ("CSV", "TSV"))
        and (named := _by_header(values, header))
    ):
        return named._replace(format=format or named.format)
    for name, attempt in _ATTEMPTS.items():
        # CSV and TSV are told apart by the attempt itself.
        if format in ("", name) or (name == "CSV" and format.startswith(("CSV", "TSV"))):
            layout = attempt(values)
            if layout and (format or len(layout.misfits) * 2 <= len(values)):
                return layout._replace(format=format or layout.format)
    return Layout(format or "RawBLOB", {"message": "String"})


def _json_objects(values: Values) -> Layout | None:
    records, misfits = [], []
    for value in values:
        found = [row for doc in parsed(value) for row in (doc if type(doc) is list else [doc])]
        if found and all(type(row) is dict for row in found):
            records += found
        else:
            misfits.append(value)
    columns = gather(records)
    fields = {name: type_of(column) for name, column in columns.items()}
    layout = Layout("JSONEachRow", fields, misfits=misfits, records=records)
    return layout._replace(columns=list(columns.values())) if fields else None


def _json_arrays(values: Values) -> Layout | None:
    rows = [[row if type(row) is list else [] for row in parsed(value)] for value in values]
    return _positional("JSONCompactEachRow", values, rows, lambda cell: cell)


def _avro_container(values: Values) -> Layout | None:
    misfits = [value for value in values if not value.startswith(b"Obj\x01")]
    fields = container_fields(values[-1])
    return Layout("Avro", fields, "schema", misfits=misfits) if fields else None


def _delimited(values: Values) -> Layout | None:
    layouts = filter(None, (_split_by(delimiter, values) for delimiter in _DELIMITERS))
    best = min(layouts, key=_unlikeliness, default=None)
    # Prose has commas too, but not the same number in nearly every message.
    return best if best and len(best.misfits) <= max(len(values) // 10, len(values) > 4) else None


def _unlikeliness(layout: Layout) -> tuple[int, bool, int]:
    # Commas split 1,5;2,5 evenly too, and into more fields.
    has_fractions = layout.delimiter != "," and any(map(has_decimal_commas, layout.columns))
    return len(layout.misfits), not has_fractions, -len(layout.fields)


def _by_header(values: Values, header: FieldNames) -> Layout | None:
    """For messages that were produced from a file with this header."""
    if header.delimiter and len(header.delimiter) == 1 and header.delimiter in _DELIMITERS:
        name, rows = _rows(values, header.delimiter)
        layout = _positional(name, values, rows, _cell)
        layout = layout and layout._replace(delimiter=header.delimiter)
    else:
        layout = _delimited(values)
    if layout is None or 2 * len(layout.misfits) > len(values):
        return None
    fields: dict[str, str] = {}
    for name, (position, kind) in zip(
        chain(header.names, repeat("")), layout.fields.items(), strict=False
    ):
        fields[unused(" ".join(name.split()) or position, fields)] = kind
    # A delimiter at the end of each row makes a last column with no name and no values.
    while len(fields) > 1 and not "".join(header.names[len(fields) - 1 :]).strip():
        if any(value is not None for value in layout.columns[len(fields) - 1]):
            break
        fields.popitem()
    return layout._replace(fields=fields)


def unused(name: str, taken: Iterable[str]) -> str:
    folded = set(map(str.casefold, taken))
    while name.casefold() in folded:
        name += "_"
    return name


def _rows(values: Values, delimiter: str) -> tuple[str, list[list[list[str]]]]:
    """The format and each message's rows. A spreadsheet saves tabs with the quotes of CSV."""
    is_tsv = delimiter == "\t" and not any(map(_NOT_TSV.search, values))
    rows = [_lines(value, delimiter, None if is_tsv else '"') for value in values]
    return "TSV" if is_tsv else "CSV", rows


def _split_by(delimiter: str, values: Values) -> Layout | None:
    if not any(delimiter.encode() in value for value in values[:100]):
        return None
    name, rows = _rows(values, delimiter)
    header = next((lines[0] for lines in rows if lines), [])
    body = [[line for line in lines if line != header] for lines in rows]
    named = _positional(name, values, body, _cell, header)
    if named and _is_header(header, named):
        if all(len(lines) > 1 and lines[0] == header for lines in rows):
            name += "WithNames"
        fields = dict(zip(map(str.strip, header), named.fields.values(), strict=True))
        return named._replace(format=name, fields=fields, delimiter=delimiter)
    plain = _positional(name, values, rows, _cell)
    return plain._replace(delimiter=delimiter) if plain and len(plain.fields) > 1 else None


def _is_header(line: Sequence[str], rest: Layout) -> bool:
    """It is all different words, and stands over some column that is not text."""
    names = {name.strip().casefold() for name in line}
    words = all(name and type_of([_cell(name)]) == TEXT for name in names)
    typed = any(kind != TEXT for kind in rest.fields.values())
    return words and typed and len(names) == len(line) == len(rest.fields) > 1


def _positional(
    format: str,
    values: Values,
    rows: Sequence[Sequence[Sequence[Any]]],
    read: Callable[[Any], Any],
    header: Sequence[str] = (),
) -> Layout | None:
    widths = Counter(len(row) for message in rows for row in message if row)
    if not widths:
        return None
    [(width, _)] = widths.most_common(1)
    misfits = [
        value
        for value, message in zip(values, rows, strict=True)
        if any(len(row) != width for row in message) or not (message or header)
    ]
    cells = zip(*(row for message in rows for row in message if len(row) == width), strict=True)
    columns = [list(map(read, column)) for column in cells]
    # Beside decimal commas, 1.200 is more likely to be 1200 than 1.2.
    commas = read is _cell and any(map(has_decimal_commas, columns))
    fields = {
        f"c{at}": TEXT if commas and may_have_thousands_points(column) else type_of(column)
        for at, column in enumerate(columns, 1)
    }
    return Layout(format, fields, misfits=misfits, columns=columns)


def _cell(text: str) -> Any:
    if (text := text.strip()) in ("", "\\N"):
        return None
    return float(text) if text in _NOT_FINITE else spelled(text)


def _lines(value: bytes, delimiter: str, quote: str | None) -> list[list[str]]:
    try:
        text = io.StringIO(value.decode("utf-8-sig"), newline="")
        lines = csv.reader(text, delimiter=delimiter, quotechar=quote, skipinitialspace=True)
        return list(filter(None, lines))
    except (UnicodeDecodeError, csv.Error):
        return [[]]


def parsed(value: bytes) -> Iterator[Any]:
    with suppress(BadRecord, UnicodeDecodeError, RecursionError):
        yield from [document for _, document in documents(value.decode())]


_ATTEMPTS: dict[str, Callable[[Values], Layout | None]] = {
    "JSONEachRow": _json_objects,
    "JSONCompactEachRow": _json_arrays,
    "Avro": _avro_container,
    "CSV": _delimited,
}
