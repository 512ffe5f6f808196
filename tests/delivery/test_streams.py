"""Views over `streams.<name>`."""

import struct
from decimal import Decimal
from types import SimpleNamespace

import msgspec
import pytest

from tailrace import schema as sql
from tailrace.delivery.reading.streams import Shard, StreamReader
from tailrace.errors import Rejected
from tailrace.formats import Side, open_codec
from tailrace.log import Batch, Record
from tailrace.schema import Column, DeadLetter, Format, Source
from tailrace.sources.reader import SourceReader
from tests.support.topics import write
from tests.support.warehouse import Rebuilding

UNIQUE = "HaUniqueMergeTree ORDER BY id UNIQUE KEY id"
ORDERS = (Column("ID", sql.INTEGER, "key"), Column("N", sql.BIGINT), Column("NAME", sql.STRING))


def declare(line, kind, columns=ORDERS, format="JSON"):
    line.log.create_topic(line.topic, 2)
    line.plant.sources["ORDERS"] = source = Source(
        name="ORDERS",
        kind=kind,
        columns=columns,
        topic=line.topic,
        partitions=2,
        key_format=Format("KAFKA", wrapped=False),
        value_format=Format(format),
    )
    return source


def change(line, *changes):
    keys = [id if id is None else struct.pack(">i", id) for id, _ in changes]
    line.send(*(value for _, value in changes), keys=keys)


def test_a_view_over_a_stream_starts_at_the_beginning_and_appends(own_line):
    line = own_line
    declare(line, "STREAM")
    change(line, (1, {"n": 1}), (1, {"n": 2, "name": "a"}), (2, None), (None, {"n": 3}))
    line.create_target(
        "id Nullable(Int32), n Int32, name String, at Int64",
        "SELECT id, n, name, _offset AS at FROM streams.orders",
    )
    change(line, (3, b"{"), (4, {"n": 2**40}), (5, {"n": 5}))
    line.expect([(1, 1, "", 0), (1, 2, "a", 1), (5, 5, "", 6), (None, 3, "", 3)])
    line.expect_letters(
        [(f"{line.database}.load", 4), (f"{line.database}.load", 5)], "source, offset"
    )
    assert line.plant.warehouse.views_over("ORDERS") == [f"{line.database}.load"]


def test_a_view_waits_while_a_table_that_it_looks_in_lacks_rows(own_line, monkeypatch):
    line, warehouse = own_line, own_line.plant.warehouse
    declare(line, "STREAM")
    line.sql("CREATE TABLE known (id Int32) ENGINE = MergeTree ORDER BY id")
    line.create_target(select="SELECT id FROM streams.orders WHERE id IN (SELECT id FROM known)")
    rebuilding = Rebuilding([warehouse.catalog.tables[line.database, "known"].id])
    monkeypatch.setattr(warehouse.incomplete, "_replicas", rebuilding)
    change(line, (1, {"n": 1}))
    line.expect_error("being rebuilt", "load")
    line.sql("INSERT INTO known VALUES (1)")
    rebuilding.clear()
    line.expect_ids([1])


def test_a_view_over_a_table_follows_updates_deletes_and_its_filter(own_line):
    line = own_line
    declare(line, "TABLE")
    line.create_target(
        "id Int32, share Int64",
        "SELECT id, intDiv(100, n) AS share FROM streams.orders WHERE n > 0",
        UNIQUE,
    )
    change(line, *((id, {"n": 1}) for id in range(1, 6)))
    line.expect([(id, 100) for id in range(1, 6)])
    change(line, (1, {"n": 2}), (2, None), (3, {"n": 0}), (4, {"n": None}), (None, {"n": 1}))
    line.expect([(1, 50), (5, 100)])
    change(line, (1, None), (1, {"n": 4}), (2, {"n": 5}), (2, None), (3, {"n": 10}), (5, b"{"))
    line.expect([(1, 25), (3, 10), (5, 100)])
    line.expect_letters([(9,), (15,)], "offset")


@pytest.mark.parametrize(
    ("own", "shares_target", "expected"),
    [
        (0, False, {1: "deleted", 2: 20}),
        (0, True, {1: 11, 2: 20}),
        (1, False, {1: 11}),
        (2, False, {}),
    ],
)
def test_a_shard_has_the_keys_whose_current_records_are_in_its_partitions(
    own_line, own, shares_target, expected
):
    source, registry = declare(own_line, "TABLE"), own_line.plant.registry
    written = [(0, 1, b'{"n": 10}'), (0, 2, b'{"n": 20}'), (1, 1, b'{"n": 11}'), (1, 3, b"{")]
    batch = Batch.of(
        [Record("t", p, at, at, id.to_bytes(4), value) for at, (p, id, value) in enumerate(written)]
    )
    (old, _, new, _), _ = SourceReader(source, registry).changes(batch)
    sources = SimpleNamespace(moved=lambda *_: {0: [new, old], 2: [new, old]})
    shard = Shard(own.__eq__, lambda: shares_target)
    reading = StreamReader(source, {}, registry, sources, shard).read(batch)
    assert expected == {
        change.key[0]: "deleted" if at in reading.tombstones else change.row[1]
        for at, change in enumerate(reading.payloads)
        if reading.counts.get(at, 1)
    }
    assert list(reading.failures) == ([3] if own == 1 else [])


def test_a_failing_update_leaves_the_one_before_it_in_the_same_block(own_line):
    line = own_line
    declare(line, "TABLE")
    change(line, (1, {"n": 1}), (1, {"n": 2}), (1, {"n": 2**40}))
    line.create_target("id Int32, n Int32, name String", "SELECT * FROM streams.orders", UNIQUE)
    line.expect([(1, 2, "")])
    line.expect_letters([(2,)], "offset")
    with pytest.raises(Rejected, match="an old record could overwrite a newer one"):
        line.sql("SYSTEM REPLAY DEAD LETTERS load")


