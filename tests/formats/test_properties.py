from dataclasses import replace

import pytest

from tailrace.errors import Rejected
from tailrace.formats import check_columns, make_format
from tailrace.schema import BOOLEAN, INTEGER, STRING, ArrayType, Format, MapType
from tests.support.formats import side, struct


@pytest.mark.parametrize(
    ("name", "options", "wrapped"),
    [
        ("json", {}, True),
        ("JSON", {"is_key": True}, False),
        ("JSON", {"is_key": True, "column_count": 2}, True),
        ("AVRO", {"default_wrap": False}, False),
        ("AVRO", {"default_wrap": False, "wrap": True}, True),
        ("PROTOBUF", {"is_key": True}, True),
        ("PROTOBUF", {"default_wrap": False}, True),
        ("KAFKA", {"default_wrap": True}, False),
    ],
)
def test_whether_a_column_is_wrapped(name, options, wrapped):
    options = {"is_key": False, "column_count": 1} | options
    assert make_format(name, **options) == Format(name.upper(), wrapped=wrapped)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("AVOR", {}, "did you mean AVRO"),
        ("JSON", {"delimiter": "|"}, "no property VALUE_DELIMITER"),
        ("KAFKA", {"schema_id": 1, "is_key": True}, "no property KEY_SCHEMA_ID"),
        ("DELIMITED", {"delimiter": "||"}, "one character"),
        ("DELIMITED", {"wrap": True}, "does not allow WRAP_SINGLE_VALUE"),
        ("JSON", {"wrap": False, "column_count": 2}, "exactly one value column"),
        ("PROTOBUF", {"schema_full_name": "a; message B"}, "must be a name"),
        ("PROTOBUF", {"nullable_representation": "null"}, "OPTIONAL or WRAPPER"),
    ],
)
def test_wrong_properties_are_refused(name, options, cause):
    with pytest.raises(Rejected, match=cause):
        make_format(name, **{"is_key": False, "column_count": 1} | options)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (side("NONE", A=INTEGER), "holds no columns"),
        (side("KAFKA", A=INTEGER, B=INTEGER), "holds one column"),
        (side("KAFKA", A=BOOLEAN), "holds only INTEGER"),
        (side("DELIMITED", A=ArrayType(STRING)), "holds no ARRAY"),
        (side("JSON", A=ArrayType(MapType(INTEGER, STRING))), "must be STRING"),
        (
            replace(side("JSON", A=struct(M=MapType(STRING, STRING))), is_key=True),
            "key cannot hold",
        ),
        (side("AVRO", A=struct(**{"a b": STRING})), "`a b` must be a letter"),
        (side("PROTOBUF", A=ArrayType(ArrayType(STRING))), "cannot directly hold"),
    ],
)
def test_columns_that_a_format_cannot_hold_are_refused(columns, cause):
    with pytest.raises(Rejected, match=cause):
        check_columns(columns)
