"""Bringing a node to the definitions in a file."""

import pytest

from tailrace.client.protocol import ApplyRequest
from tailrace.errors import Rejected
from tailrace.tools.applying import apply
from tests.support.waiting import eventually_equal

FILE = """
SET 'auto.offset.reset' = 'earliest';
DEFINE topic = 'a';
CREATE TYPE amount AS INT;
CREATE STREAM a (n amount, m INT) WITH (KAFKA_TOPIC='${topic}', FORMAT='JSON', PARTITIONS=1);
ASSERT TOPIC a;
CREATE STREAM b AS SELECT n FROM a WHERE n > 0;
CREATE VIEW v AS SELECT n FROM b;
CREATE DATABASE shop;
CREATE TABLE shop.landed (n Int32) ENGINE = MergeTree ORDER BY n;
CREATE MATERIALIZED VIEW landing TO shop.landed AS SELECT N AS n FROM streams.a;
"""
INSERT = "INSERT INTO b SELECT n FROM a WHERE n < 0;"
COLUMNAR = """
CREATE DATABASE d; USE d;
CREATE NAMED COLLECTION east AS kafka_group_name = 'g';
CREATE FUNCTION twice AS x -> x * 2;
CREATE TABLE t (id BIGINT, day Date, note TEXT DEFAULT 'a;b' COMMENT 'c', INDEX i day TYPE minmax)
  ENGINE = HaMergeTree ORDER BY (id) TTL day + INTERVAL 50 YEAR SETTINGS old_parts_lifetime = 9;
CREATE TABLE u (id Int64, v UInt32, s String) ENGINE = HaUniqueMergeTree(v) ORDER BY id UNIQUE KEY id;
CREATE TABLE k (id Int64) ENGINE = HaKafka(east) SETTINGS kafka_topic_list = 'k',
  kafka_format = 'JSONEachRow', kafka_max_block_size = 100;
CREATE TABLE whole AS t ENGINE = Distributed(default, d, t);
CREATE TABLE ones ENGINE = Log AS SELECT 1 AS one;
CREATE MATERIALIZED VIEW fill TO u AS SELECT id, 1 AS v FROM k;
CREATE MATERIALIZED VIEW own ENGINE = MergeTree ORDER BY id AS SELECT id FROM t;
CREATE MATERIALIZED VIEW hourly REFRESH EVERY 1 HOUR ENGINE = Memory AS SELECT max(v) FROM u;
CREATE VIEW doubled AS SELECT twice(id), COUNT(*) FROM u GROUP BY id;
CREATE DICTIONARY names (id Int64, s String) PRIMARY KEY id SOURCE(CLICKHOUSE(TABLE u DB d))
  LAYOUT(COMPLEX_KEY_HASHED()) LIFETIME(60);
"""


@pytest.fixture
def actions(client):
    def run(sql, **flags):
        steps = apply(client.engine, ApplyRequest(sql, **flags), client.session)
        changes = [step for step in steps if step.action not in ("keep", "await")]
        return [f"{s.action} {s.subject}" + (s.note and f": {s.note}") for s in changes]

    return run


def test_a_file_is_applied_once_and_changes_need_leave(client, actions):
    def refused(sql, reason):
        before = client.engine.catalog
        with pytest.raises(Rejected, match=reason):
            actions(sql)
        assert client.engine.catalog is before

    refused(FILE + "DROP STREAM a;", "line 12 is no definition")
    planned = actions(FILE, dry_run=True)
    assert (len(planned), client.engine.catalog.sources) == (7, {})
    assert actions(FILE) == planned
    assert actions(FILE.replace("CREATE STREAM", "create or replace\nstream")) == []
    client.sql("INSERT INTO a VALUES (1, 10);")
    eventually_equal(lambda: client.sql("SELECT * FROM shop.landed"), [(1,)])

    changed = FILE.replace("n > 0", "n > 1").replace("n Int32", "n Int32, m Int32")
    changed = changed.replace("N AS n", "N AS n, m")
    refused(changed, "the file changes stream B, materialized view default.landing, so nothing")
    assert actions(changed, replace=True) == [
        "replace stream B",
        "alter table shop.landed: new column m",
        "replace materialized view default.landing: query",
    ]
    client.sql("INSERT INTO a VALUES (2, 20);")
    eventually_equal(lambda: client.sql("SELECT * FROM shop.landed ORDER BY n"), [(1, 0), (2, 20)])
    changed = changed.replace("MergeTree ORDER BY n", "MergeTree ORDER BY (m, n)")
    client.sql("INSERT INTO a VALUES (3, 30);")
    assert actions(changed, replace=True) == [
        "replace table shop.landed: ORDER BY, by copying the rows"
    ]
    client.sql("INSERT INTO a VALUES (4, 40);")
    landed = [(1, 0), (2, 20), (3, 30), (4, 40)]
    eventually_equal(lambda: client.sql("SELECT * FROM shop.landed ORDER BY n"), landed)
    assert actions(changed + INSERT) == ["create a query into B"]
    assert actions(changed + INSERT) == []
    refused(changed + INSERT.replace("0", "1"), "does not have INSERTQUERY")
    refused(changed.replace("landing", "other"), "which has filled shop.landed")
    retyped = actions(changed.replace("amount AS INT", "amount AS BIGINT"), dry_run=True)
    assert retyped == ["replace type AMOUNT", "replace stream A"]

    assert actions("") == []
    assert actions("", drop=True)[1:] == [
        "drop materialized view default.landing",
        "drop view V",
        "drop stream B",
        "drop stream A",
        "drop type AMOUNT",
    ]
    assert client.sql("SELECT count() FROM shop.landed") == [(4,)]


