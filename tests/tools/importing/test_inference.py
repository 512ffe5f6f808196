"""What is inferred from messages as people really write them."""

import json

import pytest

from tailrace.errors import Rejected
from tailrace.formats import MemoryRegistry, Schema
from tailrace.tools.importing.inference import infer
from tailrace.tools.importing.sampling import Sample
from tailrace.tools.importing.spec import Message, TopicRequest


def inferred(values, keys=None, registry=None, format=""):
    messages = [
        Message(offset=at, key=keys and keys[at], value=v.encode() if isinstance(v, str) else v)
        for at, v in enumerate(values)
    ]
    request = TopicRequest(topic="t", format=format)
    return infer(request, Sample(messages, len(messages)), registry or MemoryRegistry(), None)


def columns(inference):
    return {c.name: c.type.replace("Nullable", "N") for c in inference.spec.columns}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "null"], "N(Int64)"),
        (["1", "2.5"], "N(Float64)"),
        (["1", '"2"'], "N(Int64)"),
        (["1", '"007"'], "N(String)"),
        (['"1"', '"2"'], "N(String)"),
        (["1", "true"], "N(String)"),
        (["1", '"n/a"'], "N(String)"),
        (["1.5", "NaN"], "N(Float64)"),
        (["18446744073709551615"], "N(UInt64)"),
        (["-1", "18446744073709551615"], "N(Int128)"),
        (["9007199254740993", "0.5"], "N(Decimal(38, 1))"),
        (["1e999"], "N(String)"),
        (["null"], "N(String)"),
        (['"2024-01-31"'], "N(Date32)"),
        (['"2024-01-31T09:30:00+02:00"', '"2024-01-31 09:30:00"'], "N(DateTime64(3, 'UTC'))"),
        (['"2024-01-31T09:30:00.1234Z"'], "N(DateTime64(6, 'UTC'))"),
        (['"2024-01-31"', '"2024-02-31"'], "N(String)"),
        (["[]", "[1]", "[1.5]"], "Array(N(Float64))"),
        (["[1]", "1"], "N(String)"),
        (["{}"], "N(String)"),
        (['{"a": 1}', '{"b": "x"}'], "Tuple(`a` N(Int64), `b` N(String))"),
        (['{"17": 1}', '{"23": 2}'], "Map(String, N(Int64))"),
    ],
)
def test_a_type_holds_every_value(values, expected):
    assert columns(inferred([f'{{"v": {value}}}' for value in values])) == {"v": expected}


@pytest.mark.parametrize(
    ("values", "format", "expected"),
    [
        (['[{"a": 1}, {"b": true}]'], "JSONEachRow", {"a": "N(Int64)", "b": "N(Bool)"}),
        (['\ufeff{"id": 1}', '{"ID": 2}'], "JSONEachRow", {"id": "N(Int64)"}),
        (['{"id": 1, "ID": 2}'], "JSONEachRow", {"id": "N(Int64)", "ID": "N(Int64)"}),
        (['[1, "x"]'], "JSONCompactEachRow", {"c1": "N(Int64)", "c2": "N(String)"}),
        (['1,"a,b"', "2,"], "CSV", {"c1": "N(Int64)", "c2": "N(String)"}),
        (["id;zip", "1;01234"], "CSV", {"id": "N(Int64)", "zip": "N(String)"}),
        (["a,b\n1,2", "a,b\n3,4"], "CSVWithNames", {"a": "N(Int64)", "b": "N(Int64)"}),
        (["x\t1.5", "y\t\\N"], "TSV", {"c1": "N(String)", "c2": "N(Float64)"}),
        (["well, then", "no", "one, two, three"], "RawBLOB", {"message": "String"}),
        ([b"\xff\xfe,", b"\x00\x01"], "RawBLOB", {"message": "String"}),
    ],
)
def test_the_format_is_recognised(values, format, expected):
    inference = inferred(values)
    assert (inference.spec.format, columns(inference)) == (format, expected)


def test_a_chosen_format_is_kept():
    inference = inferred(['{"a": 1}'], format="JSONAsString")
    assert (inference.spec.format, columns(inference)) == ("JSONAsString", {"message": "String"})


def test_a_broken_message_is_noted_and_shown():
    inference = inferred(['{"a": 1}'] * 50 + ['{"a":'] + ['{"a": 1}'] * 50)
    assert b'{"a":' in [sample.value for sample in inference.samples]
    assert inference.notes == [
        "1 of 101 sampled messages are not JSONEachRow, and will be kept as dead letters"
    ]


def test_a_key_gets_a_column_unless_a_field_repeats_it():
    values = ['{"a": 1}', '{"a": 2}']
    assert list(columns(inferred(values, [b"1", b"2"]))) == ["a"]
    assert columns(inferred(values, [b"\0\0\0\5", b"\0\0\0\6"]))["message_key"] == "N(Int32)"


def test_an_empty_topic_needs_a_registered_schema():
    with pytest.raises(Rejected, match="no messages"):
        inferred([])
    registry = MemoryRegistry()
    record = {"type": "record", "name": "R", "fields": [{"name": "userId", "type": "int"}]}
    registry.register("t-value", Schema("AVRO", json.dumps(record)))
    inference = inferred([], registry=registry)
    assert (inference.spec.format, inference.basis) == ("AvroConfluent", "registry")
    assert columns(inference) == {"userId": "N(Int32)"}
