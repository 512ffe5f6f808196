"""Change events in orders and formats that a real Debezium cannot be made to give on demand."""

import json
from decimal import Decimal
from io import BytesIO
from random import Random

import fastavro
import pytest

from tailrace.errors import Rejected
from tailrace.formats import Schema
from tailrace.formats.registry.frames import frame
from tailrace.log import Record
from tailrace.tools.importing.importer import Importer
from tailrace.tools.importing.spec import TopicRequest
from tests.support.plans import Local, Planned, final_table
from tests.support.topics import write
from tests.support.waiting import eventually, eventually_equal

SETTINGS = {"ksql.streams.auto.offset.reset": "earliest"}
UNCHANGED = "__debezium_unavailable_value"
COLUMNS = "(id INT PRIMARY KEY, n INT, big STRING)"
NOW = 1_790_000_000_000


def over(topic, format="JSON", more=""):
    return f"WITH (KAFKA_TOPIC='{topic}', FORMAT='{format}', ENVELOPE='DEBEZIUM'{more});"


def event(op, lsn, id=None, header=None, time=NOW, **row):
    after = None if op in "dt" else {"id": id, **row}
    value = {"before": None, "after": after, "op": op, "source": {"lsn": lsn, "ts_ms": time}}
    key = None if id is None else json.dumps({"id": id}).encode()
    return key, json.dumps(value).encode(), [(f"__debezium.{header}", b"{}")] if header else []


def send(client, topic, events):
    client.engine.log.create_topic(topic, 1)
    keys, values, headers = zip(*events, strict=True)
    write(client.engine.log, topic, values, keys, headers=headers)


def rows(client, table="t"):
    return sorted(client.sql(f"SELECT * FROM {table};"))


def history(random, ids, lsns):
    """A table's events, and what it comes to."""
    table, events = {}, []
    for lsn in lsns:
        id, other, kind = random.choice(ids), random.choice(ids), random.random()
        if id not in table:
            table[id] = (lsn, random.choice([None, f"big {lsn}", f"large {lsn}"]))
            events.append(event("c", lsn, id, n=lsn, big=table[id][1]))
            continue
        big = table.pop(id)[1]
        if kind < 0.5 and other not in table and other != id:
            table[other] = (lsn, big)
            events += [gone := event("d", lsn, id, "newkey"), (gone[0], None, [])]
            events.append(event("c", lsn, other, "oldkey", n=lsn, big=big and UNCHANGED))
        elif kind < 0.9:
            table[id] = (lsn, big)
            events.append(event("u", lsn, id, n=lsn, big=big and UNCHANGED))
        else:
            events += [gone := event("d", lsn, id), (gone[0], None, [])]
    return events, [(id, *row) for id, row in table.items()]


@pytest.mark.parametrize("seed", range(2))
def test_any_order_of_partitions_and_any_repeats_give_the_database(client, seed):
    random, events, expected = Random(seed), [], []
    for truncated in (True, False):
        for start in range(0, 600, 6):
            first = (1 if truncated else 10_000) + 5 * start
            some, left = history(random, range(start, start + 6), range(first, first + 25))
            events += some
            expected += [] if truncated else left
        events += [event("t", 5000)] * truncated
    # Each key is a partition of its own here, and Connect sends a part of it twice.
    lanes = {}
    for each in events:
        lanes.setdefault(each[0], []).append(each)
    for lane in lanes.values():
        cut = random.randrange(len(lane) + 1)
        again = next((at for at in range(random.randrange(cut + 1), cut) if lane[at][1]), cut)
        lane[cut:cut] = lane[again:cut]
    turns = [key for key, lane in lanes.items() for _ in lane]
    random.shuffle(turns)
    send(client, "events", [lanes[key].pop(0) for key in turns])
    client.sql(f"CREATE TABLE t {COLUMNS} {over('events')}")
    eventually_equal(lambda: rows(client), sorted(expected))


def test_snapshots_compaction_and_a_restored_database(client):
    send(
        client,
        "events",
        [
            # A transaction that was open during the snapshot has earlier positions.
            event("r", 500, 1, n=0, big="a"),
            event("u", 400, 1, n=1, big=UNCHANGED),
            created := event("c", 600, 2, n=0),
            (created[0], None, []),
            event("c", 700, 3, n=0),
            event("u", 5, 3, time=NOW + 3_600_000, n=1),
            event("u", 800, 4, n=1, big=UNCHANGED),
            (b'{"id":5}', b'{"id":5}', []),
        ],
    )
    client.sql(f"SET 'auto.offset.reset'='latest'; CREATE TABLE lost {COLUMNS} {over('events')}")
    eventually_equal(lambda: rows(client, "lost"), [(1, 1, "a"), (3, 1, None), (4, 1, None)])
    reasons = "SELECT reason FROM system.dead_letters WHERE source LIKE 'CST_LOST%' ORDER BY 1"
    expected = [
        ["big is NULL here: it is unchanged, but no earlier event has its value"],
        ["cannot read the value as JSON: it is not one of Debezium's change events"],
    ]
    eventually_equal(lambda: list(map(list, client.sql(reasons))), expected)


