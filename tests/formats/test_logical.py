from decimal import Decimal

import pytest

from tailrace.formats import open_codec
from tailrace.formats.logical import Translator, dumps, loads, register_topic_schemas
from tailrace.schema import BIGINT, BOOLEAN, BYTES, DOUBLE, STRING, DecimalType, Format
from tests.support.formats import side
from tests.support.replays import run


@pytest.mark.parametrize("name", ["JSON_SR", "AVRO", "PROTOBUF", "PROTOBUF_NOSR"])
def test_a_value_is_fitted_to_the_declared_columns(registry, name):
    columns = side(name, price=DecimalType(4, 2), OK=BOOLEAN, RATE=DOUBLE, RAW=BYTES)
    translator = Translator(columns, registry)
    data = translator.to_bytes(
        loads('{"PRICE": "5.5", "ok": "true", "rate": "NaN", "raw": "", "x": 1}')
    )
    assert open_codec(columns, registry).decode(data)[:2] == (Decimal("5.50"), True)
    assert dumps(translator.from_bytes(data)) == b'{"price":5.50,"OK":true,"RATE":"NaN","RAW":null}'


@pytest.mark.parametrize("name", ["JSON", "JSON_SR", "AVRO", "PROTOBUF", "PROTOBUF_NOSR"])
def test_a_value_with_no_columns_is_not_a_tombstone(registry, name):
    data = Translator(side(name), registry).to_bytes({})
    assert open_codec(side(name), registry).decode_batch([data, data, None]) == ([(), (), None], {})


def test_a_registered_schema_decides_what_is_written(registry):
    schema = {"type": "record", "name": "R", "fields": [{"name": "n", "type": "int"}]}
    topics = [
        {"name": "other", "keyFormat": "AVRO", "keySchema": "long"},
        {"name": "orders", "valueFormat": "AVRO", "valueSchema": schema, "valueSchemaId": 1},
    ]
    register_topic_schemas(registry, topics)
    translator = Translator(side("AVRO", N=STRING, MORE=STRING), registry)
    assert translator.to_bytes({"N": "3", "MORE": "lost"}) == b"\0\0\0\0\1\6"
    assert translator.from_bytes(b"\0\0\0\0\1\6") == {"n": 3}


@pytest.mark.parametrize(
    ("name", "column", "logical", "data"),
    [
        ("KAFKA", BIGINT, 1, b"\0" * 7 + b"\1"),
        ("KAFKA", BYTES, "aGk=", b"aGk="),
        ("DELIMITED", BIGINT, '"1"', b'"1"'),
        ("JSON", BIGINT, {"any": Decimal("1.10")}, b'{"any":1.10}'),
    ],
)
def test_formats_with_no_schema_are_spelled_as_they_are(registry, name, column, logical, data):
    translator = Translator(side(Format(name, wrapped=False), K=column), registry)
    assert (translator.to_bytes(logical), translator.from_bytes(data)) == (data, logical)


def test_results_do_not_inherit_the_headers_that_describe_their_inputs_bytes():
    kept = {"KEY": "trace", "VALUE": "AQ=="}
    headers = [{"KEY": "__value_schema_id", "VALUE": "AAAAAAk="}, kept]
    statements = [
        "CREATE STREAM s (n INT) WITH (KAFKA_TOPIC='s', VALUE_FORMAT='JSON');",
        "CREATE STREAM o WITH (VALUE_FORMAT='AVRO') AS SELECT * FROM s;",
    ]
    [output] = run(statements, [{"topic": "s", "value": {"n": 1}, "headers": headers}])["outputs"]
    assert (output["value"], output["headers"]) == ({"N": 1}, [kept])