@pytest.mark.parametrize("format", ["JSON", "AVRO", "PROTOBUF"])
def test_every_type_of_a_stream_arrives_whole(own_line, format):
    line = own_line
    columns = (
        Column("ID", sql.INTEGER, "key"),
        Column("PRICE", sql.DecimalType(6, 2)),
        Column("DAY", sql.DATE),
        Column("AT", sql.TIMESTAMP),
        Column("DATA", sql.BYTES),
        Column("TAGS", sql.ArrayType(sql.STRING)),
        Column("SIZES", sql.MapType(sql.STRING, sql.DOUBLE)),
        Column("WHO", sql.StructType((sql.Field("OK", sql.BOOLEAN),))),
        Column("TRACE", sql.BYTES, "headers", "trace"),
    )
    source = declare(line, "STREAM", columns, format)
    row = (Decimal("12.50"), 19000, 1700000000123, b"\xff", ["a"], {"x": 1.5}, {"OK": True})
    value = open_codec(Side.value_of(source), line.plant.registry).encode(row)
    line.send(value, keys=[struct.pack(">i", 7)], headers=[[("trace", b"t")]])
    line.create_target(
        "id Int32, price Decimal(6, 2), day Date, at DateTime64(3, 'UTC'), data String, "
        "tags Array(String), sizes Map(String, Float64), ok Bool, trace String",
        "SELECT id, price, day, at, hex(DATA) AS data, tags, sizes, who.ok AS ok, trace "
        "FROM streams.orders",
    )
    expected = Decimal("12.5"), "2022-01-08", "2023-11-14 22:13:20.123", "FF", ["a"], {"x": 1.5}
    line.expect([(7, *expected, True, "t")], "SELECT * FROM target")


def test_a_view_that_cannot_mirror_a_table_is_refused_with_the_reason(own_line):
    line = own_line
    declare(line, "TABLE")
    engines = {
        "plain": "HaMergeTree ORDER BY id",
        "good": UNIQUE,
        "by_n": "HaUniqueMergeTree ORDER BY id UNIQUE KEY (id, n)",
        "by_rest": "HaUniqueMergeTree ORDER BY id UNIQUE KEY id % 10",
        "moving": "HaUniqueMergeTree PARTITION BY n ORDER BY id UNIQUE KEY id",
        "versioned": "HaUniqueMergeTree('{shard}', '{replica}', n) ORDER BY id UNIQUE KEY id",
    }
    for name, engine in engines.items():
        line.sql(f"CREATE TABLE {name} (id Int32, n Int64) ENGINE = {engine}")
    simple = "SELECT id, n FROM streams.orders"
    for target, select, reason in [
        ("plain", simple, "must be a HaUniqueMergeTree"),
        ("by_n", simple, "the UNIQUE KEY uses n"),
        ("by_rest", simple, "is its key column ID"),
        ("moving", simple, "an update of n would move a row"),
        ("versioned", simple, "would ignore an update that lowers n"),
        ("good", "SELECT id, sum(n) AS n FROM streams.orders GROUP BY id", "GROUP BY"),
        ("good", "SELECT DISTINCT id, n FROM streams.orders", "DISTINCT"),
        ("good", f"{simple} LIMIT 5", "LIMIT"),
        ("good", f"{simple} WHERE id IN (SELECT id FROM plain)", "a subquery"),
        ("good", f"{simple} WHERE (id, n) IN plain", "with in,"),
        ("good", f"{simple} ARRAY JOIN [1, 2] AS x", "a JOIN"),
        ("good", "SELECT id, sum(ID) OVER () AS n FROM streams.orders", "a window function"),
        ("good", f"{simple} WHERE n > toInt64(now())", r"now\(\) can change"),
        ("good", "SELECT N AS id, ID AS n FROM streams.orders", "is its key column ID"),
        ("good", "SELECT ID % 2 AS id, n FROM streams.orders", "is its key column ID"),
    ]:
        with pytest.raises(Rejected, match=f"cannot keep .* equal to table ORDERS: .*{reason}"):
            line.sql(f"CREATE MATERIALIZED VIEW load TO {target} AS {select}")


def test_a_row_moves_between_partitions_when_keys_are_unique_in_the_whole_table(own_line):
    line = own_line
    declare(line, "TABLE")
    line.create_target(
        "id Int32, n Int64",
        "SELECT id, n FROM streams.orders",
        "HaUniqueMergeTree PARTITION BY n ORDER BY id UNIQUE KEY id "
        "SETTINGS partition_level_unique_keys = 0",
    )
    change(line, (1, {"n": 1}), (2, {"n": 1}))
    line.expect([(1, 1), (2, 1)])
    change(line, (1, {"n": 2}), (2, None))
    line.expect([(1, 2)])


def test_a_streaming_querys_dead_letter_shows_once_and_is_not_replayed(own_line):
    line, plant = own_line, own_line.plant
    source = f"{line.database}.CSAS_1"
    letter = DeadLetter(
        source=source,
        topic="t",
        partition=1,
        offset=5,
        timestamp=9,
        key=None,
        raw=b"?",
        reason="no",
    )
    write(plant.log, plant.config.node.internal("dead-letters"), [msgspec.json.encode(letter)])
    expected = [(source, "t", 1, 5, None, "?", "no")]
    line.expect_letters(expected, "source, topic, partition, offset, key, raw, reason")
    with pytest.raises(Rejected, match="a streaming query's dead letters cannot be replayed"):
        line.sql("SYSTEM REPLAY DEAD LETTERS CSAS_1")
