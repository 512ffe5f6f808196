"""Views below a HaKafka table: fan-out, chains, virtual columns, tombstones and failures."""

import pytest

from tailrace.errors import TailraceError
from tests.support.waiting import eventually

UNIQUE = "HaUniqueMergeTree ORDER BY id UNIQUE KEY id"


def test_the_documented_ddl_lands_messages(line):
    line.log.create_topic(line.topic, 2)
    line.sql(
        f"""CREATE TABLE usage_in ON CLUSTER default (`ts` Int64, `service` String, `cpu` Float64)
        ENGINE = HaKafka('/tailrace/{line.database}.usage_in/{{shard}}', '{{replica}}')
        SETTINGS kafka_broker_list = '{line.brokers}', kafka_topic_list = '{line.topic}',
        kafka_group_name = '{line.group}', kafka_format = 'JSONEachRow',
        kafka_row_delimiter = '\\n'"""
    )
    line.create_target(
        "ts Int64, service String, cpu Float64",
        "SELECT ts, service, cpu FROM usage_in",
        "HaMergeTree('{shard}', '{replica}') PARTITION BY toDate(ts) ORDER BY service",
    )
    line.send({"ts": 1700000000, "service": "api", "cpu": 0.5}, b"{broken")
    line.send({"ts": 1800000000, "service": "db", "cpu": 2}, partition=1)
    line.expect([(1700000000, "api", 0.5), (1800000000, "db", 2)])
    line.expect_letters(
        [(f"{line.database}.usage_in", line.topic, 0, 1, "{broken")],
        "source, topic, partition, offset, raw",
    )


def test_a_table_with_no_brokers_reads_the_nodes_own_topics(own_line):
    own_line.create()
    own_line.send_ids([1, 2])
    own_line.expect_ids([1, 2])


def test_nothing_is_consumed_until_a_view_is_attached(line):
    line.create_source()
    line.send_ids([1, 2, 3])
    line.expect_status("lag_messages", 3)
    assert line.status("is_consuming") == 0
    line.create_target()
    line.expect_ids([1, 2, 3])


def test_a_value_that_fails_in_a_chained_view_is_one_dead_letter_and_lands_nowhere(line):
    line.create_source("id Int32, n String")
    line.send(*({"id": i, "n": "abc" if i == 7 else str(i)} for i in range(20)))
    line.sql("SYSTEM STOP CONSUME source")
    line.create_target("id Int32, n String")
    line.sql("CREATE TABLE sums (odd UInt8, n UInt64) ENGINE = HaSummingMergeTree ORDER BY odd")
    line.sql(
        "CREATE MATERIALIZED VIEW summing TO sums AS "
        "SELECT id % 2 AS odd, toUInt32(n) AS n FROM target"
    )
    line.sql(
        "CREATE MATERIALIZED VIEW kinds ENGINE = HaAggregatingMergeTree ORDER BY tuple() AS "
        "SELECT uniqExactState(id) AS ids FROM source"
    )
    line.sql("SYSTEM START CONSUME source")

    line.expect_ids(set(range(20)) - {7})
    line.expect([(0, 90), (1, 93)], "SELECT odd, sum(n) FROM sums GROUP BY odd ORDER BY odd")
    line.expect([(19,)], "SELECT uniqExactMerge(ids) FROM kinds")
    [(offset, reason)] = eventually(line.letters)
    assert offset == 7
    assert reason.startswith(f"view {line.database}.summing: Cannot parse string 'abc' as UInt32")


def test_a_view_that_receives_no_rows_does_not_run(own_line):
    line = own_line
    line.create_source(kafka_max_block_size=1)
    line.sql("CREATE TABLE step (id Int32) ENGINE = Null")
    line.create_target(select="SELECT min(id) AS id FROM step")
    line.sql("CREATE MATERIALIZED VIEW onward TO step AS SELECT id FROM source WHERE id > 1")
    line.send_ids([1, 2])
    line.expect_ids([2])


def test_two_views_may_share_a_target_and_a_null_table_may_be_a_step(own_line):
    line = own_line
    line.create_source()
    line.sql("CREATE TABLE step (id Int32) ENGINE = Null")
    line.create_target(select="SELECT id + 100 AS id FROM step")
    line.sql("CREATE MATERIALIZED VIEW direct TO target AS SELECT id FROM source")
    line.sql("CREATE MATERIALIZED VIEW onward TO step AS SELECT id FROM source WHERE id > 1")
    line.send_ids([1, 2])
    line.expect_ids([1, 2, 102])


