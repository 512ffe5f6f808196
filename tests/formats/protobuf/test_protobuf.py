from decimal import Decimal

import pytest

from tailrace.errors import BadRecord, LimitExceeded, Rejected
from tailrace.formats import Schema, Side, infer_fields, open_codec, register_schema
from tailrace.formats.registry.frames import frame
from tailrace.formats.registry.interface import Reference
from tailrace.schema import (
    BIGINT,
    BOOLEAN,
    DATE,
    DOUBLE,
    INTEGER,
    STRING,
    TIME,
    TIMESTAMP,
    ArrayType,
    DecimalType,
    Format,
    MapType,
)
from tests.support.formats import codec, fields, read, side, struct


def register(registry, text, references=(), syntax="proto3"):
    schema = Schema("PROTOBUF", f'syntax = "{syntax}";\n{text}', references)
    return registry.register("orders-value", schema)


def inferred(registry, **options):
    return infer_fields("orders", Format("PROTOBUF", **options), registry, is_key=False)


def pinned(registry, **options):
    options["schema_id"] = registry.latest("orders-value").id
    columns = inferred(registry, **options)
    return open_codec(Side("orders", Format("PROTOBUF", **options), columns), registry)


def test_a_nested_message_is_inferred_as_a_struct(registry):
    register(
        registry,
        "message Order { message Line { int32 value = 1; } repeated Line lines = 1; Place at = 2; } message Place { Order.Line last = 1; }",
    )
    line = struct(VALUE=INTEGER)
    assert inferred(registry) == fields(LINES=ArrayType(line), AT=struct(LAST=line))


def test_well_known_types_are_inferred_as_values_and_not_as_structs(registry):
    register(
        registry,
        """
        import "google/protobuf/wrappers.proto"; import "google/protobuf/timestamp.proto";
        import "google/type/date.proto"; import "google/type/timeofday.proto";
        import "confluent/type/decimal.proto";
        message Order {
          google.protobuf.BoolValue paid = 1;
          .google.protobuf.Timestamp at = 2;
          google.type.Date day = 3;
          google.type.TimeOfDay slot = 4;
          confluent.type.Decimal price = 5 [(confluent.field_meta) = {
            params: [{value: "6", key: "precision"}, {key: "scale" value: "2"}]
          }];
        }""",
    )
    assert inferred(registry) == fields(
        PAID=BOOLEAN, AT=TIMESTAMP, DAY=DATE, SLOT=TIME, PRICE=DecimalType(6, 2)
    )
    subject = pinned(registry)
    for row in [(False, -1, 0, 0, Decimal("0.00")), (None,) * 5]:
        assert read(subject, subject.encode(row)) == row


def test_the_rest_of_the_language_is_read_past(registry):
    register(
        registry,
        """
        package shop.v1;  // a comment; with { marks
        import public "google/protobuf/descriptor.proto";
        option java_package = "com." 'shop';
        option (note) = { text: "};" sizes: [1, -2.5e-3] };
        extend google.protobuf.FileOptions { string note = 50000; }
        service Orders { rpc Get (Order) returns (stream Order) { option deprecated = true; } }
        /* message Decoy {} */
        message Order {
          reserved 2, 9 to 11; reserved "old";
          enum State { option allow_alias = true; NEW = 0; OPEN = 0 [deprecated = true]; BAD = -1; };
          State state = 0x1;
          map<int32, Order.Line> lines = 3;
          message Line { fixed32 count = 1 [json_name = "n"]; }
          optional string message = 4;
          oneof payment { string card = 5; double cash = 6; }
        }""",
    )
    assert inferred(registry) == fields(
        PAYMENT_0=struct(CARD=STRING, CASH=DOUBLE),
        STATE=STRING,
        LINES=MapType(STRING, struct(COUNT=BIGINT)),
        MESSAGE=STRING,
    )
    subject = pinned(registry)
    row = ({"card": None, "cash": 0.0}, "BAD", {"7": {"count": 2**32 - 1}}, None)
    assert read(subject, subject.encode(row)) == row
    assert read(codec("PROTOBUF", registry, CASH=DOUBLE, CARD=STRING), subject.encode(row)) == (
        0.0,
        None,
    )


def test_proto2_defaults_and_required_fields_hold(registry):
    register(
        registry,
        "message M { required int32 id = 1; optional string s = 2 [default = 'x']; optional int32 n = 3; }",
        syntax="proto2",
    )
    subject = pinned(registry)
    assert read(subject, subject.encode((1, None, None))) == (1, "x", None)
    with pytest.raises(BadRecord, match="required"):
        subject.encode((None, "a", 1))


def test_a_full_name_picks_a_message_and_records_say_which_they_hold(registry):
    registry.register(
        "id", Schema("PROTOBUF", 'syntax = "proto3"; package a; message Id { int64 n = 1; }')
    )
    text = 'package a.b; import "id.proto"; message First {} message Outer { message Inner { Id id = 1; } }'
    schema_id = register(registry, text, (Reference("id.proto", "id", 1),))
    data = pinned(registry, schema_full_name="a.b.Outer.Inner").encode(({"n": 3},))
    assert data == frame(schema_id) + b"\4\2\0" + b"\x0a\2\x08\3"
    assert read(codec("PROTOBUF", registry, ID=struct(N=BIGINT)), data) == ({"N": 3},)
    with pytest.raises(Rejected, match=r"did you mean a\.b\.Outer\?"):
        inferred(registry, schema_full_name="a.b.Outr")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("message M {\n int32 a = 1 }", "line 3 of the schema needs ;, but has }"),
        ("message M { Missing a = 1; }", "Missing"),
        ("message M { int32 a = 1; int32 b = 1; }", "duplicate"),
        ("message M { int32 a = 99999999999; }", "out of range"),
        (
            'import "other.proto"; message A { Other b = 1; }',
            "other.proto, which is not among its references",
        ),
        ("message M { M next = 1; }", "M contains itself"),
        ("/* open", "needs a message"),
        ("option a = {", "needs ;, but has the end"),
    ],
)
def test_an_invalid_schema_is_refused_by_name(registry, text, cause):
    register(registry, text)
    with pytest.raises(Rejected, match=cause):
        inferred(registry)


def test_nesting_is_bounded(registry):
    register(registry, "message M {" * 10_000)
    with pytest.raises(LimitExceeded):
        inferred(registry)


def test_nulls_are_defaults_unless_a_representation_is_chosen():
    subject = codec("PROTOBUF_NOSR", N=INTEGER, S=STRING, A=ArrayType(INTEGER), R=struct(N=INTEGER))
    assert read(subject, subject.encode((None,) * 4)) == (0, "", [], None)
    with pytest.raises(BadRecord, match="column A: Protobuf cannot hold a NULL"):
        subject.encode((1, "", [None], None))


def test_an_unsigned_number_past_bigint_is_refused_and_not_wrapped(registry):
    data = (
        frame(register(registry, "message M { uint64 n = 1; }")) + b"\0\x08" + b"\xff" * 9 + b"\1"
    )
    assert read(codec("PROTOBUF", registry, N=BIGINT), data).endswith(
        f"column N: {2**64 - 1} does not fit BIGINT"
    )


def test_our_own_schema_gives_its_columns_back(registry):
    columns = side(
        Format("PROTOBUF", schema_full_name="shop.Order"),
        A_B=MapType(STRING, ArrayType(DecimalType(9, 3))),
        AB=ArrayType(struct(AT=TIMESTAMP)),
    )
    register_schema(columns, registry)
    assert inferred(registry, schema_full_name="shop.Order") == columns.fields
