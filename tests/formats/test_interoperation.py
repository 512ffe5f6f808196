"""Bytes pass both ways between our codecs and confluent-kafka's serializers."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.api_pb2 import Method
from google.protobuf.source_context_pb2 import SourceContext
from google.rpc.error_details_pb2 import RequestInfo
from google.type.interval_pb2 import Interval

from tailrace.formats import Side, infer_fields, open_codec
from tailrace.formats.registry.http import HttpRegistry
from tailrace.schema import (
    BIGINT,
    BYTES,
    DATE,
    STRING,
    TIMESTAMP,
    ArrayType,
    DecimalType,
    Format,
)
from tests.support.formats import codec, read, struct

CONTEXT = SerializationContext("orders", MessageField.VALUE)
BY_TOPIC = {"subject.name.strategy": topic_subject_name_strategy}


@pytest.fixture
def theirs(registry_server):
    return SchemaRegistryClient({"url": registry_server.url})


@pytest.fixture
def ours(registry_server):
    return HttpRegistry(registry_server.url)


def read_inferred(name, registry, data):
    columns = infer_fields("orders", Format(name), registry, is_key=False)
    row = read(open_codec(Side("orders", Format(name), columns), registry), data)
    return {column.name: value for column, value in zip(columns, row, strict=True)}


def test_they_read_our_avro(ours, theirs):
    subject = codec(
        "AVRO",
        ours,
        ID=BIGINT,
        PRICE=DecimalType(6, 2),
        DAY=DATE,
        AT=TIMESTAMP,
        LINES=ArrayType(struct(SKU=STRING)),
    )
    data = subject.encode((-(2**40), Decimal("-1.28"), 1, 2000, [{"SKU": "é" * 9000}, None]))
    assert AvroDeserializer(theirs, conf=BY_TOPIC)(data, CONTEXT) == {
        "ID": -(2**40),
        "PRICE": Decimal("-1.28"),
        "DAY": date(1970, 1, 2),
        "AT": datetime(1970, 1, 1, 0, 0, 2, tzinfo=UTC),
        "LINES": [{"SKU": "é" * 9000}, None],
    }


def test_we_read_their_avro(ours, theirs):
    members = [
        {"name": "id", "type": "long"},
        {"name": "by", "type": {"type": "map", "values": "double"}},
    ]
    schema = json.dumps({"type": "record", "name": "Order", "fields": members})
    data = AvroSerializer(theirs, schema, conf=BY_TOPIC)({"id": 2**62, "by": {"a": 0.1}}, CONTEXT)
    assert read_inferred("AVRO", ours, data) == {"ID": 2**62, "BY": {"a": 0.1}}


@pytest.mark.parametrize(
    ("schema", "column", "value"), [('"string"', STRING, "k"), ('"bytes"', BYTES, b"\2k")]
)
def test_bare_avro_values_have_the_same_bytes(ours, theirs, schema, column, value):
    data = AvroSerializer(theirs, schema, conf=BY_TOPIC)(value, CONTEXT)
    subject = codec(Format("AVRO", wrapped=False), ours, K=column)
    assert (read(subject, data), subject.encode((value,))[5:]) == ((value,), data[5:])


def test_our_json_passes_their_validation(ours, theirs):
    subject = codec("JSON_SR", ours, ID=BIGINT, PRICE=DecimalType(4, 2), AT=struct(CITY=STRING))
    (data,), _ = subject.encode_batch([(None, Decimal("1.50"), {"CITY": "Oslo"})])
    deserializer = JSONDeserializer(None, schema_registry_client=theirs, conf=BY_TOPIC)
    assert deserializer(data, CONTEXT) == {"ID": None, "PRICE": 1.5, "AT": {"CITY": "Oslo"}}


def test_we_read_their_json(ours, theirs):
    schema = json.dumps(
        {"title": "Order", "type": "object", "properties": {"id": {"type": "integer"}}}
    )
    data = JSONSerializer(schema, theirs, conf=BY_TOPIC)({"id": 4}, CONTEXT)
    assert read_inferred("JSON_SR", ours, data) == {"ID": 4}


def test_they_read_our_protobuf(ours, theirs):
    format = Format("PROTOBUF", schema_full_name="google.rpc.RequestInfo")
    data = codec(format, ours, request_id=STRING, serving_data=STRING).encode(("r1", None))
    message = ProtobufDeserializer(RequestInfo, BY_TOPIC, theirs)(data, CONTEXT)
    assert message == RequestInfo(request_id="r1")


def test_we_read_their_protobuf(ours, theirs):
    message = Interval(start_time={"seconds": 1, "nanos": 5_000_000})
    data = ProtobufSerializer(Interval, theirs, BY_TOPIC)(message, CONTEXT)
    assert read_inferred("PROTOBUF", ours, data) == {"START_TIME": 1005, "END_TIME": None}


def test_we_read_their_protobuf_with_references_and_a_later_message(ours, theirs):
    data = ProtobufSerializer(Method, theirs, BY_TOPIC)(Method(name="Get", syntax=1), CONTEXT)
    assert read(codec("PROTOBUF", ours, NAME=STRING, SYNTAX=STRING), data) == (
        "Get",
        "SYNTAX_PROTO3",
    )


def test_unframed_protobuf_is_the_plain_message():
    data = SourceContext(file_name="a.proto").SerializeToString()
    subject = codec("PROTOBUF_NOSR", FILE=STRING)
    assert (read(subject, data), subject.encode(("a.proto",))) == (("a.proto",), data)