@pytest.mark.parametrize(
    ("given", "wanted", "good", "bad"),
    [
        ("Int64", "UInt16", 65535, 70000),
        ("Nullable(Int64)", "Int32", -5, 2**31),
        ("String", "UInt8", "255", "256"),
        ("Float64", "Int8", -128, 128.0),
        ("Float64", "Float32", 0.5, 1e300),
        ("Int64", "DateTime", 1700000000, 1700000000000),
        ("Int64", "DateTime64(3)", 1700000000, 1700000000000),
        ("Float64", "Decimal(5, 2)", 1.239, 1000.0),
        ("Date32", "Date", "2024-01-01", "1960-01-01"),
        ("Array(Int32)", "Array(UInt8)", [1], [1, -1]),
    ],
)
def test_a_view_does_not_wrap_a_value_to_fit_its_target(own_line, given, wanted, good, bad):
    line = own_line
    line.create_source(f"id Int32, x {given}")
    line.create_target(f"id Int32, x {wanted}")
    line.send({"id": 1, "x": good}, {"id": 2, "x": bad})
    line.expect_letters(
        [(1, f"view {line.database}.load: column x: the value does not fit {wanted}")]
    )
    line.expect_ids([1])


@pytest.mark.parametrize("at", ["0", "_offset"])
def test_a_default_that_fails_is_one_dead_letter_and_its_block_lands(own_line, at):
    line = own_line
    line.create_source("s String, id Int32 MATERIALIZED toInt32(s)")
    line.send({"s": "1"}, {"s": "abc"}, {"s": "3"})
    line.create_target("id Int32, at UInt64", f"SELECT id, {at} AS at FROM source")
    line.expect_ids([1, 3])
    line.expect_letters([(1, 1)], "offset, reason LIKE '%Cannot parse string ''abc''%'")


def test_a_constraint_of_the_target_turns_away_only_its_own_rows(own_line):
    line = own_line
    line.create_source()
    line.create_target("id Int32, CONSTRAINT odd CHECK id % 2 = 1")
    line.send_ids(range(6))
    line.expect_ids([1, 3, 5])
    line.expect_letters([(0,), (2,), (4,)], "offset")


def test_only_the_messages_that_fail_are_dead_letters_though_others_hold_their_value(own_line):
    line, bad = own_line, {20: "x", 21: "y", 45: "x"}
    line.create_source("id Int32, n String, note String")
    notes = dict.fromkeys((30, 44), "x")
    line.send(*({"id": id, "n": bad.get(id, "1"), "note": notes.get(id, "")} for id in range(60)))
    line.create_target("id Int32, m UInt32", "SELECT id, toUInt32(n) AS m FROM source")
    line.expect_ids(set(range(60)) - set(bad))
    line.expect_letters(list(bad.items()), "offset, extract(reason, '''(.)''')")


def test_a_value_that_fails_only_when_it_is_stored_is_a_dead_letter(own_line):
    line = own_line
    line.create_source()
    line.create_target(engine="HaMergeTree PARTITION BY intDiv(1, id) ORDER BY id")
    line.send_ids([2, 0, 3])
    line.expect_ids([2, 3])
    line.expect_letters([(1,)], "offset")


