"""Fits a record, whatever format it came in, to a table's columns."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any

from tailrace.delivery.reading.reader import Payload, Reader, Reading, ValueReader, enabled, shown
from tailrace.delivery.reading.rules import encode_json, fit_inside, rule_for
from tailrace.errors import BadRecord
from tailrace.formats.avro.resolution import Resolved
from tailrace.formats.codec import Misfit
from tailrace.formats.records import Decode
from tailrace.formats.registry.frames import VALUE_HEADER, with_frames
from tailrace.formats.schema_rules import Wanted
from tailrace.log import Batch
from tailrace.warehouse.staging.column_types import parse_type

Columns = Sequence[tuple[str, str]]
"""The name and the ClickHouse type of each column that a message can fill."""

_CACHED_TOPICS = 256

EXACT_PARSING = {
    "date_time_input_format": "best_effort",
    "input_format_column_name_matching_mode": "auto",
    "input_format_allow_errors_num": 0,
    "input_format_allow_errors_ratio": 0,
    "input_format_read_datetime_number_as_raw_value": 0,
    # Otherwise the first of two fields of one name is read, though the last was checked.
    "input_format_json_ignore_unnecessary_fields": 0,
    "input_format_json_named_tuples_as_objects": 1,
    "input_format_json_map_as_array_of_tuples": 0,
}
"""The settings under which the rules' clean forms mean what they say."""


class RecordReader(ValueReader):
    """Reads a format whose records are parsed here, and writes them as JSON."""

    format = "JSONEachRow"
    blank = b"{}"
    packs_in_pieces = True

    def __init__(self, columns: Columns, settings: Mapping[str, object]) -> None:
        self.settings = {**settings, **EXACT_PARSING, "input_format_skip_unknown_fields": 1}
        self._types = {name: parse_type(kind) for name, kind in columns}
        self._rules = {name: rule_for(kind) for name, kind in self._types.items()}
        self._folded = {name.casefold(): name for name in self._types}
        self._parents = _prefixes(self._folded, ".")
        self._skips_unknown = enabled(settings, "input_format_skip_unknown_fields", True)
        self._null_is_default = enabled(settings, "input_format_null_as_default", True)
        self._empty_is_default = enabled(settings, "input_format_json_empty_as_default", False)

    @abstractmethod
    def _records(self, value: bytes) -> Iterable[Any]:
        """The records of one message. Raises `BadRecord` or `Misfit`."""

    def _rewrite(self, value: bytes) -> list[bytes]:
        try:
            return [self._write(self._fit(record)) for record in self._records(value)]
        except Misfit as error:
            raise BadRecord(str(error)) from None
        except UnicodeEncodeError:
            raise BadRecord("a string holds half of a surrogate pair") from None

    def _write(self, row: dict[str, Any]) -> bytes:
        return encode_json(row)

    def _note_field(self, name: str, column: str | None) -> None:
        """Called for each field that is no column, or is one only in another letter case."""
        if not column and not self._skips_unknown:
            raise BadRecord(f"the table has no column {shown(name)}")

    def _fit(self, record: Any) -> dict[str, Any]:
        if not isinstance(record, dict):
            raise BadRecord(f"a row must be an object, but this one is {shown(record)}")
        row = {}
        for name, value in self._by_column(record, ""):
            if value == "" and self._empty_is_default:
                continue
            if value is not None:
                row[name] = fit_inside(name, self._rules[name], value)
            elif self._types[name].nullable:
                row[name] = None
            elif not self._null_is_default:
                raise Misfit(f"null does not fit {self._types[name]}").inside(name)
        return row

    def _by_column(self, record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        """Names match in any letter case, and a column `a.b` reads the field b of the object a."""
        if isinstance(record, Resolved):
            yield from self._implied(record, prefix)
        for field, value in record.items():
            name = f"{prefix}{field}"
            if name in self._types:
                yield name, value
            elif column := self._folded.get(name.casefold()):
                if column[len(prefix) :] not in record:
                    self._note_field(name, column)
                    yield column, value
            elif name.casefold() in self._parents:
                yield from self._by_column(_as_object(name, value), f"{name}.")
            else:
                self._note_field(name, None)

    def _implied(self, record: Resolved, prefix: str) -> Iterator[tuple[str, Any]]:
        """An alias or a default is no field of the message, so it needs no column."""
        known = {
            field: value
            for field, value in record.implied.items()
            if (name := f"{prefix}{field}".casefold()) in self._folded or name in self._parents
        }
        return self._by_column(known, prefix)


class SchemaReader(RecordReader):
    """Reads Avro or Protobuf. `open_decoder` is told which of a record's fields are needed."""

    def __init__(
        self,
        columns: Columns,
        settings: Mapping[str, object],
        open_decoder: Callable[[Wanted], Decode],
    ) -> None:
        super().__init__(columns, settings)
        self._needed = {*self._folded, *self._parents}
        self._decode = open_decoder(self._is_wanted)

    def _is_wanted(self, field: str) -> bool:
        return not self._skips_unknown or field.casefold() in self._needed

    def _records(self, value: bytes) -> Iterable[Any]:
        return self._decode(value)


class ProtobufReader(SchemaReader):
    """As in ClickHouse, the column `a_b` also reads the field b of the message a."""

    def _is_wanted(self, field: str) -> bool:
        return super()._is_wanted(field) or field.casefold() in self._outer_names

    @cached_property
    def _outer_names(self) -> set[str]:
        return _prefixes(self._folded, "_")

    def _records(self, value: bytes) -> Iterable[Any]:
        return [record | dict(self._underscored(record, "")) for record in self._decode(value)]

    def _underscored(self, record: dict[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for field, value in record.items():
            name = f"{prefix}{field}"
            if prefix and name.casefold() in self._folded:
                yield name, value
            elif isinstance(value, dict):
                yield from self._underscored(value, f"{name}_")


class RegisteredReader(Reader):
    """Reads messages that name a schema, with a reader for each topic, as ids are per subject."""

    format = RecordReader.format
    packs_in_pieces = True

    def __init__(self, open_reader: Callable[[str], SchemaReader]) -> None:
        self._reader_for = lru_cache(_CACHED_TOPICS)(open_reader)
        self._any = open_reader("")
        self.settings = self._any.settings

    def read(self, batch: Batch) -> Reading:
        values = with_frames(batch.values(), batch.headers(), VALUE_HEADER)
        reading, start = Reading(), 0
        for topic, run in groupby(batch.topics()):
            end = start + len(list(run))
            reading.extend(self._reader_for(topic).read_values(values[start:end]))
            start = end
        return reading

    def pack(self, payloads: Sequence[Payload]) -> bytes:
        return self._any.pack(payloads)


def _prefixes(names: Iterable[str], separator: str) -> set[str]:
    return {name[:at] for name in names for at, mark in enumerate(name) if mark == separator}


def _as_object(name: str, value: Any) -> dict[str, Any]:
    """An object, or an array of objects turned into the arrays of a Nested column."""
    if value is None or isinstance(value, dict):
        return value or {}
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise Misfit(f"{shown(value)} is not an object, nor an array of objects").inside(name)
    fields = dict.fromkeys(field for item in value for field in item)
    return {field: [item.get(field) for item in value] for field in fields}
