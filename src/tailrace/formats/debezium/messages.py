"""Opens the keys and the values of a topic of change events, in any of Connect's formats."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from tailrace.errors import Rejected
from tailrace.formats.codec import Codec, Convert, Misfit, Side
from tailrace.formats.debezium.columns import (
    ConnectSchema,
    describer,
    is_unchanged,
    row_fitter,
    schema_of,
)
from tailrace.formats.json.text import loads, parse
from tailrace.formats.logical import message_name, to_logical
from tailrace.formats.opening import open_codec
from tailrace.formats.registry.frames import frame_size, split_frame
from tailrace.formats.registry.interface import Registry, Schema, SchemaId, subject_of
from tailrace.formats.schemas.subjects import type_of
from tailrace.schema import STRING, ArrayType, Field, Format, Row, StructType

FORMATS = ("JSON", "JSON_SR", "AVRO", "PROTOBUF")
OPERATION = Field("_OP", STRING)
UNCHANGED = Field("_UNCHANGED", ArrayType(STRING))
"""The two columns that a stream of events has besides the database's."""

_OPERATIONS = {"r": "SNAPSHOT", "c": "INSERT", "u": "UPDATE", "d": "DELETE", "t": "TRUNCATE"}
_CACHED_SCHEMAS = 64
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError)


class Event(NamedTuple):
    operation: str
    row: dict[str, Any]
    """The row after the change, without the columns in `unchanged`."""
    unchanged: list[str]
    position: int | None
    """In the database's log."""
    time: int | None
    """Of the commit, by the database's clock."""
    ends_snapshot: bool = False
    """Whether it is the last row of a snapshot of the whole table."""
    starts_snapshot: bool = False
    """Whether it is the first row of one. Then it is not marked as the last, even if it is."""


class _Wrapped(msgspec.Struct, forbid_unknown_fields=True):
    schema: msgspec.Raw
    payload: msgspec.Raw


class _Shape(NamedTuple):
    schema: ConnectSchema | None
    describe: Convert | None


_unwrap = msgspec.json.Decoder(_Wrapped).decode


class Messages:
    """One side of a topic. Its methods raise `Misfit`."""

    def __init__(self, topic: str, registry: Registry, *, is_key: bool) -> None:
        self._topic, self._registry, self._is_key = topic, registry, is_key
        self._inline = lru_cache(_CACHED_SCHEMAS)(lambda text: _shape(parse(text)))
        self._registered = lru_cache(_CACHED_SCHEMAS)(self._open_registered)
        self._fetch = lru_cache(_CACHED_SCHEMAS)(self._fetch_schema)

    def open(self, data: bytes) -> tuple[Any, ConnectSchema | None]:
        """What a message holds, with values that describe themselves, and its schema if any."""
        if frame_size(data):
            schema_id, _ = split_frame(data)
            name = message_name(self._fetch(schema_id), data, self._registry)
            read, shape = self._registered(schema_id, name)
            value = read(data)
        else:
            try:
                wrapped = _unwrap(data)
            except msgspec.DecodeError:
                return parse(data), None
            value, shape = parse(bytes(wrapped.payload)), self._inline(bytes(wrapped.schema))
        return shape.describe(value) if shape.describe else value, shape.schema

    def key(self, data: bytes) -> dict[str, Any]:
        key, _ = self.open(data)
        if not isinstance(key, dict):
            raise Misfit("it is not an object of the primary key's columns")
        return key

    def event(self, data: bytes) -> Event | None:
        """None for a tombstone, which a converter may have wrapped."""
        value, _ = self.open(data)
        if value is None:
            return None
        if not is_event(value):
            raise Misfit("it is not one of Debezium's change events")
        operation, source = _OPERATIONS[value["op"]], value["source"]
        after = {} if operation in ("DELETE", "TRUNCATE") else value.get("after")
        if not isinstance(after, dict):
            raise Misfit("the event has no row in 'after'")
        unchanged = [name for name, each in after.items() if is_unchanged(each)]
        row = {k: v for k, v in after.items() if k not in unchanged} if unchanged else after
        position, time = (_count(source.get(name)) for name in ("lsn", "ts_ms"))
        marker = _snapshot_marker(source)
        ends = marker in ("last", "last_in_data_collection")
        return Event(operation, row, unchanged, position, time, ends, marker == "first")

    def latest_schema(self) -> ConnectSchema | None:
        """The registry's, for a topic that has no message to ask."""
        latest = self._registry.latest(subject_of(self._topic, self._is_key))
        return self._registered(latest.id, None)[1].schema if latest else None

    def _fetch_schema(self, schema_id: SchemaId) -> Schema:
        if schema := self._registry.by_id(schema_id, subject_of(self._topic, self._is_key)):
            return schema
        raise Misfit(f"it names schema {schema_id}, which the registry does not have")

    def _open_registered(
        self, schema_id: SchemaId, message: str | None
    ) -> tuple[Callable[[bytes], Any], _Shape]:
        schema = self._fetch(schema_id)
        format = Format(
            "JSON_SR" if schema.kind == "JSON" else schema.kind, True, None, None, message
        )
        try:
            whole = type_of(schema, format, self._registry)
        except Rejected as error:
            raise Misfit(f"schema {schema_id} cannot be used: {error.message}") from None
        if not isinstance(whole, StructType):
            raise Misfit(f"schema {schema_id} has no fields")
        codec = open_codec(Side(self._topic, format, whole.fields, self._is_key), self._registry)
        fields = [field.name for field in whole.fields]

        def read(data: bytes) -> Any:
            row = codec._read(data)
            return row and to_logical(dict(zip(fields, row, strict=True)))

        names: dict[str, str] = {}
        if schema.kind != "PROTOBUF":
            with suppress(*_MALFORMED):
                names = _column_names(loads(schema.text), self._is_key)
        return read, _shape(schema_of(whole, names))


