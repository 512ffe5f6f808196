"""What is inferred from messages as people really write them."""

import json

import pytest

from tailrace.errors import Rejected
from tailrace.formats import MemoryRegistry, Schema
from tailrace.formats.headers import FieldNames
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
        "1 of 101 sampled messages are not JSONEachRow, and will be kept as dead letters. "
        """The first is '{"a":': the message is not JSON: Expecting value at line 1, column 6"""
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


def from_files(*files):
    """Each file is its delimiter, its header and its rows."""
    messages = [
        Message(
            value=row.encode(), names=None if at else FieldNames(tuple(names.split(mark)), mark)
        )
        for mark, names, *rows in files
        for at, row in enumerate(rows)
    ]
    return infer(TopicRequest(topic="t"), Sample(messages, len(messages)), MemoryRegistry(), None)


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ((";", "id;who", "1;Ash, E", "2;Elm, F"), {"id": "N(Int64)", "who": "N(String)"}),
        (
            (",", ", a ,A,", "1,x,NaN,", "2,y,2,"),
            {"c1": "N(Int64)", "a": "N(String)", "A_": "N(Float64)"},
        ),
        ((",", "day", "2025/1/31", "2025/02/01"), {"day": "N(Date32)"}),
        ((";", "n;x", "1.200;2,5", "3;1"), {"n": "N(String)", "x": "N(String)"}),
    ],
)
def test_a_files_header_names_the_columns(file, expected):
    assert columns(from_files(file)) == expected


def test_files_with_their_columns_in_different_orders_are_refused():
    with pytest.raises(Rejected, match="different orders: qty, price; and price, qty"):
        from_files((",", "qty,price", "2,999"), (",", "price,qty", "999,2"))


@pytest.mark.parametrize(
    ("cell", "format"), [('"say ""hi"""', "CSV"), (r"C:\data", "CSV"), (r"a\tb\\c", "TSV")]
)
def test_tabs_as_a_spreadsheet_saves_them_are_csv(cell, format):
    spec = inferred([f"1\t{cell}", "2\tx"]).spec
    assert (spec.format, spec.delimiter) == (format, "\t")


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (
            ["01.02.2025", "31.01.2025"],
            "'01.02.2025' is not an ISO 8601 date. Read it with parseDateTimeBestEffort(`day`)",
        ),
        (["1/31/2025 9:30"], "Read it with parseDateTimeBestEffortUS(`day`)"),
        (["01/02/2025"], "if the day comes first, or else"),
        (["31 Jan 2025"], "is not an ISO 8601 date"),
        (["2025-01-31", "2025-02-01", "soon"], "'soon' is not a date"),
        (["45688", "45689.5"], "45688 may be a spreadsheet's date"),
        (["3", "1.234,5"], "'1.234,5' has a decimal comma"),
        (["1,234", "3"], "'1,234' has a comma. If that separates thousands"),
        (["1.234", "3"], "1.234 is read as a fraction"),
        (["$5", "$7.50"], "'$5' is not a plain number"),
        (["1", "2", "n/a"], "'n/a' is not a plain number"),
    ],
)
def test_a_note_says_why_a_column_is_not_what_it_looks_like(cells, note):
    [found] = from_files((";", "id;day", *(f"1;{cell}" for cell in cells))).notes
    assert "the column day" in found
    assert note in found


def test_text_and_codes_need_no_note():
    assert from_files((",", "name,zip,n", "Ash,01234,0.125", "Elm,90210,2.5")).notes == []
