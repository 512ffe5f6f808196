"""A decimal that has outgrown its column is refused, whatever the format."""

from decimal import Decimal

import pytest

from tailrace.formats import Side, open_codec
from tailrace.schema import STRING, ArrayType, DecimalType, Field, Format, MapType, StructType

PRICE = DecimalType(3, 1)
FITS, TOO_LARGE = Decimal("-99.9"), Decimal("-100.0")
NESTED_FORMATS = ["JSON", "JSON_SR", "AVRO", "PROTOBUF", "PROTOBUF_NOSR"]


def check(registry, format, wanted, wrap):
    codec = open_codec(Side("prices", Format(format), (Field("P", wanted),)), registry)
    rows = [(wrap(FITS),), (wrap(TOO_LARGE),), None, (wrap(FITS),)]
    messages, failures = codec.encode_batch(rows)
    assert codec.decode_batch(messages) == ([rows[0], None, None, rows[3]], {})
    assert list(failures) == [1]
    assert failures[1].message.endswith(f"-100.0 does not fit {PRICE}")


@pytest.mark.parametrize("format", [*NESTED_FORMATS, "DELIMITED"])
def test_in_a_column(registry, format):
    check(registry, format, PRICE, lambda price: price)


@pytest.mark.parametrize("format", NESTED_FORMATS)
def test_inside_other_values(registry, format):
    wanted = ArrayType(StructType((Field("M", MapType(STRING, PRICE)),)))
    check(registry, format, wanted, lambda price: [{"M": {"a": FITS, "b": price}}])
