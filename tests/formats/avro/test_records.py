"""Records as they were written, and the limits of Avro's container files."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from io import BytesIO

import fastavro
import pytest

from tailrace.errors import BadRecord
from tailrace.formats import MemoryRegistry, Schema
from tailrace.formats.avro import container
from tailrace.formats.records import container_records, registered_records
from tailrace.formats.registry.frames import frame


def record(*types, name="Row"):
    fields = [{"name": f"f{n}", "type": kind} for n, kind in enumerate(types)]
    return {"type": "record", "name": name, "fields": fields}


def array(items):
    return {"type": "array", "items": items}


def file_of(schema, rows, codec="null"):
    fastavro.writer(stream := BytesIO(), schema, rows, codec, sync_interval=100)
    return stream.getvalue()


def read_file(data):
    return container_records(lambda name: True)(data)


def read_registered(schema, payload):
    registry = MemoryRegistry()
    head = frame(registry.register("s", Schema("AVRO", json.dumps(schema))))
    return registered_records("AVRO", registry, "t-value", lambda name: True)(head + payload)


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz"])
def test_a_container_gives_what_was_written(codec):
    schema = record(
        ["null", "long", "string"],
        {"type": "map", "values": array(record("double", ["null", "Row"], name="Inner"))},
        {"type": "enum", "name": "Kind", "symbols": ["A", "B"]},
        {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2},
        record("null", name="Nothing"),
    )
    leaf = {"f0": None, "f1": {}, "f2": "A", "f3": Decimal("-1.50"), "f4": {"f0": None}}
    rows = [leaf | {"f0": n, "f1": {"k": [{"f0": 0.5, "f1": leaf}]}} for n in (*range(30), "é")]
    assert read_file(file_of(schema, rows, codec)) == rows


@pytest.mark.parametrize(
    ("kind", "logical", "value", "count"),
    [
        ("int", "date", date(1969, 12, 31), -1),
        ("int", "time-millis", time(0, 0, 1, 5000), 1005),
        ("long", "time-micros", time(0, 0, 1, 5), 1_000_005),
        ("long", "timestamp-millis", datetime(1970, 1, 1, 0, 0, 1, 5000, UTC), 1005),
        ("long", "timestamp-micros", datetime(1970, 1, 1, 0, 0, 1, 5, UTC), 1_000_005),
        ("long", "local-timestamp-millis", datetime(1970, 1, 1, 0, 0, 1, 5000), 1005),
        ("long", "local-timestamp-micros", datetime(1970, 1, 1, 0, 0, 1, 5), 1_000_005),
    ],
)
def test_a_time_keeps_its_count(kind, logical, value, count):
    [row] = read_file(file_of(record({"type": kind, "logicalType": logical}), [{"f0": value}]))
    assert (row["f0"].resolve(), row["f0"].count) == (value, count)


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz"])
def test_a_container_with_any_byte_damaged_or_cut_is_read_or_refused(codec):
    rows = [{"f0": "abc"}]
    whole = file_of(record("string"), rows, codec)
    header = container.read_header(whole).size
    read = container_records(lambda name: True)
    for at in range(len(whole)):
        if at != header:
            with pytest.raises(BadRecord):
                read(whole[:at])
        try:
            assert read(whole[:at] + b"\xff" + whole[at + 1 :]) == rows
        except BadRecord:
            continue


@pytest.mark.parametrize("codec", ["deflate", "bzip2", "xz"])
def test_a_container_may_inflate_only_up_to_the_limit(codec, monkeypatch):
    rows = [{"f0": "x" * 20_000}] * 3
    monkeypatch.setattr(container, "MAX_INFLATED_BYTES", 50_000)
    assert read_file(file_of(record("string"), rows[:2], codec)) == rows[:2]
    with pytest.raises(BadRecord, match="more than the limit of 50,000 bytes"):
        read_file(file_of(record("string"), rows, codec))


def test_a_container_may_claim_only_so_many_rows():
    empty = file_of(record("null"), [])
    with pytest.raises(BadRecord, match="more than 1,000,000 rows"):
        read_file(empty + b"\xfe\xff\xff\xff\x0f\x00" + empty[-16:])


@pytest.mark.parametrize(
    "schema",
    [
        record(array("null")),
        record(record("null", name="Nothing"), array("Nothing")),
        record(array({"type": "fixed", "name": "None", "size": 0})),
    ],
)
def test_an_array_that_could_claim_any_length_is_refused(schema):
    with pytest.raises(BadRecord, match="the items of an array hold no data"):
        read_registered(schema, b"\x02\x00")


def test_a_value_that_grows_from_no_bytes_is_refused():
    doubled = [record(f"R{n}", f"R{n}", name=f"R{n + 1}") for n in range(40)]
    with pytest.raises(BadRecord, match="at most 20000 types"):
        read_registered(record("int", record("null", name="R0"), *doubled), b"\0")


def test_a_union_that_python_cannot_compile_is_refused():
    with pytest.raises(BadRecord, match="too many branches"):
        read_registered(record(["null"] * 8000), b"\0")
