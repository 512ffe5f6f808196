"""Messages of any format as plain JSON values, which is how replay scenarios spell them."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace as copy_with
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from tailrace.errors import BadRecord
from tailrace.formats.codec import Codec, Misfit, Side
from tailrace.formats.json.lenient import fitter
from tailrace.formats.json.text import dumps, loads, with_finite_numbers
from tailrace.formats.opening import open_codec
from tailrace.formats.properties import features
from tailrace.formats.protobuf import reader as proto_reader
from tailrace.formats.protobuf import schema as proto_schema
from tailrace.formats.registry.frames import frame_size, split_frame
from tailrace.formats.registry.interface import Reference, Registry, Schema, SchemaId, subject_of
from tailrace.formats.registry.memory import MemoryRegistry
from tailrace.formats.schemas.subjects import language_of, type_of
from tailrace.formats.values import as_text
from tailrace.schema import (
    BOOLEAN,
    BYTES,
    ArrayType,
    Field,
    Format,
    MapType,
    Row,
    SqlType,
    StructType,
)

__all__ = [
    "Translator",
    "by_own_schema",
    "dumps",
    "loads",
    "message_name",
    "register_topic_schemas",
    "to_logical",
]


def to_logical(value: Any) -> Any:
    """A SQL value as JSON holds it. Its Python type says all that is needed."""
    match value:
        case bytes():
            return as_text(value)
        case list() | tuple():
            return [to_logical(item) for item in value]
        case dict():
            return {key: to_logical(item) for key, item in value.items()}
    return with_finite_numbers(value)


def message_name(schema: Schema, data: bytes, registry: Registry) -> str | None:
    """Which of a Protobuf schema's messages a framed record holds, if it says."""
    if schema.kind != "PROTOBUF":
        return None
    with suppress(Misfit, KeyError):
        indexes, _ = proto_reader.split_indexes(data, frame_size(data))
        return str(proto_schema.parse(schema, registry).messages[indexes].full_name)
    return None


def by_own_schema(topic: str, data: bytes, registry: Registry, *, is_key: bool) -> Any:
    """A framed message with every field of the schema that it names."""
    schema_id, _ = split_frame(data)
    if (schema := registry.by_id(schema_id, subject_of(topic, is_key))) is None:
        raise BadRecord(f"there is no schema {schema_id}")
    name = "JSON_SR" if schema.kind == "JSON" else schema.kind
    format = Format(name, schema_full_name=message_name(schema, data, registry))
    side = _whole_side(Side(topic, format, (), is_key), type_of(schema, format, registry))
    row = open_codec(side, registry).decode(data)
    if row is None or side.bare:
        return row and to_logical(row[0])
    return to_logical(dict(zip((field.name for field in side.fields), row, strict=True)))


def _whole_side(side: Side, whole: SqlType) -> Side:
    """The side with a column for each field of a message's type, or one for all of it."""
    if isinstance(whole, StructType) and not side.bare:
        return copy_with(side, format=replace(side.format, wrapped=True), fields=whole.fields)
    bare = replace(side.format, wrapped=False)
    return copy_with(side, format=bare, fields=(Field("VALUE", whole),))


def register_topic_schemas(registry: MemoryRegistry, topics: Iterable[Mapping[str, Any]]) -> None:
    """Registers the schemas that a scenario gives its topics."""
    sides = [(t, noun) for t in topics for noun in ("key", "value") if t.get(f"{noun}Schema")]
    # Ids that are given go in first, so that no other schema takes one.
    for topic, noun in sorted(sides, key=lambda side: side[0].get(f"{side[1]}SchemaId") is None):
        given = topic.get(f"{noun}SchemaReferences") or ()
        references = tuple(Reference(other["name"], other["name"], 1) for other in given)
        schema = _schema(topic[f"{noun}Format"], topic[f"{noun}Schema"], references)
        subject = subject_of(topic["name"], noun == "key")
        registry.register(subject, schema, topic.get(f"{noun}SchemaId"))
    for topic, noun in sides:
        for other in topic.get(f"{noun}SchemaReferences") or ():
            registry.register(other["name"], _schema(other["format"], other["schema"], ()))


