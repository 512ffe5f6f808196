"""Recognises how sampled messages are written, and which fields they have."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tailrace.delivery.reading.json_rows import documents
from tailrace.errors import BadRecord
from tailrace.formats import Registry
from tailrace.formats.registry.frames import frame_size
from tailrace.tools.importing.column_types import TEXT, gather, spelled, type_of
from tailrace.tools.importing.registered import container_fields, registered_fields

_DELIMITERS = ",\t;|"
_FORMAT_OF_SCHEMA = {
    "AVRO": "AvroConfluent",
    "PROTOBUF": "ProtobufConfluent",
    "JSON": "JSONEachRow",
}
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


def recognise(topic: str, values: Values, registry: Registry, format: str) -> Layout | None:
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
    fields = {name: type_of(column) for name, column in gather(records).items()}
    return Layout("JSONEachRow", fields, misfits=misfits, records=records) if fields else None


def _json_arrays(values: Values) -> Layout | None:
    rows = [[row if type(row) is list else [] for row in parsed(value)] for value in values]
    return _positional("JSONCompactEachRow", values, rows, lambda cell: cell)


def _avro_container(values: Values) -> Layout | None:
    misfits = [value for value in values if not value.startswith(b"Obj\x01")]
    fields = container_fields(values[-1])
    return Layout("Avro", fields, "schema", misfits=misfits) if fields else None


def _delimited(values: Values) -> Layout | None:
    layouts = filter(None, (_split_by(delimiter, values) for delimiter in _DELIMITERS))
    best = min(layouts, key=lambda it: (len(it.misfits), -len(it.fields)), default=None)
    # Prose has commas too, but not the same number in nearly every message.
    return best if best and len(best.misfits) <= max(len(values) // 10, len(values) > 4) else None


def _split_by(delimiter: str, values: Values) -> Layout | None:
    if not any(delimiter.encode() in value for value in values[:100]):
        return None
    rows = [_lines(value, delimiter) for value in values]
    name = "TSV" if delimiter == "\t" else "CSV"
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
    columns = zip(*(row for message in rows for row in message if len(row) == width), strict=True)
    fields = {f"c{at}": type_of(map(read, column)) for at, column in enumerate(columns, 1)}
    return Layout(format, fields, misfits=misfits)


def _cell(text: str) -> Any:
    return None if text in ("", "\\N") else spelled(text.strip())


def _lines(value: bytes, delimiter: str) -> list[list[str]]:
    try:
        text = io.StringIO(value.decode("utf-8-sig"), newline="")
        quote = None if delimiter == "\t" else '"'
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
