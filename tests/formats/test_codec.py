"""What holds for every format."""

import random
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.errors import BadRecord
from tailrace.formats import join_window, open_codec, split_window
from tailrace.schema import (
    BIGINT,
    BOOLEAN,
    BYTES,
    DATE,
    DOUBLE,
    INTEGER,
    STRING,
    TIME,
    TIMESTAMP,
    ArrayType,
    DecimalType,
    Format,
    KeyWindow,
    MapType,
)
from tests.support.formats import codec, read, side, struct

FORMATS = [
    Format("JSON"),
    Format("JSON_SR"),
    Format("AVRO"),
    Format("PROTOBUF", nullable_representation="OPTIONAL"),
    Format("PROTOBUF_NOSR", nullable_representation="WRAPPER"),
]
every_format = pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)

SCALARS = {
    "B": (BOOLEAN, st.booleans()),
    "I": (INTEGER, st.integers(-(2**31), 2**31 - 1)),
    "L": (BIGINT, st.integers(-(2**63), 2**63 - 1)),
    "F": (DOUBLE, st.floats()),
    "S": (STRING, st.text(min_size=1)),
    "Y": (BYTES, st.binary(min_size=1)),
    "N": (
        DecimalType(38, 3),
        st.integers(1 - 10**38, 10**38 - 1).map(lambda n: Decimal(f"{n}e-3")),
    ),
    "D": (DATE, st.integers(-700_000, 2_900_000)),
    "T": (TIME, st.integers(0, 86_399_999)),
    "TS": (TIMESTAMP, st.integers(-62_135_596_800_000, 253_402_300_799_999)),
}
TYPES = {name: column for name, (column, _) in SCALARS.items()}
ROWS = st.tuples(*(st.none() | values for _, values in SCALARS.values()))

NESTED = {
    "ID": BIGINT,
    "TAGS": ArrayType(STRING),
    "BY": MapType(STRING, struct(P=DecimalType(4, 2))),
}
ORDER = (7, ["a", "é"], {"x": {"P": Decimal("1.50")}, "y": None})
FLAT = (True, -(2**31), 2**63 - 1, 0.5, "é" * 40, b"y", Decimal("1.500"), 19_000, 1, 2**40)


@pytest.mark.parametrize("format", [*FORMATS, Format("DELIMITED")], ids=lambda format: format.name)
@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(rows=st.lists(st.none() | ROWS, max_size=4))
def test_rows_survive_a_round_trip_alone_and_in_batches(format, rows):
    subject = codec(format, **TYPES)
    messages, failures = subject.encode_batch(rows)
    assert (messages, failures) == ([subject.encode(row) for row in rows], {})
    assert repr(subject.decode_batch(messages)) == repr((rows, {}))
    assert repr([subject.decode(message) for message in messages]) == repr(rows)


@every_format
def test_nested_values_survive_a_round_trip(format):
    subject = codec(format, **NESTED)
    assert read(subject, subject.encode(ORDER)) == ORDER


@every_format
def test_a_bad_record_leaves_its_neighbours_alone(format):
    subject = codec(format, **NESTED)
    good = subject.encode(ORDER)
    rows, failures = subject.decode_batch([good, good[:-2], None, good, b"\xff"])
    assert rows == [ORDER, None, None, ORDER, None]
    assert list(failures) == [1, 4]


@pytest.mark.parametrize("format", [*FORMATS, Format("PROTOBUF")], ids=lambda format: format.name)
@pytest.mark.parametrize(
    ("types", "good"), [(NESTED, ORDER), (TYPES, FLAT)], ids=["nested", "flat"]
)
def test_damaged_messages_are_read_or_refused_alike_whatever_columns_are_chosen(
    format, registry, types, good
):
    whole = open_codec(side(format, **types), registry)
    chance = random.Random(1)
    messages = []
    for _ in range(300):
        message = bytearray(whole.encode(good))
        message[chance.randrange(len(message))] = chance.choice(
            [*b"09.e-\0", chance.randrange(256)]
        )
        messages.append(bytes(message))
    outcomes = [read(whole, message) for message in messages]
    for columns in ([], [0], [1, 0], [2]):
        rows, failures = open_codec(whole.side, registry, columns).decode_batch(messages)
        assert [str(failures[i]) if i in failures else row for i, row in enumerate(rows)] == [
            tuple(row[i] for i in columns) if isinstance(row, tuple) else row for row in outcomes
        ]


@pytest.mark.parametrize("name", ["JSON", "JSON_SR", "AVRO", "KAFKA"])
@pytest.mark.parametrize(("column", "value"), [(INTEGER, 0), (STRING, ""), (BYTES, b"\0\1")])
def test_a_bare_null_is_a_null_message(name, column, value):
    subject = codec(Format(name, wrapped=False), V=column)
    messages, _ = subject.encode_batch([(value,), (None,)])
    assert subject.decode_batch(messages) == ([(value,), None], {})


@every_format
def test_text_that_is_not_unicode_fails_its_own_row(format):
    messages, failures = codec(format, S=STRING).encode_batch([("\ud800",), ("fine",)])
    assert (list(failures), messages[0], b"fine" in messages[1]) == ([0], None, True)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (INTEGER, -2, b"\xff\xff\xff\xfe"),
        (BIGINT, 1, b"\0" * 7 + b"\1"),
        (DOUBLE, 2.0, b"\x40" + b"\0" * 7),
        (STRING, "é", b"\xc3\xa9"),
    ],
)
def test_kafka_bytes_are_those_of_the_java_serializers(column, value, message):
    subject = codec("KAFKA", K=column)
    assert subject.encode_batch([(value,)]) == ([message], {})
    assert read(subject, message) == (value,)


def test_a_kafka_number_of_another_width_is_refused():
    assert read(codec("KAFKA", K=INTEGER), b"12345").endswith(
        "column K: INTEGER takes 4 bytes, not 5"
    )


def test_none_ignores_what_a_message_holds():
    assert read(codec("NONE"), b"anything") == ()
    assert codec("NONE").encode_batch([(), None]) == ([None, None], {})


def test_windowed_keys_are_framed_as_kafka_streams_does():
    start, end = (1000).to_bytes(8, "big"), (1500).to_bytes(8, "big")
    assert join_window(b"k", 1000, 1500, session=False) == b"k" + start
    assert join_window(b"k", 1000, 1500, session=True) == b"k" + end + start
    assert split_window(b"k" + start, KeyWindow("HOPPING", 500)) == (b"k", 1000, 1500)
    assert split_window(b"k" + end + start, KeyWindow("SESSION")) == (b"k", 1000, 1500)
    with pytest.raises(BadRecord, match="too short"):
        split_window(b"k" + start, KeyWindow("SESSION"))