def test_columnar_objects_are_altered_where_they_can_be(client, actions):
    assert len(actions(COLUMNAR)) == 13
    assert actions(COLUMNAR.replace("BIGINT", "Int64").replace("COUNT(", "count (")) == []
    client.sql("INSERT INTO d.t VALUES (1, '2030-01-01', 'x'); INSERT INTO d.u VALUES (1, 1, 's')")
    file = COLUMNAR

    def change(old, new, **flags):
        nonlocal file
        file = file.replace(old, new)
        # Only the statements that differ, since each comparison takes a trial table.
        some = [each for each in file.split(";\n") if new in each or "AS t ENGINE" in each]
        done = actions(";".join(["USE d", *some]), **flags)
        return [each.replace(" d.", " ") for each in done]

    assert change("day Date,", "day Date, n Int8 CODEC(ZSTD),") == [
        "alter table t: new column n",
        "alter table whole: new column n",
    ]
    assert change("old_parts_lifetime = 9", "max_parts_in_total = 999 COMMENT 'T'") == [
        "alter table t: setting max_parts_in_total, old_parts_lifetime",
        "alter table t: comment",
    ]
    assert change("id Int64, v UInt32, s String", "id Int64, s String, v UInt32", replace=True) == [
        "replace table u: place of column s"
    ]
    assert "replace table t: column note" in change("TEXT DEFAULT 'a;b'", "TEXT", replace=True)
    assert change("TYPE minmax", "TYPE set(9)", replace=True) == [
        "replace table t: index i",
        "alter table t: new index i",
    ]
    assert change("50 YEAR", "60 YEAR", replace=True) == ["replace table t: TTL"]
    assert change("size = 100", "size = 200", replace=True) == [
        "replace table k: setting kafka_max_block_size"
    ]
    assert change("1 HOUR", "2 HOUR") == ["alter materialized view hourly: schedule"]
    assert change("max(v) FROM u", "max(v) FROM u WHERE id", replace=True) == [
        "replace materialized view hourly: query"
    ]
    assert change("x * 2", "x + x", replace=True) == ["replace function twice: body"]
    assert change("COUNT(*)", "sum(v)", replace=True) == ["replace view doubled: query"]
    assert change("LIFETIME(60)", "LIFETIME(9)", replace=True) == [
        "replace dictionary names: query"
    ]
    assert change("d, t)", "d, t, id)", replace=True)[0].startswith("replace table whole: ENGINE")
    for old, new in (
        ("HaKafka(east)", "Kafka(east)"),
        ("KEY id;", "KEY s;"),
        ("TO u", "TO t"),
    ):
        with pytest.raises(Rejected, match="cannot be changed in place"):
            actions(file.replace(old, new), replace=True, drop=True)

    file = file.replace(" n Int8 CODEC(ZSTD),", "")
    assert actions(file) == []
    assert actions(file, drop=True) == ["drop table d.t: column n", "drop table d.whole: column n"]
    assert client.sql("SELECT id, note FROM d.t") == [(1, "x")]
    assert len(actions("CREATE DATABASE d", drop=True)) == 12
    assert client.sql("SHOW TABLES FROM d") == []
