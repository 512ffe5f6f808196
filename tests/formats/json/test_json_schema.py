import json

import pytest

from tailrace.errors import BadRecord, Rejected
from tailrace.formats import Schema, Side, infer_fields, open_codec
from tailrace.formats.registry.interface import Reference
from tailrace.schema import BIGINT, BOOLEAN, DOUBLE, INTEGER, STRING, ArrayType, Format, MapType
from tests.support.formats import codec, fields, read, struct


def register(registry, properties, references=(), **more):
    text = json.dumps({"type": "object", "properties": properties, **more})
    return registry.register("orders-value", Schema("JSON", text, references))


def pinned(registry, schema_id):
    format = Format("JSON_SR", schema_id=schema_id)
    columns = infer_fields("orders", format, registry, is_key=False)
    return open_codec(Side("orders", format, columns), registry)


def test_columns_are_inferred_through_references_and_combinations(registry):
    registry.register("place", Schema("JSON", '{"properties": {"city": {"type": "string"}}}'))
    properties = {
        "id": {"type": ["null", "integer"]},
        "at": {"$ref": "place.json"},
        "sizes": {"type": "array", "items": {"$ref": "#/$defs/size"}},
        "flags": {"type": "object", "additionalProperties": {"type": "boolean"}},
        "both": {
            "allOf": [{"$ref": "place.json"}, {"properties": {"n": {"$ref": "#/$defs/size"}}}]
        },
        "first": {"type": "integer", "connect.type": "int16", "connect.index": 0},
    }
    register(
        registry,
        properties,
        (Reference("place.json", "place", 1),),
        **{"$defs": {"size": {"type": "number"}}},
    )
    assert infer_fields("orders", Format("JSON_SR"), registry, is_key=False) == fields(
        FIRST=INTEGER,
        ID=BIGINT,
        AT=struct(CITY=STRING),
        SIZES=ArrayType(DOUBLE),
        FLAGS=MapType(STRING, BOOLEAN),
        BOTH=struct(CITY=STRING, N=DOUBLE),
    )


def test_a_schema_that_contains_itself_is_refused(registry):
    register(registry, {"next": {"$ref": "#"}})
    with pytest.raises(Rejected, match="contains itself"):
        infer_fields("orders", Format("JSON_SR"), registry, is_key=False)


def test_a_union_is_a_struct_with_a_field_for_each_branch(registry):
    subject = pinned(registry, register(registry, {"v": {"type": ["string", "integer"]}}))
    row = ({"connect_union_field_0": None, "connect_union_field_1": 5},)
    assert subject.encode(row) == b'\0\0\0\0\1{"v":5}'
    assert read(subject, subject.encode(row)) == row


def test_nulls_are_written_as_the_registered_schema_allows(registry):
    text = {"type": "string"}
    properties = {"id": text, "note": text, "kind": text | {"default": "plain"}}
    subject = pinned(registry, register(registry, properties, required=["id"]))
    assert subject.encode_batch([("a", None, None)]) == (
        [b'\0\0\0\0\1{"id":"a","kind":"plain"}'],
        {},
    )
    with pytest.raises(BadRecord, match="column id: the schema does not allow NULL"):
        subject.encode((None, "x", "y"))


def test_a_message_with_no_frame_is_refused():
    assert "does not start with a zero byte" in read(codec("JSON_SR", V=INTEGER), b'     {"V":1}')


@pytest.mark.parametrize(
    ("reference", "target"),
    [
        ("#count", {"$anchor": "count"}),
        ("#count", {"$id": "#count"}),
        ("count.json", {"$id": "https://example.com/shop/count.json"}),
        ("https://example.com/shop/count.json", {"$id": "count.json"}),
        ("urn:shop:count", {"$id": "urn:shop:count"}),
        ("https://example.com/shop/order.json#/$defs/default", {}),
    ],
)
def test_a_ref_may_name_an_id_or_an_anchor(registry, reference, target):
    spec = {
        "$id": "https://example.com/shop/order.json",
        "properties": {"id": {"$ref": reference}},
        "$defs": {"default": target | {"type": "integer"}},
    }
    registry.register("orders-value", Schema("JSON", json.dumps(spec)))
    assert infer_fields("orders", Format("JSON_SR"), registry, is_key=False) == fields(ID=BIGINT)
