"""Protobuf schemas: descriptors, their SQL types, the one for some columns, and evolution."""

import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from tailrace import schema as sql
from tailrace.errors import NotFound, Rejected, did_you_mean
from tailrace.formats.codec import Side
from tailrace.formats.flat import Kind, Step
from tailrace.formats.protobuf import known
from tailrace.formats.protobuf.parser import Parameters, parse_file
from tailrace.formats.registry.interface import Registry, Schema
from tailrace.formats.schema_rules import Walk, with_references
from tailrace.formats.values import RANGES, declared_decimal

Indexes = tuple[int, ...]
"""The path to a message among a file's nested messages, as a framed record gives it."""

_IMPORT = re.compile(r"""^\s*import\s+(?:public\s+|weak\s+)?["']([^"']+)["']""", re.MULTILINE)
_INT32, _INT64 = RANGES["INTEGER"], RANGES["BIGINT"]
_FLAT = {
    FieldDescriptor.TYPE_BOOL: (Kind.BOOLEAN, _INT64),
    FieldDescriptor.TYPE_INT32: (Kind.VARINT, _INT32),
    FieldDescriptor.TYPE_ENUM: (Kind.VARINT, _INT32),
    FieldDescriptor.TYPE_INT64: (Kind.VARINT, _INT64),
    FieldDescriptor.TYPE_UINT32: (Kind.VARINT, range(1 << 32)),
    FieldDescriptor.TYPE_UINT64: (Kind.VARINT, range(1 << 63)),
    FieldDescriptor.TYPE_SINT32: (Kind.ZIGZAG32, _INT32),
    FieldDescriptor.TYPE_SINT64: (Kind.ZIGZAG64, _INT64),
    FieldDescriptor.TYPE_FLOAT: (Kind.FLOAT, _INT64),
    FieldDescriptor.TYPE_DOUBLE: (Kind.DOUBLE, _INT64),
    FieldDescriptor.TYPE_STRING: (Kind.STRING, _INT64),
    FieldDescriptor.TYPE_BYTES: (Kind.BYTES, _INT64),
}
_SCALARS: dict[int, sql.SqlType] = {
    FieldDescriptor.CPPTYPE_BOOL: sql.BOOLEAN,
    FieldDescriptor.CPPTYPE_INT32: sql.INTEGER,
    FieldDescriptor.CPPTYPE_UINT32: sql.BIGINT,
    FieldDescriptor.CPPTYPE_INT64: sql.BIGINT,
    FieldDescriptor.CPPTYPE_UINT64: sql.BIGINT,
    FieldDescriptor.CPPTYPE_FLOAT: sql.DOUBLE,
    FieldDescriptor.CPPTYPE_DOUBLE: sql.DOUBLE,
    FieldDescriptor.CPPTYPE_ENUM: sql.STRING,
    FieldDescriptor.CPPTYPE_STRING: sql.STRING,
}

_PRIMITIVES: dict[sql.SqlType, tuple[str, str]] = {
    sql.BOOLEAN: ("bool", "BoolValue"),
    sql.INTEGER: ("int32", "Int32Value"),
    sql.BIGINT: ("int64", "Int64Value"),
    sql.DOUBLE: ("double", "DoubleValue"),
    sql.STRING: ("string", "StringValue"),
    sql.BYTES: ("bytes", "BytesValue"),
}
# Protobuf cannot tell a NULL array or map from an empty one, so our schemas put a flag beside it.
_FLAG_SUFFIX = "__is_null"
_FLAG_NUMBERS = 100_000
_TIMES = {time.type: (name, time.file) for name, time in known.TIMES.items()}


@dataclass(frozen=True)
class ProtoFile:
    messages: dict[Indexes, Any]
    parameters: Parameters
    proto3: set[str]
    """The files whose strings the parser itself checks for UTF-8."""
    groups_oneofs: bool = True
    """Whether a oneof's type is one STRUCT, not a column for each member."""

    def find(self, full_name: str | None) -> tuple[Indexes, Any]:
        """The message with a name, or else the file's first."""
        for indexes, message in self.messages.items():
            if full_name in (None, message.full_name):
                return indexes, message
        names = [message.full_name for message in self.messages.values()]
        raise Rejected(
            f"the Protobuf schema has no message {full_name or ''}".rstrip(),
            hint=did_you_mean(full_name or "", names),
        )

    def known(self, field: Any) -> known.Known | None:
        """How to read and write a field whose message stands for a time or a decimal."""
        name = field.message_type.full_name
        if name != known.DECIMAL:
            return known.TIMES.get(name)
        given = self.parameters.get(field.full_name, {})
        try:
            return known.decimal(declared_decimal(given.get("precision"), given.get("scale")))
        except ValueError as error:
            raise Rejected(f"the Protobuf field {field.full_name} is invalid: {error}") from None


def parse(schema: Schema, registry: Registry) -> ProtoFile:
    return load(with_references(schema, registry))


