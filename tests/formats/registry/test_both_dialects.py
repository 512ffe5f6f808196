"""What registries and their serializers really do, read by a stream and by a HaKafka table."""

import json
from decimal import Decimal
from io import BytesIO

import fastavro
import pytest
from confluent_kafka.schema_registry import (
    SchemaRegistryClient,
    header_schema_id_serializer,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.rpc.error_details_pb2 import RequestInfo

from tailrace.delivery.reading.opening import Encoding, Readers
from tailrace.formats import MemoryRegistry, Schema
from tailrace.formats.registry.frames import frame
from tailrace.formats.registry.http import HttpRegistry
from tailrace.formats.registry.interface import Reference
from tailrace.log import Batch, Record
from tailrace.query.push.printing import Printer
from tailrace.schema import (
    BIGINT,
    BYTES,
    DOUBLE,
    INTEGER,
    STRING,
    Column,
    DecimalType,
    Format,
    Source,
)
from tailrace.sources.reader import SourceReader
from tailrace.tools.importing.registered import registered_fields
from tailrace.warehouse.values import clickhouse_type
from tests.support.formats import struct

KAFKA_FORMATS = {"AVRO": "AvroConfluent", "PROTOBUF": "ProtobufConfluent", "JSON_SR": "JSONEachRow"}


def batch_of(data, topic="orders", headers=()):
    return Batch.of([Record(topic, 0, 0, 0, None, data, headers)] * 2)


def streamed(format, registry, batch, **types):
    source = Source(
        name="S",
        kind="STREAM",
        columns=tuple(Column(name, kind) for name, kind in types.items()),
        topic=batch.topics()[0],
        partitions=1,
        key_format=Format("KAFKA"),
        value_format=Format(format),
    )
    _, (first, second), _, rejects = SourceReader(source, registry).read(batch)
    assert (rejects, first) == ({}, second)
    return dict(zip(types, first, strict=True))


def ingested(format, registry, batch, columns, **settings):
    encoding = Encoding(KAFKA_FORMATS[format], settings=settings)
    reading = Readers(None, registry).open(encoding, list(columns.items())).read(batch)
    assert reading.failures == {}
    return [json.loads(payload) for payload in reading.payloads]


def both(format, registry, batch, **types):
    row = streamed(format, registry, batch, **types)
    columns = {name: clickhouse_type(kind) for name, kind in types.items()}
    landed = ingested(format, registry, batch, columns)[0]
    assert {name: landed.get(name) for name in types} == row
    return row


def record(name="Order", /, **types):
    members = [
        {"name": field}
        | (
            kind
            if isinstance(kind, dict)
            and kind.keys() & {"default", "aliases"}
            and "name" not in kind
            else {"type": kind}
        )
        for field, kind in types.items()
    ]
    return {"type": "record", "name": name, "fields": members}


def register(registry, spec, subject="orders-value", references=()):
    return registry.register(subject, Schema("AVRO", json.dumps(spec), references))


def avro(schema_id, spec, value):
    fastavro.schemaless_writer(data := BytesIO(), spec, value)
    return frame(schema_id) + data.getvalue()


def test_an_id_and_its_references_are_those_of_the_topics_context(registry_server):
    ours, theirs = record("Line", qty="int", price="int"), record("Line", price="int", qty="int")
    registry_server.contexts[".eu"] = MemoryRegistry()
    for schemas, line, topic in [
        (registry_server.schemas, ours, "home"),
        (registry_server.contexts[".eu"], theirs, "orders"),
    ]:
        register(schemas, line, "line")
        assert register(schemas, ["Line"], f"{topic}-value", (Reference("Line", "line", 1),)) == 2
    registry, row = HttpRegistry(registry_server.url), {"price": 999, "qty": 2}
    batches = [batch_of(avro(2, [ours], row), "home"), batch_of(avro(2, [theirs], row))]
    for batch in batches:
        assert both("AVRO", registry, batch, price=INTEGER, qty=INTEGER) == row
    mixed = Batch.of(each for batch in batches for each in batch.records())
    assert ingested("AVRO", registry, mixed, {"price": "Int32", "qty": "Int32"}) == [row] * 4


@pytest.mark.parametrize("format", KAFKA_FORMATS)
def test_the_schema_may_be_named_in_a_header(registry_server, format):
    client, row = SchemaRegistryClient({"url": registry_server.url}), {"request_id": "r1"}
    conf = {
        "schema.id.serializer": header_schema_id_serializer,
        "subject.name.strategy": topic_subject_name_strategy,
    }
    context = SerializationContext("orders", MessageField.VALUE, headers := [])
    if format == "PROTOBUF":
        data = ProtobufSerializer(RequestInfo, client, conf)(RequestInfo(**row), context)
    elif format == "AVRO":
        spec = json.dumps(record(request_id="string"))
        data = AvroSerializer(client, spec, conf=conf)(row, context)
    else:
        spec = '{"title": "R", "properties": {"request_id": {"type": "string"}}}'
        data = JSONSerializer(spec, client, conf=conf)(row, context)
    registry, batch = HttpRegistry(registry_server.url), batch_of(data, headers=headers)
    assert both(format, registry, batch, request_id=STRING) == row
    assert '"request_id":"r1"' in Printer(registry, 1)(batch)[0][0].replace('": "', '":"')
    assert "request_id" in registered_fields("orders", [headers[0][1] + data], registry)[1]


def test_a_top_level_union_of_references_is_read_and_imported_by_its_fields(registry):
    placed, paid = record("Placed", id="int", sku="string"), record("Paid", id="long", sum="int")
    register(registry, placed, "placed")
    register(registry, paid, "paid")
    references = Reference("Placed", "placed", 1), Reference("Paid", "paid", 1)
    schema_id = register(registry, ["Placed", "Paid"], references=references)
    data = avro(schema_id, [placed, paid], ("Paid", {"id": 1, "sum": 5}))
    row = both("AVRO", registry, batch_of(data), id=BIGINT, sku=STRING, sum=INTEGER)
    assert row == {"id": 1, "sku": None, "sum": 5}
    _, columns = registered_fields("orders", [data], registry)
    assert columns == {"id": "Nullable(Int64)", "sku": "Nullable(String)", "sum": "Nullable(Int32)"}


def test_the_members_of_a_oneof_are_imported_as_columns(registry):
    text = 'syntax = "proto3"; message R { oneof pay { string card = 1; int32 cash = 2; } }'
    data = frame(registry.register("orders-value", Schema("PROTOBUF", text))) + b"\0\x10\5"
    _, columns = registered_fields("orders", [data], registry)
    assert ingested("PROTOBUF", registry, batch_of(data), columns)[0] == {"cash": 5}


def test_a_map_that_is_written_as_entries_lands(registry):
    spec = record(tags={"type": "array", "items": record("MapEntry", key="string", value="int")})
    data = avro(register(registry, spec), spec, {"tags": [{"key": "a", "value": 1}]})
    _, columns = registered_fields("orders", [data], registry)
    assert ingested("AVRO", registry, batch_of(data), columns)[0] == {"tags": {"a": 1}}


def test_an_infinite_time_in_a_field_with_no_column_is_passed_over(registry):
    time = {"type": "long", "logicalType": "timestamp-micros"}
    spec = record(id="int", until=time, inner=record("Inner", n="int", until=time))
    value = {"id": 1, "until": 2**63 - 1, "inner": {"n": 2, "until": 2**63 - 1}}
    batch = batch_of(avro(register(registry, spec), spec, value))
    row = both("AVRO", registry, batch, id=INTEGER, inner=struct(n=INTEGER))
    assert row == {"id": 1, "inner": {"n": 2}}


def test_old_records_are_read_with_the_latest_aliases_defaults_and_promotions(registry):
    old = record(nm="string", n="int", note="bytes", at=record("Place", zip="int"))
    place = record(
        "Site", code={"type": "int", "aliases": ["zip"]}, land={"type": "string", "default": "NO"}
    )
    new = record(
        name={"type": "string", "aliases": ["nm"]},
        n="double",
        note="string",
        tier={"type": ["int", "null"], "default": 3},
        at=place | {"aliases": ["Place"]},
    )
    data = avro(register(registry, old), old, {"nm": "Ada", "n": 2, "note": b"x", "at": {"zip": 7}})
    register(registry, new)
    expected = fastavro.schemaless_reader(BytesIO(data[5:]), old, new)
    types = {"name": STRING, "n": DOUBLE, "note": STRING, "tier": INTEGER}
    at = struct(code=INTEGER, land=STRING)
    assert both("AVRO", registry, batch_of(data), **types, at=at) == expected
    assert streamed("AVRO", registry, batch_of(data), nm=BYTES) == {"nm": b"Ada"}
    # What the message does not hold is no unknown field.
    columns = dict.fromkeys(("nm", "n", "note", "at"), "String")
    [row, _] = ingested(
        "AVRO", registry, batch_of(data), columns, input_format_skip_unknown_fields=0
    )
    assert row == {"nm": "Ada", "n": "2", "note": "x", "at": '{"zip":7}'}


def test_a_renamed_field_still_fills_the_column_of_its_old_name(registry):
    spec = record(name={"type": "string", "aliases": ["nm"]})
    batch = batch_of(avro(register(registry, spec), spec, {"name": "Ada"}))
    assert both("AVRO", registry, batch, nm=STRING) == {"nm": "Ada"}


@pytest.mark.parametrize(
    ("scale", "unscaled", "value"),
    [(127, 125 * 10**126, "12.50"), (-2, 12, "1200.00")],
    ids=["127", "-2"],
)
def test_a_decimal_with_its_scale_outside_its_precision_is_read(registry, scale, unscaled, value):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 64, "scale": scale}
    schema_id = register(registry, record(n=decimal))
    batch = batch_of(avro(schema_id, record(n="bytes"), {"n": unscaled.to_bytes(60)}))
    assert streamed("AVRO", registry, batch, n=DecimalType(6, 2)) == {"n": Decimal(value)}
    assert ingested("AVRO", registry, batch, {"n": "Decimal(6, 2)"})[0] == {"n": value}
    _, columns = registered_fields("orders", batch.values(), registry)
    assert Decimal(ingested("AVRO", registry, batch, columns)[0]["n"]) == Decimal(value)


