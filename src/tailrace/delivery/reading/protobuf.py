"""Reads Protobuf: length-delimited, one record a message, or framed with a registered schema."""

import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from tailrace.delivery.reading.records import Columns, RecordReader, registered
from tailrace.errors import BadRecord, NotFound, Rejected
from tailrace.formats import Registry, Schema, split_frame
from tailrace.formats.protobuf import known
from tailrace.formats.protobuf.reader import split_indexes
from tailrace.formats.protobuf.schema import ProtoFile, is_wrapper, load, parse

_IMPORT = re.compile(r"""^\s*import\s+(?:public\s+|weak\s+)?["']([^"']+)["']""", re.MULTILINE)


def message_in_folder(folder: Path, reference: str) -> Any:
    """The descriptor that `file.proto:Message` names."""
    file, _, name = reference.partition(":")
    if not file or not name:
        raise Rejected(f"kafka_schema must be written as file.proto:Message, not {reference!r}")
    files: dict[str, Schema] = {}
    _read_with_imports(folder, file if file.endswith(".proto") else f"{file}.proto", files, ())
    schema = load(list(files.items()))
    for message in schema.messages.values():
        if message.full_name.removeprefix(f"{message.file.package}.") == name:
            return message
    return schema.find(name)[1]


def _read_with_imports(
    folder: Path, name: str, files: dict[str, Schema], importers: tuple[str, ...]
) -> None:
    if name in files or name in importers or (importers and known.built_in(name)):
        return
    try:
        path = (folder / name).resolve()
        text = path.read_text("utf-8-sig") if path.is_relative_to(folder.resolve()) else None
    except (OSError, ValueError):
        text = None
    if text is None:
        raise NotFound(
            f"kafka_schema: the server's schema folder has no readable file {name}",
            hint="the setting format_schema_path says where that folder is",
        )
    for imported in _IMPORT.findall(text):
        _read_with_imports(folder, imported, files, (*importers, name))
    files[name] = Schema("PROTOBUF", text)


class _ProtobufRecords(RecordReader):
    def _record(self, descriptor: Any, data: bytes) -> dict[str, Any]:
        try:
            record = _fields(GetMessageClass(descriptor).FromString(data))
        except (DecodeError, ValueError, ArithmeticError):
            raise BadRecord(f"the message is not a valid {descriptor.name}") from None
        return record | dict(self._underscored(record, ""))

    def _underscored(self, record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        """As in ClickHouse, the column `a_b` also reads the field b of the message a."""
        for name, value in record.items():
            if prefix and (prefix + name).casefold() in self._folded:
                yield prefix + name, value
            elif isinstance(value, dict):
                yield from self._underscored(value, f"{prefix}{name}_")


class ProtobufReader(_ProtobufRecords):
    def __init__(
        self, columns: Columns, settings: Mapping[str, object], descriptor: Any, *, single: bool
    ) -> None:
        super().__init__(columns, settings)
        self._descriptor = descriptor
        self._single = single

    def _records(self, value: bytes) -> Iterable[Any]:
        pieces = [value] if self._single else _length_delimited(value)
        return [self._record(self._descriptor, piece) for piece in pieces]


class ConfluentProtobufReader(_ProtobufRecords):
    def __init__(
        self, columns: Columns, settings: Mapping[str, object], registry: Registry
    ) -> None:
        super().__init__(columns, settings)
        self._registry = registry
        self._schema = lru_cache(maxsize=256)(self._load)

    def _load(self, schema_id: int) -> ProtoFile:
        try:
            return parse(registered(self._registry, schema_id, "PROTOBUF"), self._registry)
        except Rejected as error:
            raise BadRecord(error.message) from None

    def _records(self, value: bytes) -> Iterable[Any]:
        schema_id, _ = split_frame(value)
        indexes, start = split_indexes(value)
        if (descriptor := self._schema(schema_id).messages.get(indexes)) is None:
            raise BadRecord(f"schema {schema_id} has no message at {list(indexes)}")
        return [self._record(descriptor, value[start:])]


def _length_delimited(data: bytes) -> Iterator[bytes]:
    if not data:
        raise BadRecord("the message is empty")
    at = 0
    while at < len(data):
        length = 0
        for shift, byte in enumerate(data[at : at + 5]):
            length |= (byte & 127) << 7 * shift
            at += 1
            if byte < 128:
                break
        if byte >= 128 or at + length > len(data):
            raise BadRecord(
                "the message is shorter than the length before a record says; "
                "for records with no length before them, use ProtobufSingle"
            )
        yield data[at : at + length]
        at += length


class _Symbol(int):
    """An enum's value, which is its number to an integer column and its name to any other."""

    name = ""

    def __str__(self) -> str:
        return self.name


def _fields(message: Any) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value, nested = getattr(message, field.name), field.message_type
        if nested and nested.GetOptions().map_entry:
            record[field.name] = {key: _value(nested.fields[1], value[key]) for key in value}
        elif field.is_repeated:
            record[field.name] = [_value(field, item) for item in value]
        elif not field.has_presence or field.has_default_value or message.HasField(field.name):
            record[field.name] = _value(field, value)
    return record


def _value(field: Any, value: Any) -> Any:
    if field.enum_type and (declared := field.enum_type.values_by_number.get(value)):
        symbol = _Symbol(value)
        symbol.name = declared.name
        return symbol
    if (nested := field.message_type) is None:
        return value
    if is_wrapper(nested):
        return value.value
    if nested.full_name == "google.protobuf.Timestamp":
        return value.seconds + Decimal(value.nanos).scaleb(-9)
    if nested.full_name == known.DECIMAL:
        return Decimal(f"{int.from_bytes(value.value, signed=True)}E{-value.scale}")
    if nested.full_name == "google.type.Date":
        return f"{value.year:04}-{value.month:02}-{value.day:02}"
    return _fields(value)
