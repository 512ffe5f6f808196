"""No statement takes rows from a table that lacks some, whichever way it reaches the table."""

import pytest

from tailrace.errors import Unavailable
from tests.support.waiting import eventually_equal
from tests.support.warehouse import Rebuilding, Sql

TABLE = "ENGINE = MergeTree ORDER BY n"
DEFINITIONS = f"""
CREATE DATABASE d; USE d;
CREATE TABLE short (n UInt64) {TABLE};
CREATE TABLE other (n UInt64) {TABLE};
INSERT INTO short VALUES (1); INSERT INTO other VALUES (1), (2);
CREATE VIEW above AS SELECT n FROM short WHERE n > {{least:UInt64}};
CREATE FUNCTION total AS () -> (SELECT count() FROM short);
CREATE DICTIONARY names (n UInt64, m UInt64) PRIMARY KEY n
  SOURCE(CLICKHOUSE(QUERY 'SELECT n, n AS m FROM d.short')) LAYOUT(FLAT()) LIFETIME(0);
CREATE TABLE listed (n UInt64, m UInt64) ENGINE = Dictionary(d.names);
CREATE TABLE filled (n UInt64, m UInt64 DEFAULT dictGet('d.names', 'm', n)) {TABLE};
CREATE TABLE aliased (n UInt64, m UInt64 ALIAS dictGet('d.names', 'm', n)) {TABLE};
CREATE TABLE copy (n UInt64) {TABLE};
CREATE MATERIALIZED VIEW daily REFRESH EVERY 1 YEAR TO copy EMPTY AS SELECT n FROM short;
CREATE TABLE events (n UInt64) ENGINE = Null;
CREATE MATERIALIZED VIEW joined TO other AS SELECT n FROM events JOIN short USING n;
CREATE MATERIALIZED VIEW onward TO aliased AS SELECT n FROM short
"""


@pytest.fixture(scope="module")
def sql(executor):
    sql = Sql(executor)
    sql(*DEFINITIONS.split(";"))
    short = executor.warehouse.catalog.tables["d", "short"]
    executor.warehouse.incomplete.watch(Rebuilding([short.id]))
    return sql


@pytest.mark.parametrize(
    "statement",
    [
        f"CREATE TABLE made {TABLE} AS SELECT * FROM short",
        f"CREATE OR REPLACE TABLE other {TABLE} AS SELECT * FROM short",
        "CREATE TABLE made ENGINE = HaUniqueMergeTree ORDER BY n UNIQUE KEY n AS SELECT * FROM short",
        "CREATE TEMPORARY TABLE passing AS SELECT * FROM short",
        "CREATE TABLE cloned CLONE AS short",
        f"CREATE MATERIALIZED VIEW populated {TABLE} POPULATE AS SELECT n FROM short",
        f"CREATE MATERIALIZED VIEW yearly REFRESH EVERY 1 YEAR {TABLE} AS SELECT n FROM short",
        "INSERT INTO other SELECT * FROM short",
        "INSERT INTO other VALUES ((SELECT count() FROM short))",
        "INSERT INTO events VALUES (1)",
        "INSERT INTO filled (n) VALUES (1)",
        "DELETE FROM other WHERE n NOT IN (SELECT n FROM short)",
        "UPDATE other SET n = 1 WHERE n IN short",
        "ALTER TABLE other DELETE WHERE n NOT IN d.short",
        "ALTER TABLE filled UPDATE m = (SELECT count() FROM short) WHERE 1",
        "ALTER TABLE other ATTACH PARTITION tuple() FROM short",
        "ALTER TABLE other REPLACE PARTITION tuple() FROM d.short",
        "ALTER TABLE short MOVE PARTITION tuple() TO TABLE other",
        "SELECT 1 IN short",
        "SELECT * FROM merge('^sho')",
        "SELECT * FROM above(least = 0)",
        "SELECT total()",
        "SELECT dictGet('names', 'm', 1)",
        "SELECT dictHas(d.names, 1)",
        "SELECT * FROM dictionary('d.names')",
        "SELECT * FROM names",
        "SELECT * FROM listed",
        "SELECT m FROM aliased",
        "SELECT * FROM daily",
        "SELECT * FROM copy",
        "SYSTEM REFRESH VIEW daily",
        "SYSTEM RELOAD DICTIONARY names",
    ],
)
def test_what_would_take_its_rows_is_refused(sql, statement):
    with pytest.raises(Unavailable, match="being rebuilt"):
        sql(statement)


def test_what_takes_none_of_its_rows_goes_on(sql):
    sql(
        "INSERT INTO short VALUES (2)",
        "ALTER TABLE short DELETE WHERE n = 2",
        "CREATE TABLE alike AS short",
        f"CREATE TABLE blank {TABLE} EMPTY AS SELECT * FROM short",
        f"CREATE TABLE IF NOT EXISTS alike {TABLE} AS SELECT * FROM short",
        "CREATE VIEW later AS SELECT * FROM short",
        "CREATE MATERIALIZED VIEW following TO alike AS SELECT n FROM short",
        "INSERT INTO short VALUES (3)",
    )
    assert sql("WITH short AS (SELECT * FROM alike) SELECT * FROM short") == [(3,)]


def test_a_refresh_waits_for_the_rows_unless_its_user_has_stopped_it(sql, warehouse, monkeypatch):
    def status_once(*rebuilding):
        warehouse.incomplete.watch(Rebuilding(rebuilding))
        warehouse.refreshes.update()
        return sql("SELECT status FROM system.view_refreshes WHERE view = 'daily'")[0][0]

    monkeypatch.setattr(warehouse.store, "loads_views_stopped", True)
    short = warehouse.catalog.tables["d", "short"].id
    eventually_equal(status_once, "Scheduled")
    eventually_equal(lambda: status_once(short), "Disabled")
    eventually_equal(status_once, "Scheduled")
    eventually_equal(lambda: status_once(short), "Disabled")
    sql("SYSTEM STOP VIEW daily")
    assert [status_once(), status_once(short)] == ["Disabled"] * 2
