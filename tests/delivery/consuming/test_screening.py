"""Failures that are foreseen cost no trial runs, and no good message is taken for one."""

import random

import pytest

from tailrace.delivery.consuming.writer import Writer
from tailrace.errors import TailraceError
from tailrace.warehouse.names import literal
from tailrace.warehouse.staging.screening import unparsable
from tests.support.waiting import eventually_equal

SIZE = 1000
SOURCE = "id Int32, s String, d Int32, kind String"


def message(id):
    """One in ten has bad text, and another a zero. Those of a kind are half of each."""
    return {
        "id": id,
        "s": "n/a" if id % 10 == 3 else "7",
        "d": id % 10,
        "kind": "ab"[id % 20 // 10],
    }


@pytest.mark.parametrize(
    ("select", "fails", "reason"),
    [
        (
            "toUInt8(s) + 1 AS d FROM source WHERE kind = 'a'",
            [3],
            "Cannot parse the text in toUInt8(s)",
        ),
        ("if(kind = 'a', 0, CAST(s AS Int8)) AS d FROM source", [13], "Cannot parse"),
        (
            "intDiv(1, d) AS d, 1.5 % source.d AS f FROM source",
            [0, 10],
            "Division",
        ),
        ("d FROM source WHERE NOT throwIf(d = 4, 'four')", [4, 14], "four"),
        ("d * 30 AS d FROM source", [9, 19], "column d: the value does not fit UInt8"),
        pytest.param("s AS d FROM source", [3, 13], "column d: the value", marks=pytest.mark.soak),
    ],
)
def test_just_the_messages_that_fail_are_refused(line, monkeypatch, select, fails, reason):
    searches = []
    monkeypatch.setattr(
        Writer, "_search", lambda _, block, span: searches.append(span) or span.stop
    )
    line.create_source(SOURCE, kafka_max_block_size=SIZE, stream_flush_interval_ms=60_000)
    line.send(*map(message, range(2 * SIZE)))
    line.create_target("id Int32, d UInt8, f Float64", f"SELECT id, {select}")
    letters = f"FROM system.dead_letters WHERE source = '{line.database}.source'"
    failing = [id for id in range(2 * SIZE) if id % 20 in fails]
    eventually_equal(
        lambda: [int(at) for (at,) in line.sql(f"SELECT offset {letters} ORDER BY 1")], failing
    )
    [(given,)] = line.sql(f"SELECT DISTINCT reason {letters}")
    assert given.startswith(f"view {line.database}.load: {reason}")
    kinds = [kind for kind in "ab" if f"WHERE kind = '{kind}'" in select] or "ab"
    landed = [(id,) for id in range(2 * SIZE) if id not in failing and message(id)["kind"] in kinds]
    eventually_equal(lambda: line.sql("SELECT id FROM target ORDER BY id"), landed)
    assert searches == []


@pytest.mark.parametrize("count", [20, pytest.param(600, marks=pytest.mark.soak)])
def test_text_that_is_taken_for_unparsable_does_fail(plant, count):
    chance = random.Random(1)
    pieces = [*"+-.,: eTZx/", "1", "09", "2020-01-31", "10:00:00", "9" * 21, "inf", "Jan", "::"]
    texts = ["".join(chance.choices(pieces, k=chance.randrange(4))) for _ in range(count)]
    plain = (
        "toUInt8 toInt64 toFloat32 toDate toDateTime toUUID toIPv4 toIPv6 parseDateTimeBestEffort"
    )
    scaled = "toDecimal64", "toDateTime64", "parseDateTime64BestEffort"
    with plant.warehouse.store.connect() as connection:
        for function, more in [(f, []) for f in plain.split()] + [(f, ["2"]) for f in scaled]:
            rows = f"(SELECT DISTINCT arrayJoin([{', '.join(map(literal, texts))}]) AS s)"
            refused = connection.rows(
                f"SELECT s FROM {rows} WHERE {unparsable(function, ['s', *more])}"
            )
            assert refused
            for (text,) in refused:
                operands = ", ".join([f"materialize({literal(text)})", *more])
                with pytest.raises(TailraceError):
                    print(function, repr(text), connection.rows(f"SELECT {function}({operands})"))
