"""Avro and Protobuf messages as records in their own schema's types, for ClickHouse columns.

The readers are those of `open_codec`, so a message is refused here for the same reasons. A record
is a dict with the top-level fields that are `wanted`. Beside plain Python values, it can hold a
`Temporal` or a `Symbol`, which the column that takes it resolves.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from tailrace.formats.avro import reader as avro
from tailrace.formats.avro.container import container_reader
from tailrace.formats.codec import REFUSED, refusal
from tailrace.formats.protobuf import reader as protobuf
from tailrace.formats.registry.interface import Registry, SchemaKind
from tailrace.formats.schema_rules import Wanted
from tailrace.formats.schemas.framed import FramedReader

Decode = Callable[[bytes], list[Any]]
"""Gives the records of one message, or raises `BadRecord`. One thread uses it."""


def registered_records(
    kind: SchemaKind, registry: Registry, subject: str, wanted: Wanted
) -> Decode:
    """For messages that hold one record, after the id of its schema."""
    make = avro.record_reader if kind == "AVRO" else protobuf.record_reader
    read = FramedReader(registry, kind, subject, partial(make, wanted=wanted)).read
    return _refusing(kind, lambda data: [read(data)])


def container_records(wanted: Wanted) -> Decode:
    return _refusing("AVRO", container_reader(wanted))


def protobuf_records(message: Any, wanted: Wanted, *, single: bool) -> Decode:
    """`message` is a descriptor. Unless there is a `single` record, each follows its length."""
    read = protobuf.unframed(message, partial(protobuf.as_written, wanted=wanted))
    if single:
        return _refusing("PROTOBUF", lambda data: [read(data)])
    return _refusing("PROTOBUF", lambda data: list(map(read, protobuf.length_delimited(data))))


def _refusing(format: str, read: Decode) -> Decode:
    def decode(data: bytes) -> list[Any]:
        try:
            return read(data)
        except REFUSED as error:
            raise refusal("read", "value", format, error) from None

    return decode
