"""Definitions as ByteHouse and ClickHouse take them."""

import pytest

from tailrace.errors import Rejected, Unsupported
from tailrace.warehouse.session import Request

COLUMNS = "(k UInt32, day Date, ver UInt8)"
PLAIN = f"{COLUMNS} ENGINE = HaUniqueMergeTree PARTITION BY day ORDER BY k UNIQUE KEY k"
VERSIONED = PLAIN.replace("MergeTree", "MergeTree(ver)")
WAIT = "max_insert_wait_seconds_for_unique_table_leader"


def test_bytehouses_tuning_is_taken_with_a_notice(sql):
    for statement, name in {
        f"CREATE TABLE t {PLAIN} SETTINGS ha_unique_a = 1": "ha_unique_a",
        f"CREATE TABLE u {PLAIN} SETTINGS ha_unique_a = 1, index_granularity = 7": "ha_unique_a",
        "ALTER TABLE t MODIFY SETTING ha_unique_b = 1": "ha_unique_b",
        f"SET {WAIT} = 3": WAIT,
        f"INSERT INTO t SETTINGS {WAIT} = 3 VALUES (1, 0, 0)": WAIT,
    }.items():
        sql.execute(statement, request := Request())
        assert request.warnings == [f"ByteHouse's setting {name} has no effect here."]
    assert sql(f"SELECT k FROM t SETTINGS {WAIT} = 1", settings={WAIT: 3}) == [(1,)]
    assert "index_granularity = 7" in sql.create_statement("u")


def test_the_partitions_expression_can_be_the_version(sql):
    engine = "HaUniqueMergeTree('/t', 'r', toDate(at))"
    definition = f"""(k Int8, at DateTime('UTC')) ENGINE = {engine} PARTITION BY toDate(at)
        ORDER BY k UNIQUE KEY k SETTINGS partition_level_unique_keys = 0"""
    sql(
        f"CREATE TABLE t {definition}",
        "INSERT INTO t VALUES (1, '2020-01-02 09:00:00'), (2, '2020-01-02 09:00:00'), (3, '2020-01-02 09:00:00')",
        "INSERT INTO t VALUES (1, '2020-01-01 09:00:00'), (2, '2020-01-02 08:00:00')",
        "DELETE FROM t WHERE k = 3",
    )
    assert sql("SELECT * FROM t ORDER BY k") == [
        (1, "2020-01-02 09:00:00"),
        (2, "2020-01-02 08:00:00"),
    ]
    assert engine in sql.create_statement("t")
    assert "_tailrace" not in sql.create_statement("t")
    with pytest.raises(Rejected, match="the partition's expression"):
        sql(f"CREATE TABLE u {definition.replace('toDate', 'toYear', 1).replace('/t', '/u')}")


def test_a_sample_holds_current_rows_of_some_keys(sql):
    sql(
        f"CREATE TABLE t {PLAIN} SAMPLE BY intHash32(k)",
        *(f"INSERT INTO t SELECT number, 0, {ver} FROM numbers(1000)" for ver in (1, 2)),
    )
    halves = [sql(f"SELECT k, ver FROM t SAMPLE 1/2 OFFSET {at}") for at in ("0", "1/2")]
    assert all(halves)
    assert sorted(halves[0] + halves[1]) == [(k, 2) for k in range(1000)]
    assert "SAMPLE BY intHash32(k)" in sql.create_statement("t")
    with pytest.raises(Unsupported, match="only the key's columns"):
        sql(f"CREATE TABLE u {PLAIN} SAMPLE BY ver")


def test_attached_rows_come_back_but_lose_to_later_writes(sql):
    sql(
        f"CREATE TABLE t {PLAIN}",
        f"CREATE TABLE u {PLAIN}",
        "INSERT INTO t VALUES (1, 0, 1), (2, 0, 1), (3, 0, 1)",
        "DELETE FROM t WHERE k = 3",
        "ALTER TABLE t DETACH PARTITION '1970-01-01'",
        "INSERT INTO t VALUES (2, 0, 2)",
        "ALTER TABLE t ATTACH PARTITION '1970-01-01'",
    )
    assert sql("SELECT k, ver FROM t ORDER BY k") == [(1, 1), (2, 2)]
    sql("ALTER TABLE t MOVE PARTITION '1970-01-01' TO TABLE u")
    assert sql("SELECT k, ver FROM u ORDER BY k") == [(1, 1), (2, 2)]
    assert sql("SELECT k FROM t") == []


def test_a_table_with_a_version_takes_parts_only_for_empty_partitions(sql):
    detach, attach = (
        f"ALTER TABLE t {verb} PARTITION '1970-01-01'" for verb in ("DETACH", "ATTACH")
    )
    move = "ALTER TABLE u MOVE PARTITION '1970-01-01' TO TABLE t"
    sql(
        f"CREATE TABLE t {VERSIONED}",
        f"CREATE TABLE u {VERSIONED}",
        "INSERT INTO u VALUES (1, 0, 5)",
    )
    sql(move, detach, attach, "INSERT INTO t VALUES (1, 0, 4)")
    assert sql("SELECT k, ver FROM t") == [(1, 5)]
    sql(detach, "INSERT INTO t VALUES (1, 0, 1)", "INSERT INTO u VALUES (1, 0, 1)")
    for statement in (attach, move):
        with pytest.raises(Unsupported, match="only for empty partitions"):
            sql(statement)
