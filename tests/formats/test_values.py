"""In every format, a value is read exactly or refused with the cause."""

import pytest

from tailrace.formats import MemoryRegistry, Side, open_codec
from tailrace.log import Batch
from tailrace.schema import (
    BIGINT,
    DATE,
    DOUBLE,
    INTEGER,
    STRING,
    TIME,
    TIMESTAMP,
    ArrayType,
    Format,
)
from tailrace.sources.reader import SourceReader
from tests.support.formats import codec, fields, read
from tests.support.plans import Planned, declare

MILLIS = 1_704_164_645_000


def outcomes(column, text):
    """As JSON text, as a JSON number if it is one, and as a DELIMITED cell."""
    spellings = [f'"{text}"', *([text] if text.replace(".", "").replace("e", "").isdigit() else [])]
    found = [read(codec("JSON", V=column), f'{{"v":{each}}}'.encode()) for each in spellings]
    return [*found, read(codec("DELIMITED", V=column), text.encode())]


@pytest.mark.parametrize(
    ("column", "text", "value"),
    [
        (INTEGER, "2.0", 2),
        (BIGINT, "9007199254740993.000", 9007199254740993),
        (TIMESTAMP, "2024-01-02T03:04:05Z", MILLIS),
        (TIMESTAMP, "2024-01-02T03:04:05.678999", MILLIS + 678),
        (TIMESTAMP, "2024-01-02 04:04:05.5+01:00", MILLIS + 500),
        (TIMESTAMP, "2024-01-02T04:04:05+01:00[Europe/Paris]", MILLIS),
        (TIMESTAMP, "2024-01-02T03:04", MILLIS - 5000),
        (TIMESTAMP, "1969-12-31T23:59:59.999Z", -1),
        (TIMESTAMP, "9999-12-31T23:59:59.999Z", 253_402_300_799_999),
        (TIMESTAMP, str(MILLIS), MILLIS),
        (DATE, "2024-01-02", 19724),
        (DATE, "0001-01-01T00:00:00Z", -719_162),
        (TIME, "03:04:05.25", 11_045_250),
        (TIME, "03:04", 11_040_000),
    ],
)
def test_exact_values_are_read(column, text, value):
    assert set(outcomes(column, text)) == {(value,)}


@pytest.mark.parametrize(
    ("column", "text", "cause"),
    [
        (INTEGER, "1.9", "INTEGER: it has a fraction"),
        (BIGINT, "0.0000000000000000000000001", "BIGINT: it has a fraction"),
        (TIMESTAMP, "1704164645.5", "TIMESTAMP: it has a fraction"),
        (DOUBLE, "1e999", "does not fit DOUBLE"),
        (TIMESTAMP, "1704164645000000000", "likely nanoseconds since 1970 (2024-01-02)"),
        (DATE, "1704164645", "likely seconds since 1970 (2024-01-02)"),
        (TIMESTAMP, "2024-02-30T00:00:00Z", "does not fit TIMESTAMP"),
        (TIMESTAMP, "2024-01-02+02:00", "does not fit TIMESTAMP"),
        (TIMESTAMP, "01/02/2024", "does not fit TIMESTAMP"),
        (DATE, "2024-01-02T03:04:05Z", "does not fit DATE"),
        (TIME, "03:04:05+01:00", "does not fit TIME"),
    ],
)
def test_others_are_refused(column, text, cause):
    assert all(cause in outcome for outcome in outcomes(column, text))


@pytest.mark.parametrize("format", ["JSON", "JSON_SR", "DELIMITED", "AVRO", "PROTOBUF"])
@pytest.mark.parametrize("chosen", [None, [0]])
def test_microseconds_are_refused_by_name_even_in_an_unused_column(format, chosen):
    registry = MemoryRegistry()
    message = codec(format, registry, A=STRING, AT=BIGINT).encode(("a", MILLIS * 1000))
    side = Side("orders", Format(format), fields(A=STRING, AT=TIMESTAMP))
    assert read(open_codec(side, registry, chosen), message).endswith(
        "column AT: 1704164645000000 does not fit TIMESTAMP, which counts milliseconds since 1970: "
        "it is likely microseconds since 1970 (2024-01-02)"
    )


def test_an_unused_column_is_still_checked_once_its_times_come_as_text():
    side = Side("orders", Format("JSON"), fields(A=INTEGER, AT=ArrayType(TIMESTAMP)))
    times = ['"2024-01-02T03:04:05Z"', "5", '"soon"', str(MILLIS * 1000)]
    messages = [f'{{"a":1,"at":[{time}]}}'.encode() for time in times]
    rows, failures = open_codec(side, MemoryRegistry(), [0]).decode_batch(messages)
    assert (rows, list(failures)) == ([(1,), (1,), None, None], [2, 3])


def test_microseconds_are_no_time_for_a_record():
    declared = declare("STREAM s (n BIGINT)", extra=", timestamp='n'")
    planned = Planned(declared, "CREATE STREAM o AS SELECT * FROM s;")
    batch = Batch.of(planned.record("s", None, (n,), 0) for n in (MILLIS, MILLIS * 1000))
    _, _, times, rejects = SourceReader(planned.catalog.sources["S"], planned.schemas).read(batch)
    assert (times[0], list(rejects)) == (MILLIS, [1])
    assert "likely microseconds" in rejects[1].message