def load(parts: list[tuple[str, Schema]]) -> ProtoFile:
    """The last of the files, given after those that it imports."""
    pool, added = DescriptorPool(), dict[str, bool]()
    parameters: Parameters = {}
    proto3 = {known.WRAPPERS_FILE}
    try:
        for name, part in parts:
            file, found = _file(name or "the schema", part.text)
            parameters |= found
            proto3 |= {file.name} if file.syntax == "proto3" else set()
            _add(pool, file, added)
    except (TypeError, ValueError) as error:
        missing = [name for name, found in added.items() if not found]
        cause = f"it imports {missing[0]}, which is not among its references" if missing else error
        raise Rejected(f"the Protobuf schema is invalid: {cause}") from None
    top = pool.FindFileByName(file.name).message_types_by_name
    return ProtoFile(
        dict(_indexed([top[m.name] for m in file.message_type], ())), parameters, proto3
    )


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


def message_type(file: ProtoFile, full_name: str | None = None) -> sql.SqlType:
    return _struct(file, file.find(full_name)[1], Walk())


def record_type(file: ProtoFile, full_name: str | None = None) -> sql.SqlType:
    return message_type(replace(file, groups_oneofs=False), full_name)


def scalar_type(field: Any) -> sql.SqlType:
    return sql.BYTES if field.type == FieldDescriptor.TYPE_BYTES else _SCALARS[field.cpp_type]


def flat_steps(file: ProtoFile, message: Any) -> dict[str, Step] | None:
    """By name, in order of their numbers, if the message has only plain scalar fields."""
    if message.file.name not in file.proto3 or oneofs(message):
        return None
    steps = {}
    for field in sorted(message.fields, key=lambda field: field.number):
        if field.is_repeated or field.type not in _FLAT:
            return None
        kind, allowed = _FLAT[field.type]
        steps[field.name] = Step(kind, -1, field.number, 0 if field.has_presence else -1, allowed)
    return steps


def is_wrapper(message: Any) -> bool:
    return bool(message.file.name == known.WRAPPERS_FILE)


def is_entry(message: Any) -> bool:
    """A real map's entry, or the look-alike that ksqlDB and Kafka Connect write."""
    names = [field.name for field in message.fields] if message else []
    return [name for name in names if name != f"value{_FLAG_SUFFIX}"] == [
        "key",
        "value",
    ] and message.name.endswith("Entry")


def null_flag(field: Any) -> str | None:
    """The name of the field that is true when this repeated one is NULL."""
    flag = field.containing_type.fields_by_number.get(field.number + _FLAG_NUMBERS)
    return flag.name if field.is_repeated and flag and is_null_flag(flag) else None


def is_null_flag(field: Any) -> bool:
    return bool(field.number > _FLAG_NUMBERS and field.name.endswith(_FLAG_SUFFIX))


def oneofs(message: Any) -> dict[str, Any]:
    """Each is one STRUCT column, named as ksqlDB names it. `optional` makes some that are not."""
    return {
        f"{oneof.name}_{index}": oneof
        for index, oneof in enumerate(message.oneofs)
        if not (oneof.name.startswith("_") and len(oneof.fields) == 1)
    }


def conflicts(new: ProtoFile, old: ProtoFile) -> list[str]:
    now = {message.full_name: message for message in new.messages.values()}
    first = old.find(None)[1].full_name
    found = [] if first in now else [f"the message {first} is gone"]
    for message in old.messages.values():
        current = now[message.full_name].fields_by_number if message.full_name in now else {}
        found += [
            f"field {field.number} of {message.name} ({field.name}) has another type"
            for field in message.fields
            if field.number in current and _encoding(field) != _encoding(current[field.number])
        ]
    return found


def _encoding(field: Any) -> object:
    """Equal for types that can read each other's bytes."""
    if field.message_type:
        return field.message_type.full_name
    groups = {
        FieldDescriptor.TYPE_BYTES: FieldDescriptor.TYPE_STRING,
        FieldDescriptor.TYPE_SINT32: FieldDescriptor.TYPE_SINT64,
        FieldDescriptor.TYPE_SFIXED32: FieldDescriptor.TYPE_FIXED32,
        FieldDescriptor.TYPE_SFIXED64: FieldDescriptor.TYPE_FIXED64,
    }
    for name in ("INT32", "UINT32", "UINT64", "BOOL", "ENUM"):
        groups[getattr(FieldDescriptor, f"TYPE_{name}")] = FieldDescriptor.TYPE_INT64
    return groups.get(field.type, field.type)


def _file(name: str, text: str) -> tuple[Any, Parameters]:
    try:
        # Some clients register a descriptor in base64, which no .proto text can be.
        file = FileDescriptorProto.FromString(b64decode(text, validate=True))
    except (ValueError, DecodeError):
        return parse_file(name, text)
    file.name = name
    file.ClearField("extension")
    return file, {}


