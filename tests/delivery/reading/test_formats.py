"""Each format on real Kafka, with a damaged message between two good ones."""

import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pyarrow
import pyarrow.parquet
import pytest
from google.protobuf.message_factory import GetMessageClass
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tailrace.formats import Schema
from tailrace.formats.protobuf.schema import load
from tailrace.formats.registry.frames import frame
from tests.support.waiting import eventually_equal

COLUMNS = "id UInt8, name String"
AVRO = {
    "type": "record",
    "name": "User",
    "fields": [{"name": "id", "type": "int"}, {"name": "name", "type": ["null", "string"]}],
}
PROTO = 'syntax = "proto3"; package shop; message Other {} message User { int32 id = 1; string name = 2; }'


def avro_file(*records, schema=AVRO):
    fastavro.writer(data := io.BytesIO(), schema, records)
    return data.getvalue()


def avro_record(record):
    fastavro.schemaless_writer(data := io.BytesIO(), AVRO, record)
    return data.getvalue()


def proto(record):
    user = load([("user.proto", Schema("PROTOBUF", PROTO))]).find("shop.User")[1]
    return GetMessageClass(user)(**record).SerializeToString()


def parquet(record):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), data := io.BytesIO())
    return data.getvalue()


def write_schema(line, name, text):
    folder = line.plant.config.node.data_dir / "format_schemas"
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(text)


def test_each_format_lands_its_rows_and_sets_damage_aside(line, unique):
    registry = line.plant.registry
    avro_id = frame(registry.register(unique("avro"), Schema("AVRO", json.dumps(AVRO))))
    proto_id = frame(registry.register(unique("proto"), Schema("PROTOBUF", PROTO)))
    write_schema(line, "user.proto", PROTO)
    encoders = {
        "JSONEachRow": lambda r: json.dumps(r).encode(),
        "CSV": lambda r: '{id},"{name}"'.format(**r).encode(),
        "TSV": lambda r: "{id}\t{name}".format(**r).encode(),
        "Protobuf": lambda r: bytes([len(proto(r))]) + proto(r),
        "ProtobufSingle": proto,
        "ProtobufConfluent": lambda r: proto_id + b"\x02\x02" + proto(r),
        "Avro": avro_file,
        "AvroConfluent": lambda r: avro_id + avro_record(r),
        "Parquet": parquet,
    }
    line.sql(f"CREATE TABLE target (format String, {COLUMNS}) ENGINE = HaMergeTree ORDER BY id")
    for format, encode in encoders.items():
        line.topic = unique("topic")
        line.create_source(
            COLUMNS,
            format,
            kafka_format=format,
            kafka_schema="user.proto:User",
            kafka_partition_num=0,
        )
        ada, wide, bob = (
            {"id": id, "name": name} for id, name in ((1, "Ada"), (300, "W"), (2, "Bob"))
        )
        torn = encode(ada)[: 1 if format == "TSV" else -2]
        line.send(encode(ada), torn, encode(wide), None, encode(bob))
        line.sql(
            f"CREATE MATERIALIZED VIEW v{format} TO target AS SELECT '{format}' AS format, * FROM {format}"
        )
    line.expect([(format, *row) for format in sorted(encoders) for row in ((1, "Ada"), (2, "Bob"))])
    dead = [(f"{line.database}.{f}", at, at - 1) for f in sorted(encoders) for at in (1, 2)]
    line.expect_letters(dead, "source, offset, reason LIKE 'column id: %300% does not fit UInt8%'")


@pytest.mark.parametrize(
    ("format", "messages", "rows", "dead"),
    [
        ("RawBLOB", [b"\xff\n", b"", None, b"b"], [b"\xff\n", b"", b"b"], []),
        (
            "JSONAsString",
            [b'{"a": 1}\n', b'{"a":', b'[{"b":2}, {}]'],
            [b'{"a": 1}', b'{"b":2}', b"{}"],
            [1],
        ),
        ("LineAsString", [b"a\r\nb\n", b"c"], [b"a", b"b", b"c"], []),
    ],
)
def test_a_whole_message_fills_one_column(line, format, messages, rows, dead):
    line.create("text String", kafka_format=format, kafka_partition_num=0)
    line.send(*messages)
    line.expect(
        sorted((row.hex().upper(),) for row in rows), "SELECT hex(text) FROM target ORDER BY ALL"
    )
    line.expect_letters([(offset,) for offset in dead], "offset")


@pytest.mark.parametrize(
    ("format", "message"),
    [("CSV", b"1,a\n2,b|"), ("JSONEachRow", b'{"id":1,"name":"a"}|{"id":2,"name":"b"}|')],
)
def test_the_row_delimiter_ends_a_message_and_is_no_part_of_it(line, format, message):
    line.create(COLUMNS, kafka_format=format, kafka_row_delimiter="|", kafka_partition_num=0)
    line.send(message)
    line.expect([(1, "a"), (2, "b")])


@pytest.mark.parametrize(
    ("format", "messages"),
    [
        ("CSV", [b"1,,", b"2,\\N,\\N", b" 3,,"]),
        ("JSONEachRow", [b'{"id":1}', b'{"id":2,"a":null,"b":null}', b'{"ID":3}']),
    ],
)
def test_a_missing_value_takes_the_default_and_a_null_stays_null(own_line, format, messages):
    own_line.create_source(
        "id UInt8, a Nullable(Int8) DEFAULT 5, b Int8 DEFAULT 6", kafka_format=format
    )
    own_line.create_target("id UInt8, a Nullable(Int8), b Int8")
    own_line.send(*messages)
    own_line.expect([(1, 5, 6), (2, None, 6), (3, 5, 6)])


