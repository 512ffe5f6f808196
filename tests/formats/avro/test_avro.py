import json
from datetime import UTC, datetime
from decimal import Decimal
from io import BytesIO

import fastavro
import pytest

from tailrace.errors import BadRecord, LimitExceeded, Rejected
from tailrace.formats import Schema, Side, check_schema, infer_fields, open_codec, register_schema
from tailrace.formats.registry.frames import frame
from tailrace.formats.registry.interface import Reference
from tailrace.schema import (
    BIGINT,
    BYTES,
    DATE,
    DOUBLE,
    INTEGER,
    STRING,
    TIMESTAMP,
    ArrayType,
    DecimalType,
    Format,
    MapType,
)
from tests.support.formats import codec, fields, read, side, struct


def record(name="Order", /, **members):
    specs = [
        {"name": key, "type": spec[0], "default": spec[1]}
        if isinstance(spec, tuple)
        else {"name": key, "type": spec}
        for key, spec in members.items()
    ]
    return {"type": "record", "name": name, "fields": specs}


def decimal(**parameters):
    return {"type": "bytes", "logicalType": "decimal", **parameters}


def register(registry, spec):
    return registry.register("orders-value", Schema("AVRO", json.dumps(spec)))


def message(registry, spec, value):
    payload = BytesIO()
    fastavro.schemaless_writer(payload, spec, value)
    return frame(register(registry, spec)) + payload.getvalue()


def inferred(registry, **options):
    return infer_fields("orders", Format("AVRO", **options), registry, is_key=False)


def test_a_decimal_with_no_precision_has_64(registry):
    register(registry, record(price=decimal(scale=2)))
    assert inferred(registry) == fields(PRICE=DecimalType(64, 2))


def test_written_schemas_always_state_a_decimals_precision(registry):
    register_schema(side("AVRO", PRICE=DecimalType(64, 2)), registry)
    written = json.loads(registry.latest("orders-value").schema.text)
    assert written["fields"][0]["type"] == ["null", decimal(precision=64, scale=2)]


@pytest.mark.parametrize(("precision", "scale"), [(3, 1), (20, 5)])
def test_a_decimal_of_another_precision_or_scale_is_converted_if_that_is_exact(
    registry, precision, scale
):
    data = message(
        registry, record(p=decimal(precision=precision, scale=scale)), {"p": Decimal("12.1")}
    )
    assert repr(read(codec("AVRO", registry, P=DecimalType(4, 2)), data)) == "(Decimal('12.10'),)"


@pytest.mark.parametrize("text", ["12.105", "123.000"])
def test_a_decimal_that_does_not_fit_is_refused_and_never_rounded(registry, text):
    data = message(registry, record(p=decimal(precision=6, scale=3)), {"p": Decimal(text)})
    outcome = read(codec("AVRO", registry, P=DecimalType(4, 2)), data)
    assert outcome.endswith(f"column P: {text} does not fit DECIMAL(4, 2)")


def test_every_kind_of_type_is_inferred_read_and_written_back(registry):
    spec = record(
        size={"type": "enum", "name": "Size", "symbols": ["S", "M"]},
        hash={"type": "fixed", "name": "Hash", "size": 2},
        cost={
            "type": "fixed",
            "name": "Cost",
            "size": 4,
            "logicalType": "decimal",
            "precision": 5,
            "scale": 1,
        },
        ratio="float",
        either=["null", "int", record("Point", x="long")],
        counts={"type": "map", "values": {"type": "array", "items": ["Size", "null"]}},
    )
    value = {
        "size": "M",
        "hash": b"ab",
        "cost": Decimal("-1.5"),
        "ratio": 0.5,
        "either": {"x": -(2**63)},
        "counts": {"k": ["S", None]},
    }
    data = message(registry, spec, value)
    columns = inferred(registry, schema_id=1)
    assert columns == fields(
        size=STRING,
        hash=BYTES,
        cost=DecimalType(5, 1),
        ratio=DOUBLE,
        either=struct(int=INTEGER, Point=struct(x=BIGINT)),
        counts=MapType(STRING, ArrayType(STRING)),
    )
    subject = open_codec(Side("orders", Format("AVRO", schema_id=1), columns), registry)
    row = tuple((value | {"either": {"int": None, "Point": value["either"]}}).values())
    assert read(subject, data) == row
    assert subject.encode(row) == data


def test_each_message_is_read_with_the_schema_that_wrote_it(registry):
    old = message(
        registry,
        record(id="int", gone={"type": "map", "values": "string"}),
        {"id": 1, "gone": {"a": "b"}},
    )
    new = message(registry, record(note="double", id="long"), {"id": 2, "note": 1e7})
    subject = codec("AVRO", registry, ID=BIGINT, NOTE=STRING)
    assert subject.decode_batch([old, new] * 2) == ([(1, None), (2, "1.0E7")] * 2, {})


def test_microseconds_are_not_mistaken_for_milliseconds_nor_days_for_either(registry):
    at = datetime(1970, 1, 1, 0, 0, 2, tzinfo=UTC)
    micros = message(
        registry, record(at={"type": "long", "logicalType": "timestamp-micros"}), {"at": at}
    )
    days = message(registry, record(at={"type": "int", "logicalType": "date"}), {"at": at.date()})
    subject = codec("AVRO", registry, AT=TIMESTAMP)
    assert read(subject, micros) == (2000,)
    assert read(subject, days).endswith(f"column AT: {DATE} cannot be converted to TIMESTAMP")