def read(lsn, id, marker="true", commit="null"):
    key, value, headers = event("r", lsn, id, n=lsn)
    source = {"lsn": lsn, "ts_ms": NOW, "snapshot": marker, "sequence": f'[{commit},"{lsn}"]'}
    return key, json.dumps(json.loads(value) | {"source": source}).encode(), headers


@pytest.mark.parametrize(
    ("snapshot", "deleted"),
    [
        ([read(200, 2, "first")], [1, 3]),
        ([read(200, 1, "first"), read(200, 2)], []),
        ([read(200, 2), read(200, 1, "first")], []),
        ([read(200, 2, "first", commit='"190"')], []),
    ],
)
def test_a_first_row_that_no_other_follows_ends_its_snapshot(snapshot, deleted):
    planned = Planned(f"CREATE TABLE t {COLUMNS} {over('events', more=', PARTITIONS=1')}")
    events = [read(100, 1, "first"), read(100, 2), read(100, 3, "last"), *snapshot]
    records = [Record("events", 0, at, NOW + at, *each) for at, each in enumerate(events)]
    disks, clock = {}, [NOW]
    changes = Local(planned, disks, wall_clock=lambda: clock[0]).changes(records)
    assert len(final_table(changes)) == 3
    restarted = Local(planned, disks, wall_clock=lambda: clock[0])
    assert restarted.changes() == []
    clock[0] += 10_000
    assert [(key, row) for key, row, _ in restarted.changes()] == [(key, None) for key in deleted]


def test_a_second_snapshot_replaces_the_table_and_one_of_some_rows_does_not(client):
    # Each with when it was sent. Some come late, as from another partition.
    timed = [
        (1, read(100, 1)),
        (1, read(100, 2)),
        (1, read(100, 3, "last")),
        (2, event("c", 110, 4, n=110)),
        (6, event("c", 190, 5, n=190)),
        (5, read(200, 3, "last_in_data_collection")),
        (1, read(100, 6)),
        (4, read(200, 1)),
        (7, event("c", 195, 7, n=195)),
        (8, read(300, 3, "last", commit='"290"')),
    ]
    client.engine.log.create_topic("events", 1)
    keys, values, _ = zip(*(each for _, each in timed), strict=True)
    write(client.engine.log, "events", values, keys, timestamps=[NOW + at for at, _ in timed])
    client.sql(f"CREATE TABLE t {COLUMNS} {over('events')}")
    expected = [(1, 200, None), (3, 300, None), (5, 190, None), (7, 195, None)]
    eventually_equal(lambda: rows(client), expected)


def test_events_with_no_schema_are_imported_by_their_values(client):
    amount = {"scale": 1, "value": "GQ=="}
    send(client, "bare", [event("c", 1, 7, f=0.5, s="x", amount=amount, tags=[1], empty=None)])
    importer = Importer(client.engine)
    inferred = importer.infer(TopicRequest(topic="bare"), client.session)
    assert "a decimal stays text in base64" in inferred.notes[1]
    importer.create(inferred.spec, client.session)
    expected = [(7, 0.5, "x", "2.5", [1], None)]
    columns = "id, f, s, toString(amount), tags, empty"
    eventually_equal(lambda: client.sql(f"SELECT {columns} FROM bare"), expected)
    client.sql("DROP TABLE bare_rows CASCADE; DROP TABLE bare")


def test_a_stream_has_a_row_for_each_event(client):
    gone = event("d", 3, 1)
    changes = [event("c", 1, 1, n=1, big="a"), event("u", 2, 1, n=2, big=UNCHANGED), gone]
    send(client, "events", [*changes, (gone[0], None, []), event("t", 4)])
    client.sql(f"CREATE STREAM s (id INT KEY, n INT, big STRING) {over('events')}")
    assert client.sql("SELECT * FROM s;") == [
        (1, 1, "a", "INSERT", []),
        (1, 2, None, "UPDATE", ["BIG"]),
        (1, None, None, "DELETE", []),
        (None, None, None, "TRUNCATE", []),
    ]


def test_a_time_with_no_schema_is_never_guessed(client):
    send(client, "events", [event("c", 1, 1, at=NOW * 1000 + 9), event("c", 2, 2, at=NOW)])
    client.sql(f"CREATE TABLE times (id INT PRIMARY KEY, at TIMESTAMP) {over('events')}")
    eventually_equal(lambda: rows(client, "times"), [(1, NOW)])
    reasons = "SELECT reason FROM system.dead_letters WHERE source LIKE 'CST_TIMES%'"
    assert "ENCODINGS" in eventually(lambda: client.sql(reasons))[0][0]


