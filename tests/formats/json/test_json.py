from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.formats.json.text import dumps
from tailrace.schema import (
    BIGINT,
    BOOLEAN,
    BYTES,
    DOUBLE,
    INTEGER,
    STRING,
    TIME,
    ArrayType,
    DecimalType,
    MapType,
)
from tests.support.formats import codec, read, struct


@pytest.mark.parametrize(
    ("column", "text", "value"),
    [
        (INTEGER, '"-12"', -12),
        (INTEGER, "2.0", 2),
        (BIGINT, "1e3", 1000),
        (DOUBLE, "2", 2.0),
        (DOUBLE, '"-Infinity"', float("-inf")),
        (STRING, "1.50", "1.50"),
        (STRING, "true", "true"),
        (STRING, '{"b": 1.0, "a": [null]}', '{"b":1.0,"a":[null]}'),
        (STRING, '["x", 1, null]', "[x, 1, null]"),
        (BYTES, '"aGk"', b"hi"),
        (DecimalType(30, 20), "0.12345678901234567891", Decimal("0.12345678901234567891")),
        (DecimalType(4, 2), '"-0"', Decimal("0.00")),
        (DecimalType(4, 2), "7.500", Decimal("7.50")),
        (MapType(STRING, INTEGER), '[{"key": "a", "value": 1}]', {"a": 1}),
        (struct(A=INTEGER, B=STRING), '{"b": 1}', {"A": None, "B": "1"}),
    ],
)
def test_values_are_coerced(column, text, value):
    assert repr(read(codec("JSON", V=column), f'{{"v": {text}}}'.encode())) == repr((value,))


@pytest.mark.parametrize(
    ("column", "text", "cause"),
    [
        (INTEGER, "2147483648", "V: 2147483648 does not fit INTEGER"),
        (INTEGER, "true", "V: true does not fit INTEGER"),
        (INTEGER, '"1_0"', "V: '1_0' does not fit INTEGER"),
        (BIGINT, "1e999999999", "V: 1E+999999999 does not fit BIGINT"),
        (BOOLEAN, "1", "V: 1 does not fit BOOLEAN"),
        (
            TIME,
            "86400000",
            "V: 86400000 does not fit TIME, which counts milliseconds since midnight: it is out of range",
        ),
        (DecimalType(4, 2), "1.005", "V: 1.005 does not fit DECIMAL(4, 2)"),
        (DecimalType(4, 2), "100", "V: 100 does not fit DECIMAL(4, 2)"),
        (DecimalType(4, 2), '"NaN"', "V: NaN does not fit DECIMAL(4, 2)"),
        (ArrayType(struct(A=INTEGER)), '[{"a": []}]', "V->A: an array does not fit INTEGER"),
    ],
)
def test_a_refusal_names_the_column_and_the_cause(column, text, cause):
    outcome = read(codec("JSON", V=column), f'{{"v": {text}}}'.encode())
    assert outcome == f"cannot read the value as JSON: column {cause}"


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (b"", "truncated"),
        (b'{"v": 1} {"v": 2}', "trailing characters"),
        (b"[1]", "an array does not fit an object"),
        (b'{"v": "\xff"}', "UTF-8"),
        (b'{"x": ' + b"[" * 100_000, "nested too deeply"),
        (b'{"v": ' + b"9" * 100_000 + b"}", "out of range"),
    ],
    ids=range(6),
)
def test_damaged_documents_are_refused(message, cause):
    assert cause in read(codec("JSON", V=STRING), message)


@pytest.mark.parametrize(
    "message", [b'\xef\xbb\xbf{"v":1}', b'{\r\n  "V": 1\r\n}\r\n', b'\0\0\0\0\7{"v":1}']
)
def test_marks_line_ends_and_registry_frames_are_read_past(message):
    assert read(codec("JSON", V=INTEGER), message) == (1,)


def test_a_change_of_letter_case_is_never_read_as_null():
    subject = codec("JSON", USERID=INTEGER, AT=struct(CITY=STRING))
    spellings = [("userid", "city")] * 50 + [
        ("userId", "city"),
        ("userid", "City"),
        ("USERID", "CITY"),
    ] * 50
    messages = [dumps({user: 1, "at": {city: "Oslo"}, "other": 0}) for user, city in spellings]
    assert subject.decode_batch(messages) == ([(1, {"CITY": "Oslo"})] * 200, {})


def test_the_exact_spelling_wins_and_a_quoted_name_takes_no_other():
    assert read(codec("JSON", A=INTEGER, b=INTEGER), b'{"A": 1, "a": 2, "B": 3}') == (1, None)


def test_a_settled_topic_no_longer_needs_the_lenient_decoder(monkeypatch):
    subject = codec("JSON", ID=INTEGER, ITEMS=ArrayType(struct(SKU=STRING)))
    message = b'{"id": 1, "note": {}, "items": [{"sku": "a", "count": 2}]}'
    subject.decode_batch([message])
    monkeypatch.delattr(type(subject), "_read")
    assert subject.decode_batch([message] * 2) == ([(1, [{"SKU": "a"}])] * 2, {})


NAMES = st.sampled_from(["a", "A", "b", "B", "c", "x"])
LEAVES = st.sampled_from([None, True, 1, 2**31, Decimal("1.5"), Decimal("1.25"), "1", "x"])
DOCUMENTS = st.dictionaries(
    NAMES, LEAVES | st.lists(LEAVES, max_size=2) | st.dictionaries(NAMES, LEAVES)
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(DOCUMENTS, max_size=6))
def test_what_was_learned_never_changes_a_result(documents):
    types = {"A": INTEGER, "B": struct(A=DecimalType(3, 1), c=DOUBLE), "C": ArrayType(STRING)}
    seasoned = codec("JSON", **types)
    for message in map(dumps, documents):
        assert read(seasoned, message) == read(codec("JSON", **types), message)


def test_infinities_are_written_as_text_and_never_as_null():
    rows = [(1.0,), (float("nan"),), (None,)]
    assert codec("JSON", V=DOUBLE).encode_batch(rows) == (
        [b'{"V":1.0}', b'{"V":"NaN"}', b'{"V":null}'],
        {},
    )
    nested = codec("JSON", V=ArrayType(DOUBLE))
    assert nested.encode_batch([([float("inf")],)]) == ([b'{"V":["Infinity"]}'], {})


def test_names_that_need_escapes_are_read_and_written():
    subject = codec("JSON", **{'say "hi"\\': INTEGER})
    assert subject.encode_batch([(1,)]) == ([rb'{"say \"hi\"\\":1}'], {})
    assert read(subject, rb'{"say \"hi\"\\":1}') == (1,)