@pytest.mark.parametrize(
    ("text", "absent"),
    [
        ('edition = "2023"; message R { int32 a = 1; int32 b = 2; reserved c; }', None),
        ('edition = "2024"; export message R { int32 a = 1; int32 b = 2; }', None),
        ('edition = "2023"; option features.field_presence = IMPLICIT; message R { int32 a = 1; int32 b = 2; }', 0),
        ('edition = "2023"; message R { int32 a = 1; int32 b = 2 [features = { field_presence: IMPLICIT }]; }', 0),
        ('syntax = "proto2"; message R { optional int32 a = 1; optional group G = 3 { optional int32 b = 2; } }', None),
        (
            """syntax = "proto3"; import "google/type/datetime.proto"; import "google/type/color.proto";
            import "confluent/types/decimal.proto"; import "buf/validate/validate.proto";
            message R { int32 a = 1 [(buf.validate.field).int32.gt = 0]; google.type.DateTime at = 3;
                google.type.Color color = 4; confluent.type.Decimal price = 5; }""",
            None,
        ),
    ],
)  # fmt: skip
def test_protobuf_as_registries_hold_it(registry, text, absent):
    data = frame(registry.register("orders-value", Schema("PROTOBUF", text))) + b"\0\x08\5"
    assert both("PROTOBUF", registry, batch_of(data), a=INTEGER, b=INTEGER) == {"a": 5, "b": absent}


@pytest.mark.parametrize(
    ("text", "payload"),
    [
        ('syntax = "proto3"; import "all.proto"; message R { In g = 1; }', b"\x0a\2\x08\5"),
        ('syntax = "proto2"; message R { optional group G = 1 { optional int32 n = 1; } }', b"\x0b\x08\5\x0c"),
        (
            'edition = "2023"; import "in.proto"; message R { In g = 1 [features.message_encoding = DELIMITED]; }',
            b"\x0b\x08\5\x0c",
        ),
    ],
)  # fmt: skip
def test_public_imports_and_groups(registry, text, payload):
    inner, outer = Reference("in.proto", "in", 1), Reference("all.proto", "all", 1)
    registry.register("in", Schema("PROTOBUF", 'syntax = "proto3"; message In { int32 n = 1; }'))
    registry.register("all", Schema("PROTOBUF", 'import public "in.proto";', (inner,)))
    data = frame(registry.register("orders-value", Schema("PROTOBUF", text, (outer,))))
    batch = batch_of(data + b"\0" + payload)
    assert both("PROTOBUF", registry, batch, g=struct(n=INTEGER)) == {"g": {"n": 5}}
