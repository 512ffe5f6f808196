"""How a view's result becomes a value of its target's type."""

import pytest

from tailrace.errors import TailraceError
from tailrace.warehouse.staging.column_types import guarded

MS = "1700000000000"


@pytest.fixture
def stored(warehouse):
    def stored(value, wanted):
        connection.execute(f"CREATE OR REPLACE TEMPORARY TABLE target (x {wanted})")
        [[given]] = connection.rows(f"SELECT toTypeName({value})")
        checked = guarded("x", given, connection.rows("DESCRIBE target")[0][1])
        connection.execute(
            f"INSERT INTO target SELECT {checked} FROM (SELECT materialize({value}) AS x)"
        )
        return connection.rows("SELECT ifNull(toString(x), 'NULL') FROM target")[0][0]

    with warehouse.store.connect() as connection:
        yield stored


@pytest.mark.parametrize(
    ("value", "wanted", "expected"),
    [
        ("255.9", "UInt8", "255"),
        ("999.999", "Decimal(5, 2)", "999.99"),
        ("'-0.99'", "Decimal(2, 2)", "-0.99"),
        ("toLowCardinality('99999')", "Decimal(5, 0)", "99999"),
        (f"'{'9' * 76}'", "Decimal(76, 0)", "9" * 76),
        ("CAST(NULL, 'Nullable(Float64)')", "Nullable(Decimal(5, 2))", "NULL"),
        (
            "toDateTime64('2020-01-01 00:00:00.9', 3, 'UTC')",
            "DateTime('UTC')",
            "2020-01-01 00:00:00",
        ),
        ("1700000000.25", "DateTime64(1, 'UTC')", "2023-11-14 22:13:20.2"),
        ("toDate32('1960-01-01')", "DateTime64(0, 'UTC')", "1960-01-01 00:00:00"),
        ("-1", "Date32", "1969-12-31"),
        ("'2149-06-06'", "Date", "2149-06-06"),
        ("'1700000000'", "DateTime('UTC')", "2023-11-14 22:13:20"),
        ("CAST((300, 1), 'Tuple(a Int32, b Int32)')", "Tuple(b UInt8, a UInt16)", "(1,300)"),
        ("map(1, [(2.5, 'a')])", "Map(Int8, Array(Tuple(Int8, String)))", "{1:[(2,'a')]}"),
    ],
)
def test_digits_past_the_precision_are_dropped_as_in_clickhouse(stored, value, wanted, expected):
    assert stored(value, wanted) == expected


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        *(
            (value, "Decimal(5, 2)")
            for value in ("1000.0", "-1000", "'1000'", "toDecimal64(1000, 3)")
        ),
        *((MS, wanted) for wanted in ("DateTime64(3)", "Date32")),
        ("1.7e12", "DateTime64(3)"),
        ("toDateTime64('2290-01-01', 3)", "DateTime64(9)"),
        ("toDate32('2290-01-01')", "DateTime64(9)"),
        ("'2200-01-01 00:00:00'", "DateTime"),
        ("'1960-01-01'", "Date"),
        ("toDateTime('2020-01-01')", "UInt16"),
        ("toDate('2020-01-01')", "UInt8"),
        ("(1, 300)", "Tuple(UInt8, UInt8)"),
        ("CAST((300, 1), 'Tuple(a Int32, b Int32)')", "Tuple(b UInt16, a UInt8)"),
        ("map(300, 1)", "Map(UInt8, UInt8)"),
        ("map('a', [300])", "Map(String, Array(UInt8))"),
    ],
)
def test_a_value_outside_the_range_is_refused(stored, value, wanted):
    with pytest.raises(TailraceError, match="the value does not fit"):
        stored(value, wanted)