def test_all_rows_of_a_message_share_its_virtual_columns(line):
    line.create_source(
        "id Int32, twice Int32 MATERIALIZED id * 2, at UInt64 ALIAS _offset + 1", partitions=2
    )
    line.create_target(
        "id Int32, twice Int32, at UInt64, topic String, part UInt64, key String, content String, "
        "ms Int64, seconds Int64, names Array(String), values Array(String)",
        "SELECT *, twice, at, _topic AS topic, _partition AS part, _key AS key, "
        "_content AS content, toUnixTimestamp64Milli(_timestamp_ms) AS ms, "
        "toInt64(_timestamp) AS seconds, _headers.name AS names, _headers.value AS values "
        "FROM source",
    )
    two, ms = '{"id":1}\n{"id":2}', 1_797_000_000_123
    headers = [[("h", b"v")], [], []]
    keys = [b"k", b"bad", None]
    line.send(
        two.encode(),
        b"?",
        b'{"id":3}',
        keys=keys,
        partition=1,
        timestamps=[ms] * 3,
        headers=headers,
    )
    line.expect(
        [
            (1, 2, 1, line.topic, 1, "k", two, ms, ms // 1000, ["h"], ["v"]),
            (2, 4, 1, line.topic, 1, "k", two, ms, ms // 1000, ["h"], ["v"]),
            (3, 6, 3, line.topic, 1, "", '{"id":3}', ms, ms // 1000, [], []),
        ]
    )


def test_virtual_columns_stay_with_their_rows_in_a_large_block(own_line):
    line = own_line
    line.create_source(
        "id Int32, pad String", kafka_max_block_size=200_000, stream_flush_interval_ms=1000
    )
    line.send(*(b'{"id":%d,"pad":"%b"}' % (i, b"x" * 120) for i in range(200_000)))
    line.create_target("id Int32, at UInt64", "SELECT id, _offset AS at FROM source")
    line.expect([(200_000, 200_000)], "SELECT count(), countIf(id = at) FROM target")


@pytest.mark.parametrize("flag", ["_tombstone", "_content = ''"])
def test_a_view_turns_a_tombstone_into_a_delete_and_others_never_see_it(line, flag):
    line.create_source("name String")
    line.sql("SYSTEM STOP CONSUME source")
    line.create_target(
        "id Int32, name String",
        f"SELECT toInt32(_key) AS id, name, {flag} AS _delete_flag_ FROM source",
        UNIQUE,
    )
    line.sql(
        "CREATE MATERIALIZED VIEW names ENGINE = MergeTree ORDER BY name AS SELECT name FROM source"
    )
    line.sql("SYSTEM START CONSUME source")
    line.send({"name": "a"}, {"name": "b"}, None, {"name": "c"}, keys=[b"1", b"2", b"1", b"2"])
    line.expect([(2, "c")])
    line.expect([("a",), ("b",), ("c",)], "SELECT name FROM names ORDER BY name")
    line.send(None, {"name": "d"}, keys=[b"2", b"1"])
    line.expect([(1, "d")])
    assert line.letters() == []


def test_a_tombstone_after_a_delete_event_does_not_revive_the_key(own_line):
    line = own_line
    line.create_source("name String")
    line.create_target(
        "id Int32, name String",
        "SELECT toInt32(_key) AS id, name, JSONHas(_content, 'gone') AS _delete_flag_ FROM source",
        UNIQUE,
    )
    line.send({"name": "a"}, {"gone": 1}, None, {"name": "b"}, keys=[b"1", b"1", b"1", b"2"])
    line.expect([(2, "b")])


@pytest.mark.parametrize("block_size", [1, 100])
def test_versions_decide_between_rows_at_any_block_size(own_line, block_size):
    line = own_line
    line.create_source("id Int32, v UInt32, gone UInt8", kafka_max_block_size=block_size)
    rows = [(1, 5, 0), (1, 4, 0), (2, 5, 1), (2, 4, 0), (3, 9, 0), (3, 0, 1), (3, 1, 0)]
    line.send(*({"id": id, "v": v, "gone": gone} for id, v, gone in rows))
    line.create_target(
        "id Int32, v UInt32",
        "SELECT id, v, gone AS _delete_flag_ FROM source",
        "HaUniqueMergeTree('{shard}', '{replica}', v) ORDER BY id UNIQUE KEY id",
    )
    line.expect([(1, 5), (3, 1)])


def test_adding_a_column_and_a_view_while_running_loses_and_doubles_nothing(line):
    line.create(kafka_max_block_size=5, kafka_partition_num=0)
    line.send_ids(range(100))
    eventually(lambda: line.sql("SELECT * FROM target"))
    line.sql("ALTER TABLE target ADD COLUMN name String")
    line.sql("ALTER TABLE target ADD INDEX names name TYPE set(10)")
    line.sql("ALTER TABLE source ADD COLUMN name String")
    line.sql("ALTER TABLE load MODIFY QUERY SELECT id, name FROM source")
    line.sql(
        "CREATE MATERIALIZED VIEW more ENGINE = MergeTree ORDER BY id AS SELECT * FROM source WHERE id > 99"
    )
    line.send({"id": 100, "name": "new"})
    line.expect([*((id, "") for id in range(100)), (100, "new")])
    line.expect([(100, "new")], "SELECT * FROM more")


def test_a_target_that_cannot_take_parts_is_refused(own_line):
    own_line.create_source()
    with pytest.raises(TailraceError, match="a Memory table cannot take messages exactly once"):
        own_line.create_target(engine="Memory")
