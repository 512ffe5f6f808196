"""A HaKafka table and a stream accept the same Avro and Protobuf, and refuse it in like words."""

import json
import random
from io import BytesIO

import fastavro
import pytest
from google.protobuf.message_factory import GetMessageClass

from tailrace.delivery.reading.opening import Encoding, Readers
from tailrace.formats import MemoryRegistry, Schema, Side, open_codec
from tailrace.formats.protobuf.schema import load
from tailrace.formats.registry.frames import frame
from tailrace.log import Batch, Record
from tailrace.schema import BIGINT, INTEGER, STRING, ArrayType, Field, Format, MapType

# No column reads the field `note`.
COLUMNS = {
    "id": (INTEGER, "Int32"),
    "name": (STRING, "Nullable(String)"),
    "at": (BIGINT, "Int64"),
    "tags": (ArrayType(STRING), "Array(String)"),
    "sizes": (MapType(STRING, INTEGER), "Map(String, Int32)"),
}
ROW = {"id": 300, "name": "Adé", "note": "né", "at": 2**62, "tags": ["a", "b"], "sizes": {"k": 1}}
AVRO_TYPES = {
    "id": "int",
    "name": ["null", "string"],
    "note": "string",
    "at": {"type": "long", "logicalType": "timestamp-millis"},
    "tags": {"type": "array", "items": "string"},
    "sizes": {"type": "map", "values": "int"},
}
AVRO = {
    "type": "record",
    "name": "R",
    "fields": [{"name": n, "type": t} for n, t in AVRO_TYPES.items()],
}
PROTO = """syntax = "proto3"; message R { int32 id = 1; optional string name = 2; string note = 3;
    int64 at = 4; repeated string tags = 5; map<string, int32> sizes = 6; }"""


def avro():
    fastavro.schemaless_writer(data := BytesIO(), AVRO, ROW)
    return Schema("AVRO", json.dumps(AVRO)), data.getvalue()


def protobuf():
    schema = Schema("PROTOBUF", PROTO)
    message = GetMessageClass(load([("", schema)]).find("R")[1])
    return schema, b"\0" + message(**ROW).SerializeToString()


def damaged(whole):
    """Every cut, and a few other values of every byte."""
    chance = random.Random(1)
    for at in range(len(whole)):
        yield whole[:at]
        for byte in (0, 1, 2, 0x80, 0xFF, *chance.randbytes(6)):
            yield whole[:at] + bytes([byte]) + whole[at + 1 :]


@pytest.mark.parametrize(
    ("format", "write"), [("AvroConfluent", avro), ("ProtobufConfluent", protobuf)]
)
def test_both_dialects_judge_each_message_alike(format, write):
    registry, (schema, payload) = MemoryRegistry(), write()
    whole = frame(registry.register("whole", schema)) + payload
    others = Schema("JSON", "{}"), Schema(schema.kind, "no schema")
    messages = [whole, whole + b"\0", *damaged(whole)]
    messages += [frame(registry.register(other.text, other)) + payload for other in others]

    fields = tuple(Field(name, kind) for name, (kind, _) in COLUMNS.items())
    codec = open_codec(Side("t", Format(schema.kind), fields), registry)
    rows, failures = codec.decode_batch(messages)
    columns = [(name, kind) for name, (_, kind) in COLUMNS.items()]
    reader = Readers(None, registry).open(Encoding(format), columns)
    reading = reader.read(Batch.of(Record("t", 0, 0, 0, None, data) for data in messages))

    assert reading.failures == {at: error.message for at, error in failures.items()}
    assert len(set(reading.failures.values())) > 8
    accepted = [at for at in range(len(messages)) if at not in failures]
    ingested = [tuple(map(json.loads(reading.payloads[at]).get, COLUMNS)) for at in accepted]
    assert ingested == [rows[at] for at in accepted]
    assert ingested[0] == tuple(map(ROW.get, COLUMNS))