@pytest.mark.parametrize(("kind", "column", "bits"), [("int", INTEGER, 31), ("long", BIGINT, 63)])
@pytest.mark.parametrize("nullable", [False, True])
def test_numbers_of_every_length_are_read_passed_over_and_written(
    registry, kind, column, bits, nullable
):
    spec = record(a=["null", kind] if nullable else kind, b=kind)
    edges = {sign * 2**n + step for n in range(bits + 1) for sign in (1, -1) for step in (-1, 0, 1)}
    rows = [(number, ~number) for number in sorted(edges) if -(2**bits) <= number < 2**bits]
    messages = [message(registry, spec, {"a": a, "b": b}) for a, b in rows]
    ours = side(Format("AVRO", schema_id=register(registry, spec)), a=column, b=column)
    assert open_codec(ours, registry).decode_batch(messages) == (rows, {})
    assert open_codec(ours, registry, [1]).decode_batch(messages) == ([r[1:] for r in rows], {})
    assert open_codec(ours, registry).encode_batch(rows) == (messages, {})


def test_a_union_of_more_than_64_branches_is_read(registry):
    enums = [{"type": "enum", "name": f"E{n}", "symbols": [f"S{n}"]} for n in range(70)]
    messages = [message(registry, record(e=enums), {"e": symbol}) for symbol in ("S0", "S69")]
    assert codec("AVRO", registry, E=STRING).decode_batch(messages) == ([("S0",), ("S69",)], {})


def test_a_recursive_schema_is_read_with_declared_columns_but_not_inferred(registry):
    spec = record("Link", n="int", next=["null", "Link"])
    data = message(registry, spec, {"n": 1, "next": {"n": 2, "next": {"n": 3, "next": None}}})
    subject = codec("AVRO", registry, NEXT=struct(N=INTEGER))
    assert read(subject, data) == ({"N": 2},)
    with pytest.raises(BadRecord, match="nested too deeply"):
        subject.decode(frame(1) + b"\2" * 100_000)
    with pytest.raises(Rejected, match="Link contains itself"):
        inferred(registry)


def test_a_schema_that_expands_without_end_is_refused(registry):
    spec = record("L0", n="int")
    for level in range(1, 40):
        spec = record(f"L{level}", a=spec, b=f"L{level - 1}")
    register(registry, spec)
    with pytest.raises(LimitExceeded):
        inferred(registry)


def test_references_are_followed(registry):
    registry.register("place", Schema("AVRO", json.dumps(record("geo.Place", city="string"))))
    references = (Reference("geo.Place", "place", 1),)
    registry.register(
        "orders-value", Schema("AVRO", json.dumps(record(at="geo.Place")), references)
    )
    assert inferred(registry) == fields(AT=struct(CITY=STRING))


@pytest.mark.parametrize(
    ("spec", "payload", "cause"),
    [
        ("string", b"\x08ab", "cut short"),
        ("string", b"\x01", "a length of -1"),
        ("string", b"\x02ab", "1 bytes are left over"),
        ("long", b"\xff" * 20, "too many bytes"),
        ("int", b"\xff\xff\xff\xff\x7f", "out of range"),
        (["null", "string"], b"\x06", "damaged"),
        ({"type": "array", "items": "null"}, b"\xfe\xff\xff\xff\x7f\0", "a count of"),
    ],
)
def test_damaged_messages_are_refused(registry, spec, payload, cause):
    column = ArrayType(STRING) if isinstance(spec, dict) else STRING
    data = frame(register(registry, record(v=spec))) + payload
    assert cause in read(codec("AVRO", registry, V=column), data)


def test_a_message_that_names_no_usable_schema_is_refused(registry):
    subject = codec("AVRO", registry, V=STRING)
    registry.register("a", Schema("JSON", "{}"))
    registry.register("b", Schema("AVRO", '{"type": "array"}'))
    assert read(subject, frame(1)).endswith("schema 1, which is JSON")
    assert read(subject, frame(2)).endswith("it lacks 'items'")
    assert read(subject, frame(3)).endswith("schema 3, which the registry does not have")


def test_a_bare_sink_must_have_the_type_of_its_schema_id(registry):
    format = Format("AVRO", wrapped=False, schema_id=register(registry, "string"))
    with pytest.raises(Rejected, match="the value is INTEGER, but schema 1 is STRING"):
        check_schema(side(format, N=INTEGER), registry)


def test_a_given_schemas_defaults_fill_nulls_and_further_fields(registry):
    spec = record(id="int", count=("int", 1), tags=({"type": "array", "items": "string"}, ["new"]))
    subject = codec(
        Format("AVRO", schema_id=register(registry, spec)), registry, id=INTEGER, count=INTEGER
    )
    messages, failures = subject.encode_batch([(5, None), (None, 2)])
    assert messages == [message(registry, spec, {"id": 5, "count": 1, "tags": ["new"]}), None]
    assert str(failures[1]).endswith("column id: the schema does not allow NULL")


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"id": INTEGER}, "note: the schema requires this field"),
        ({"note": STRING, "id": INTEGER}, "are not the first fields"),
        ({"id": BIGINT, "note": STRING}, "are not the first fields"),
    ],
)
def test_a_sink_must_fit_its_schema_id(registry, columns, cause):
    format = Format("AVRO", schema_id=register(registry, record(id="int", note="string")))
    with pytest.raises(Rejected, match=cause):
        check_schema(side(format, **columns), registry)