def test_avros_logical_types_and_bytes_arrive_whole(own_line):
    millis = {"type": "long", "logicalType": "timestamp-millis"}
    price = {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}
    types = {"at": millis, "ms": ["null", millis], "price": price, "data": "bytes"}
    schema = AVRO | {"fields": [{"name": name, "type": kind} for name, kind in types.items()]}
    moment = datetime.fromtimestamp(1700000000.125, UTC)
    record = {"at": moment, "ms": moment, "price": Decimal("1.50"), "data": b'\xff"\0\\'}
    own_line.create(
        "at DateTime64(3, 'UTC'), ms Int64, price Decimal(5, 2), data String", kafka_format="Avro"
    )
    own_line.send(avro_file(record, record, schema=schema))
    row = "2023-11-14 22:13:20.125", 1700000000125, Decimal("1.5"), "FF22005C"
    own_line.expect([row, row], "SELECT at, ms, price, hex(data) FROM target")


def test_protobufs_nested_messages_enums_maps_and_times_arrive_whole(own_line):
    who = 'syntax = "proto3"; message Who { string name = 1; }'
    event = """syntax = "proto3";
        import "who.proto";
        import "google/protobuf/timestamp.proto";
        enum Kind { PLAIN = 0; RUSH = 1; }
        message Event { Who who = 1; Kind kind = 2; Kind code = 3; map<string, int32> sizes = 4;
            google.protobuf.Timestamp at = 5; repeated Who more = 6; optional int32 absent = 7; }"""
    write_schema(own_line, "who.proto", who)
    write_schema(own_line, "event.proto", event)
    file = load([("who.proto", Schema("PROTOBUF", who)), ("e", Schema("PROTOBUF", event))])
    data = GetMessageClass(file.find("Event")[1])(
        who={"name": "Ada"},
        kind=1,
        code=1,
        sizes={"a": 2},
        more=[{"name": "Bob"}],
        at={"seconds": 1700000000, "nanos": 5},
    ).SerializeToString()
    own_line.create(
        "who_name String, kind String, code UInt8, sizes Map(String, UInt8), "
        "at DateTime64(9, 'UTC'), `more.name` Array(String), absent Nullable(Int32)",
        kafka_format="Protobuf",
        kafka_schema="event:Event",
    )
    own_line.send((bytes([len(data)]) + data) * 2)
    row = "Ada", "RUSH", 1, {"a": 2}, "2023-11-14 22:13:20.000000005", ["Bob"], None
    own_line.expect([row, row], "SELECT * FROM target")


def _csv(id, name):
    return '{},"{}"'.format(id, name.replace('"', '""'))


def _tsv(id, name):
    escapes = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
    return f"{id}\t{name.translate(str.maketrans(escapes))}"


def _json(id, name):
    return json.dumps({"id": id, "name": name}, ensure_ascii=False)


# How to write a row, and damage that would swallow or balance a neighbour once they are joined.
TEXT_FORMATS = {
    "JSONEachRow": (_json, ['{"id":1,', '"name":"x"}', '{"id":1,"name":"', "}", '{"id":1,"id":2}']),
    "JSONAsString": (_json, ['{"id":1,', '"name":"x"}', '{"id":1,"name":"', "}", "7"]),
    "CSV": (_csv, ['1,"open', 'x"', "1", "1,a,b", "x,y"]),
    "TSV": (_tsv, ["1\ta\\", "1", "1\ta\tb", "x\ty", "300\ta"]),
}
names = st.text("ab\"\\,\t\n\r é'{", max_size=4)
good = st.lists(st.tuples(st.integers(0, 255), names), min_size=1, max_size=3)
endings = st.sampled_from(["", "\n", "\r\n"])


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_rows_and_dead_letters_account_for_every_message_at_any_block_size(line, format):
    write, damage = TEXT_FORMATS[format]
    whole = format == "JSONAsString"
    line.create_source(
        "text String" if whole else COLUMNS, kafka_format=format, kafka_partition_num=0
    )
    fields = "JSONExtractUInt(text, 'id') AS id, JSONExtractString(text, 'name') AS name"
    select = f"SELECT _offset AS at, {fields if whole else '*'} FROM source"
    line.create_target(f"at UInt64, {COLUMNS}", select)
    rows, dead, sent = [], [], []

    @settings(
        max_examples=6,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(
        st.lists(st.tuples(good | st.sampled_from(damage), endings), min_size=12, max_size=40),
        st.sampled_from([2, 7, 1000]),
    )
    def holds(messages, block_size):
        line.sql(f"ALTER TABLE source MODIFY SETTING kafka_max_block_size = {block_size}")
        first = len(sent)
        for at, (content, ending) in enumerate(messages, first):
            if isinstance(content, str):
                dead.append((at, content))
                sent.append(content)
            else:
                rows.extend((at, *row) for row in content)
                sent.append("\n".join(write(*row) for row in content) + ending)
        line.send(*(text.encode() for text in sent[first:]))
        eventually_equal(lambda: sorted(line.sql("SELECT * FROM target")), sorted(rows))
        line.expect_letters(dead, "offset, raw")

    holds()
    assert rows
    assert dead
