"""A NULL stays NULL in every Protobuf schema that we choose."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tailrace.formats import MemoryRegistry, Side, infer_fields, open_codec
from tailrace.formats.records import registered_records
from tailrace.plan.definitions.encoding import keeping_nulls
from tailrace.schema import BOOLEAN, INTEGER, STRING, ArrayType, Format, MapType
from tests.support.formats import fields, read, struct
from tests.support.plans import Planned, declare
from tests.support.replays import written

FLAGGED = Format("PROTOBUF", nullable_representation="FLAGGED")
NUMBERS = ArrayType(INTEGER)
COLUMNS = fields(
    N=INTEGER, S=STRING, B=BOOLEAN, A=NUMBERS, M=MapType(STRING, NUMBERS), R=struct(A=NUMBERS)
)
ROWS = [
    (None,) * 6,
    (0, "", False, [], {}, {"A": []}),
    (1, "a", True, [0], {"null": None, "empty": []}, {"A": None}),
]


@pytest.mark.parametrize("name", ["PROTOBUF", "PROTOBUF_NOSR"])
@pytest.mark.parametrize("row", ROWS)
def test_null_zero_and_empty_stay_apart(name, row):
    codec = open_codec(Side("t", replace(FLAGGED, name=name), COLUMNS), MemoryRegistry())
    assert read(codec, codec.encode(row)) == row


def test_the_flags_are_no_columns_in_either_dialect(registry):
    nulls, empty = map(open_codec(Side("t", FLAGGED, COLUMNS), registry).encode, ROWS[:2])
    assert infer_fields("t", Format("PROTOBUF"), registry, is_key=False) == COLUMNS
    decode = registered_records("PROTOBUF", registry, "t-value", lambda name: True)
    assert decode(nulls) == [{}]
    assert decode(empty) == [{"N": 0, "S": "", "B": False, "A": [], "M": [], "R": {"A": []}}]


@pytest.mark.parametrize(
    ("format", "target"),
    [
        ("PROTOBUF", "CREATE STREAM p WITH ({}) AS"),
        ("PROTOBUF_NOSR", "CREATE STREAM p WITH ({}) AS"),
        ("PROTOBUF", "CREATE STREAM p (n INT, a ARRAY<INT>) WITH ({}); INSERT INTO p"),
    ],
)
def test_a_querys_nulls_reach_the_next_query(format, target):
    options = f"KAFKA_TOPIC='p', VALUE_FORMAT='{format}'"
    script = f"""
        CREATE STREAM s (n INT, a ARRAY<INT>) WITH (KAFKA_TOPIC='s', VALUE_FORMAT='JSON');
        {target.format(options)} SELECT * FROM s;
        CREATE STREAM again (n INT, a ARRAY<INT>) WITH ({options});
        CREATE STREAM o WITH (VALUE_FORMAT='JSON') AS SELECT * FROM again"""
    values = [{"N": None, "A": None}, {"N": 0, "A": []}]
    statements = [f"{statement};" for statement in script.split(";")]
    outputs = written(statements, [("s", None, value) for value in values])
    assert [value for _, value in outputs] == values * 2


def test_a_replacement_keeps_the_schema_that_the_first_release_chose():
    query = "STREAM o WITH (VALUE_FORMAT='PROTOBUF') AS SELECT * FROM s"
    planned = Planned(declare("STREAM s (n INT)"), f"CREATE {query};")
    assert planned.sink.value_format == FLAGGED
    old = replace(planned.sink, value_format=Format("PROTOBUF"))
    catalog = SimpleNamespace(sources={"O": old})
    assert keeping_nulls(old, SimpleNamespace(catalog=catalog)) == old