class Translator:
    """Stands for the outside producers and consumers of one side of a topic."""

    def __init__(self, side: Side, registry: Registry) -> None:
        self._side = side
        self._registry = registry
        self._format = side.format.name
        self._readers: dict[tuple[SchemaId, str | None], Codec] = {}

    def to_bytes(self, logical: Any) -> bytes | None:
        """Raises `BadRecord` for a value that the topic's schema cannot hold."""
        if logical is None or self._side.ignored:
            return None
        if self._format == "JSON":
            return dumps(logical)
        if self._is_text:
            return as_text(logical).encode()
        side = self._producer.side
        try:
            value = fitter(side.type)(_respelled(logical, side.type))
        except Misfit as misfit:
            raise BadRecord(f"the {side.noun} does not fit {side.topic}: {misfit}") from None
        return self._producer.encode((value,) if side.bare else tuple(value.values()))

    def from_bytes(self, data: bytes | None) -> Any:
        if data is None or self._side.ignored:
            return None
        if self._format == "JSON":
            return loads(data)
        if self._is_text:
            return data.decode(errors="replace")
        codec = self._consumer(data)
        row = codec.decode(data)
        return None if row is None else _logical_row(row, codec.side)

    @property
    def _is_text(self) -> bool:
        raw = self._format == "KAFKA" and self._side.fields[0].type == BYTES
        return raw or self._format == "DELIMITED"

    @cached_property
    def _declared(self) -> Codec:
        return open_codec(self._side, self._registry)

    @cached_property
    def _producer(self) -> Codec:
        latest = self._registry.latest(subject_of(self._side.topic, self._side.is_key))
        if latest is None or latest.schema.kind != features(self._format).kind:
            return self._declared
        schema_id, format = latest.id, self._side.format
        describe = language_of(format).describe
        if format.nullable_representation == "FLAGGED" and latest.schema == describe(self._side):
            # The scenario gave no schema, and an outside producer's own would be plain proto3.
            plain = copy_with(self._side, format=replace(format, nullable_representation=None))
            schema_id = self._registry.register(f"{self._side.topic} producer", describe(plain))
        return self._codec_of(schema_id, format.schema_full_name)

    def _consumer(self, data: bytes) -> Codec:
        if not features(self._format).infers:
            return self._declared
        schema_id, _ = split_frame(data)
        assert isinstance(schema_id, int), "we write no GUIDs"
        name = message_name(self._schema(schema_id), data, self._registry)
        if (schema_id, name) not in self._readers:
            self._readers[schema_id, name] = self._codec_of(schema_id, name)
        return self._readers[schema_id, name]

    def _codec_of(self, schema_id: int, full_name: str | None) -> Codec:
        """A codec for every field of a schema, under the schema's own names."""
        format = replace(self._side.format, schema_id=schema_id, schema_full_name=full_name)
        whole = type_of(self._schema(schema_id), format, self._registry)
        side = _whole_side(copy_with(self._side, format=format), whole)
        return open_codec(side, self._registry)

    def _schema(self, schema_id: int) -> Schema:
        if schema := self._registry.by_id(schema_id):
            return schema
        raise BadRecord(f"the registry has no schema {schema_id}")


def _schema(format: str, spec: Any, references: tuple[Reference, ...]) -> Schema:
    kind = features(format).kind or ("PROTOBUF" if isinstance(spec, str) else "JSON")
    is_text = isinstance(spec, str) and (kind == "PROTOBUF" or spec.lstrip()[:1] in '{["')
    return Schema(kind, spec if is_text else dumps(spec).decode(), references)


def _logical_row(row: Row, side: Side) -> Any:
    if side.bare:
        return to_logical(row[0])
    values = (None if value == b"" else to_logical(value) for value in row)
    return {field.name: value for field, value in zip(side.fields, values, strict=True)}


def _respelled(value: Any, wanted: SqlType) -> Any:
    """Scenarios are looser than JSON topics: any name matches in any case, and text converts."""
    match value, wanted:
        case dict(), StructType(fields):
            given = {key.upper(): item for key, item in value.items()} | value
            found = {f.name: (f, given.get(f.name, given.get(f.name.upper()))) for f in fields}
            spelled = {name: _respelled(item, f.type) for name, (f, item) in found.items()}
            return spelled if any(name.upper() in given for name in found) else value
        case dict(), MapType(_, inner):
            return {key: _respelled(item, inner) for key, item in value.items()}
        case list(), ArrayType(inner):
            return [_respelled(item, inner) for item in value]
        case str() | int(), _ if wanted == BOOLEAN:
            return as_text(value).lower() == "true"
        case float(), _:
            return as_text(value)
    return value