def _add(pool: Any, file: Any, added: dict[str, bool]) -> None:
    """`added` says of each file in the pool whether it was found."""
    if file.name in added:
        return
    for name in file.dependency:
        if name not in added:
            # A file that only defines options, as buf/validate does, is not needed for reading.
            imported = known.built_in(name)
            _add(pool, imported or FileDescriptorProto(name=name), added)
            added[name] = imported is not None
    pool.AddSerializedFile(file.SerializeToString())
    added[file.name] = True


def _indexed(messages: Any, outer: Indexes) -> Iterator[tuple[Indexes, Any]]:
    for index, message in enumerate(messages):
        yield (*outer, index), message
        yield from _indexed(message.nested_types, (*outer, index))


def _struct(file: ProtoFile, message: Any, walk: Walk) -> sql.StructType:
    def fields(members: Any) -> tuple[sql.Field, ...]:
        return tuple(sql.Field(member.name, _field_type(file, member, walk)) for member in members)

    groups = oneofs(message) if file.groups_oneofs else {}
    grouped = {member.name for oneof in groups.values() for member in oneof.fields}
    plain = [f for f in message.fields if f.name not in grouped and not is_null_flag(f)]
    with walk.into(message.full_name):
        choices = [sql.Field(name, sql.StructType(fields(o.fields))) for name, o in groups.items()]
        return sql.StructType((*choices, *fields(plain)))


def _field_type(file: ProtoFile, field: Any, walk: Walk) -> sql.SqlType:
    message = field.message_type
    if field.is_repeated and is_entry(message):
        with walk.into(message.full_name):
            # SQL maps have text keys, and every kind of Protobuf key has a text.
            return sql.MapType(sql.STRING, _field_type(file, message.fields[1], walk))
    if message is None or is_wrapper(message):
        item = scalar_type(message.fields[0] if message else field)
    else:
        item = special.type if (special := file.known(field)) else _struct(file, message, walk)
    return sql.ArrayType(item) if field.is_repeated else item


def describe(side: Side) -> Schema:
    """The schema of some columns, shaped and named as in ksqlDB, so that subjects carry over."""
    full_name = side.format.schema_full_name
    package, _, name = (full_name or "").rpartition(".")
    printer = _Printer(side.format.nullable_representation)
    body = printer.message(name or printer.fresh_name(), side.fields)
    heading = ['syntax = "proto3";', *([f"package {package};"] if package else [])]
    imports = [f'import "{file}";' for file in sorted(printer.imports)]
    return Schema("PROTOBUF", "\n".join([*heading, *imports, "", *body, ""]))


class _Printer:
    def __init__(self, nullable: str | None) -> None:
        self._nullable = nullable
        self._numbers = count(1)
        self.imports: set[str] = set()

    def fresh_name(self) -> str:
        return f"ConnectDefault{next(self._numbers)}"

    def message(self, name: str, fields: Sequence[sql.Field]) -> list[str]:
        nested: list[str] = []
        lines = [self._field(field, number, nested) for number, field in enumerate(fields, 1)]
        lines += [
            f"bool {field.name}{_FLAG_SUFFIX} = {number};"
            for number, field in enumerate(fields, _FLAG_NUMBERS + 1)
            if self._nullable == "FLAGGED" and isinstance(field.type, sql.ArrayType | sql.MapType)
        ]
        return [f"message {name} {{", *(f"  {line}" for line in lines + nested), "}"]

    def _field(self, field: sql.Field, number: int, nested: list[str]) -> str:
        item = field.type.item if isinstance(field.type, sql.ArrayType) else field.type
        if isinstance(field.type, sql.ArrayType | sql.MapType):
            label = "repeated "
        else:
            optional = self._nullable in ("OPTIONAL", "FLAGGED") and item in _PRIMITIVES
            label = "optional " if optional else ""
        return f"{label}{self._type(item, nested)} {field.name} = {number}{_options(item)};"

    def _type(self, item: sql.SqlType, nested: list[str]) -> str:
        match item:
            case sql.StructType(fields):
                nested += self.message(name := self.fresh_name(), fields)
            case sql.MapType(key, value):
                name = f"{self.fresh_name()}Entry"
                nested += self.message(name, (sql.Field("key", key), sql.Field("value", value)))
            case sql.DecimalType():
                name = known.DECIMAL
                self.imports |= {known.DECIMAL_FILE, known.META_FILE}
            case _ if item in _TIMES:
                name, file = _TIMES[item]
                self.imports.add(file)
            case _ if self._nullable == "WRAPPER":
                name = f"google.protobuf.{_PRIMITIVES[item][1]}"
                self.imports.add(known.WRAPPERS_FILE)
            case _:
                name = _PRIMITIVES[item][0]
        return name


def _options(item: sql.SqlType) -> str:
    if not isinstance(item, sql.DecimalType):
        return ""
    pairs = {"precision": item.precision, "scale": item.scale}
    params = ", ".join(f'{{ key: "{key}", value: "{value}" }}' for key, value in pairs.items())
    return f" [(confluent.field_meta) = {{ params: [{params}] }}]"