def test_what_would_give_a_wrong_table_is_refused(client):
    send(client, "events", [event("c", 1, 1, n=1)])
    client.sql(f"CREATE TABLE t {COLUMNS} {over('events')}")
    plain = "WITH (KAFKA_TOPIC='events', FORMAT='JSON');"
    for statement, words in {
        f"CREATE TABLE u {COLUMNS} {plain}": "holds Debezium's change events",
        f"CREATE TABLE u (n INT PRIMARY KEY, id INT) {over('events')}": r"primary key is \(ID\)",
        f"CREATE TABLE u {COLUMNS} {over('events', 'DELIMITED')}": "one of JSON",
        "INSERT INTO t VALUES (1, 2, 'a');": "follows a database",
        "DELETE FROM t;": "follows a database",
    }.items():
        with pytest.raises(Rejected, match=words):
            client.sql(statement)


def test_an_added_column_is_filled_and_a_drop_leaves_only_the_events(client):
    send(client, "events", [event("c", 1, 1, n=1, big="a", more=7)])
    client.sql(f"CREATE TABLE t (id INT PRIMARY KEY, n INT) {over('events')}")
    eventually_equal(lambda: rows(client), [(1, 1)])
    client.sql(f"CREATE OR REPLACE TABLE t {COLUMNS} {over('events')}")
    eventually_equal(lambda: rows(client), [(1, 1, "a")])
    client.sql("ALTER TABLE t ADD COLUMN more INT;")
    eventually_equal(lambda: rows(client), [(1, 1, "a", 7)])
    client.sql("DROP TABLE t;")
    assert [t.name for t in client.engine.log.topics() if t.name[0] != "_"] == ["events"]


def record(name, **fields):
    listed = [{"name": field, "type": of} for field, of in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def test_avro_gives_the_columns_and_their_logical_types(client):
    row = record(
        "Value",
        id="int",
        total={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        free=["null", record("VariableScaleDecimal", scale="int", value="bytes")],
        at=["null", {"type": "long", "connect.name": "io.debezium.time.NanoTimestamp"}],
        day={"type": "int", "connect.name": "io.debezium.time.Date"},
        big=["null", "string"],
    )
    source = record("Source", ts_ms="long", lsn=["null", "long"])
    value = record(
        "Envelope", before=["null", row], after=["null", "Value"], source=source, op="string"
    )

    def framed(side, schema, datum):
        id = client.engine.registry.register(f"avro-{side}", Schema("AVRO", json.dumps(schema)))
        fastavro.schemaless_writer(body := BytesIO(), schema, datum)
        return frame(id) + body.getvalue()

    def change(op, lsn, id, big):
        free = {"scale": 3, "value": b"\x01\x00"}
        after = {"id": id, "total": Decimal("-1.25"), "free": free, "at": NOW * 10**6 + 5}
        after = None if op == "d" else after | {"day": 3, "big": big}
        datum = {"before": None, "after": after, "source": {"ts_ms": NOW, "lsn": lsn}, "op": op}
        return framed("key", record("Key", id="int"), {"id": id}), framed("value", value, datum), []

    changes = ("c", 1, 2, None), ("d", 2, 2, None), ("c", 3, 1, "a"), ("u", 4, 1, UNCHANGED)
    send(client, "avro", [change(*each) for each in changes])
    client.sql(f"CREATE TABLE t {over('avro', 'AVRO')}")
    expected = [(1, Decimal("-1.25"), Decimal("0.256"), NOW, 3, "a")]
    eventually_equal(lambda: rows(client), expected)
    types = [str(column.type) for column in client.engine.catalog.sources["T"].columns]
    assert types == ["INTEGER", "DECIMAL(6, 2)", "DECIMAL(76, 38)", "TIMESTAMP", "DATE", "STRING"]


def test_protobuf_gives_the_columns(client):
    texts = {
        "key": "message Key { int32 id = 1; }",
        "value": """message Envelope {
            Value before = 1; Value after = 2; Source source = 3; string op = 4;
            message Value { int32 id = 1; optional string big = 2; }
            message Source { int64 lsn = 1; } }""",
    }
    heads = {
        side: frame(
            client.engine.registry.register(
                f"proto-{side}", Schema("PROTOBUF", 'syntax = "proto3"; ' + text)
            )
        )
        + b"\0"
        for side, text in texts.items()
    }

    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    def change(op, lsn, id, big=None):
        after = bytes([8, id]) + (field(2, big.encode()) if big else b"")
        body = (b"" if op == b"d" else field(2, after)) + field(3, bytes([8, lsn])) + field(4, op)
        return heads["key"] + bytes([8, id]), heads["value"] + body, []

    changes = (b"c", 1, 2), (b"d", 2, 2), (b"c", 3, 1, "a"), (b"u", 4, 1, UNCHANGED), (b"c", 5, 3)
    send(client, "proto", [change(*each) for each in changes])
    client.sql(f"CREATE TABLE t {over('proto', 'PROTOBUF')}")
    eventually_equal(lambda: rows(client), [(1, "a"), (3, None)])
