from io import BytesIO

import fastavro
import pytest

from tailrace.delivery.reading import avro_limits
from tailrace.delivery.reading.avro_limits import check_container, check_schema


def record(*types, name="Row"):
    fields = [{"name": f"f{n}", "type": kind} for n, kind in enumerate(types)]
    return {"type": "record", "name": name, "fields": fields}


def array(items):
    return {"type": "array", "items": items}


@pytest.mark.parametrize("codec", ["deflate", "bzip2", "xz"])
def test_a_container_may_inflate_only_up_to_the_limit(codec, monkeypatch):
    def container(rows):
        stream = BytesIO()
        fastavro.writer(stream, record("string"), [{"f0": "x" * 20_000}] * rows, codec)
        return stream.getvalue()

    monkeypatch.setattr(avro_limits, "MAX_INFLATED_BYTES", 50_000)
    check_container(container(2))
    with pytest.raises(ValueError, match="more than the limit of 50,000 bytes"):
        check_container(container(3))


@pytest.mark.parametrize(
    "schema",
    [
        record(array("null")),
        record(["null", {"type": "map", "values": array({"type": "null"})}]),
        record(record("null", name="Nothing"), array("Nothing")),
        record(array({"type": "fixed", "name": "None", "size": 0})),
    ],
)
def test_an_array_that_could_claim_any_length_is_refused(schema):
    check_schema(
        fastavro.parse_schema(record(array(["null", "int"]), array(record("int", name="A"))))
    )
    with pytest.raises(ValueError, match="items hold nothing"):
        check_schema(fastavro.parse_schema(schema))
