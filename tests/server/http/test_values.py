from decimal import Decimal

import pytest

from tailrace import schema
from tailrace.schema import ArrayType, Column, DecimalType, Field, MapType, StructType
from tailrace.server.http.asgi import encode
from tailrace.server.http.values import row_formatter


@pytest.mark.parametrize(
    ("kind", "value", "spelled"),
    [
        (schema.BIGINT, 2**63 - 1, "9223372036854775807"),
        (schema.DOUBLE, 1.0, "1.0"),
        (schema.DOUBLE, float("nan"), '"NaN"'),
        (schema.DOUBLE, float("-inf"), '"-Infinity"'),
        (DecimalType(4, 2), Decimal("10.10"), "10.10"),
        (DecimalType(12, 10), Decimal("0E-10"), "0.0000000000"),
        (schema.BYTES, b"\xff\x00", '"/wA="'),
        (schema.DATE, -1, '"1969-12-31"'),
        (schema.DATE, 2**31 - 1, '"+5881580-07-11"'),
        (schema.TIME, 3_723_000, '"01:02:03"'),
        (schema.TIME, 3_723_004, '"01:02:03.004"'),
        (schema.TIMESTAMP, 1_700_000_000_000, '"2023-11-14T22:13:20.000"'),
        (schema.TIMESTAMP, -1, '"1969-12-31T23:59:59.999"'),
        (schema.TIMESTAMP, None, "null"),
        (ArrayType(schema.DATE), [0, None], '["1970-01-01",null]'),
        (
            MapType(schema.INTEGER, schema.DATE),
            {1: 0, None: None},
            '{"1":"1970-01-01","null":null}',
        ),
        (StructType((Field("A", schema.TIME),)), {"A": 0}, '{"A":"00:00:00"}'),
    ],
)
def test_values_are_spelled_as_ksqldb_spells_them(kind, value, spelled):
    spell = row_formatter((Column("C", kind),))
    assert encode(spell([(value,)])).decode() == f"[[{spelled}]]"
