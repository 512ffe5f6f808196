"""The three schema languages of a registry, behind one set of operations."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tailrace.formats.avro import reader as avro_reader
from tailrace.formats.avro import schema as avro_schema
from tailrace.formats.avro import writer as avro_writer
from tailrace.formats.avro.resolution import resolve
from tailrace.formats.codec import Side
from tailrace.formats.json import schema as json_schema
from tailrace.formats.json import writer as json_writer
from tailrace.formats.protobuf import reader as proto_reader
from tailrace.formats.protobuf import schema as proto_schema
from tailrace.formats.protobuf import writer as proto_writer
from tailrace.formats.registry.interface import Registry, Schema, SchemaKind
from tailrace.formats.schema_rules import Reader, Writer
from tailrace.schema import SqlType


class Language(NamedTuple):
    describe: Callable[[Side], Schema]
    """The schema that we register for a set of columns."""
    parse: Callable[[Schema, Registry], Any]
    """Raises `Rejected`. The operations below take its result."""
    message_type: Callable[[Any, str | None], SqlType]
    record_type: Callable[[Any, str | None], SqlType]
    """The type of a message as it was written, where a choice is no STRUCT of its branches."""
    conflicts: Callable[[Any, Any], list[str]]
    """Why a new schema cannot read what an old one wrote."""
    writer: Callable[[Any, Side], Writer]
    reader: Callable[[Any, Side, Sequence[int]], Reader] | None
    """For rows of some columns. None where a message can be read without its schema."""
    resolve: Callable[[Any, Any], None] | None = None
    """Adds to a writer's schema what a later one says of its fields."""


LANGUAGES: dict[SchemaKind, Language] = {
    "AVRO": Language(
        avro_schema.describe,
        avro_schema.parse,
        avro_schema.message_type,
        avro_schema.record_type,
        avro_schema.conflicts,
        avro_writer.writer,
        avro_reader.reader,
        resolve,
    ),
    "JSON": Language(
        json_schema.describe,
        json_schema.parse,
        json_schema.message_type,
        json_schema.record_type,
        json_schema.conflicts,
        json_writer.writer,
        None,
    ),
    "PROTOBUF": Language(
        proto_schema.describe,
        proto_schema.parse,
        proto_schema.message_type,
        proto_schema.record_type,
        proto_schema.conflicts,
        proto_writer.writer,
        proto_reader.reader,
    ),
}