def is_event(value: Any) -> bool:
    match value:
        case {"op": str(op), "source": dict()}:
            return op in _OPERATIONS and (op == "t" or "after" in value or "before" in value)
    return False


def _snapshot_marker(source: dict[str, Any]) -> object:
    """One that a signal asks for may be of some rows only. It has the last commit in `sequence`."""
    is_first = str(source.get("sequence")).startswith("[null,")
    return source.get("snapshot") if is_first else None


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 < value < 1 << 63 else None


def _shape(schema: Any) -> _Shape:
    try:
        return _Shape(schema, schema and describer(schema))
    except _MALFORMED:
        raise Misfit("its schema is not one of Kafka Connect's") from None


def _column_names(schema: Any, is_key: bool) -> dict[str, str]:
    """The logical type of each column, which converters note in Avro and in JSON Schema."""
    rows = (
        [schema] if is_key else [of for name, of in _members(schema) if name in ("before", "after")]
    )
    return {
        column: name
        for row in rows
        for column, of in _members(row)
        for part in _parts(of)
        if isinstance(name := part.get("connect.name") or part.get("title"), str)
    }


def _members(schema: Any) -> Iterator[tuple[str, Any]]:
    for part in _parts(schema):
        yield from ((field["name"], field["type"]) for field in part.get("fields", ()))
        yield from part.get("properties", {}).items()


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    """A type, the branches of a union, and the items of an array."""
    if isinstance(schema, list):
        for branch in schema:
            yield from _parts(branch)
    elif isinstance(schema, dict):
        yield schema
        yield from _parts(schema.get("oneOf") or schema.get("items"))


class EventCodec(Codec):
    """Reads a side of the topic as a stream's, with a row for each event."""

    def __init__(
        self,
        side: Side,
        registry: Registry,
        encodings: Mapping[str, str],
        columns: Sequence[int] | None = None,
    ) -> None:
        super().__init__(side, columns)
        self._messages = Messages(side.topic, registry, is_key=side.is_key)
        self._fit = row_fitter(side.fields, encodings)

    def _read(self, data: bytes) -> Row | None:
        if self.side.is_key:
            key = self._messages.key(data)
            names = {*key, *map(str.upper, key)}
            if absent := [field.name for field in self.side.fields if field.name not in names]:
                raise Misfit(f"it has no column {absent[0]}")
            return self._fit(key)
        if (event := self._messages.event(data)) is None:
            return None
        unchanged = [name.upper() for name in event.unchanged]
        return self._fit(event.row | {OPERATION.name: event.operation, UNCHANGED.name: unchanged})

    def _write(self, row: Row) -> bytes | None:
        raise Misfit("only the database writes its change events")
