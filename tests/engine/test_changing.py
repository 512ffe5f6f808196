"""Replacing what runs, choosing where it starts, and dropping it with all that depends on it."""

import time
from datetime import UTC, datetime

import pytest

from tailrace.errors import Rejected
from tests.support.engine import take
from tests.support.waiting import eventually_equal

SHOP = """
CREATE TABLE users (u INT PRIMARY KEY, name STRING, age INT)
  WITH (KAFKA_TOPIC='users', FORMAT='JSON', PARTITIONS=2);
CREATE TABLE orders (id INT PRIMARY KEY, buyer INT, total INT)
  WITH (KAFKA_TOPIC='orders', FORMAT='JSON', PARTITIONS=2);
CREATE STREAM clicks (page STRING, ms INT) WITH (KAFKA_TOPIC='clicks', FORMAT='JSON', PARTITIONS=2);
INSERT INTO users VALUES (1, 'Ada', 36), (2, 'Bo', 17), (3, 'Cy', 70);
INSERT INTO orders VALUES (10, 1, 5), (11, 1, 7), (12, 2, 9), (13, 3, 1);
"""


@pytest.fixture
def shop(client):
    client.sql(SHOP)
    return client


def becomes(shop, table, rows):
    eventually_equal(lambda: sorted(shop.sql(f"SELECT * FROM {table}")), rows)


def test_a_new_filter_and_column_apply_to_old_rows_and_reach_readers(shop):
    shop.sql("""CREATE TABLE t AS SELECT u, name FROM users WHERE age > 18;
        CREATE TABLE loud AS SELECT u, UCASE(name) FROM t;""")
    becomes(shop, "loud", [(1, "ADA"), (3, "CY")])
    shop.sql("""SET 'auto.offset.reset'='latest';
        CREATE OR REPLACE TABLE t AS SELECT u, age, name FROM users WHERE age < 50;""")
    becomes(shop, "t", [(1, 36, "Ada"), (2, 17, "Bo")])
    shop.sql("INSERT INTO users VALUES (4, 'Di', 20), (1, 'Ada', 51);")
    becomes(shop, "loud", [(2, "BO"), (4, "DI")])


def test_readers_see_old_rows_and_then_new_ones_but_no_partial_sum(shop):
    select = "SELECT name, SUM(total) s {} FROM orders JOIN users ON buyer = u {} GROUP BY name;"
    shop.sql("CREATE TABLE t AS " + select.format("", ""))
    becomes(shop, "t", [("Ada", 12), ("Bo", 9), ("Cy", 1)])
    changes = shop.open("SELECT name, s FROM t EMIT CHANGES;", reset="latest")
    shop.sql("SET 'cache.max.bytes.buffering'='0';")
    shop.sql("CREATE OR REPLACE TABLE t AS " + select.format(", MAX(age)", "WHERE total > 1"))
    becomes(shop, "t", [("Ada", 12, 36), ("Bo", 9, 17)])
    assert sorted(row[:2] for row in take(changes, 3)) == [("Ada", 12), ("Bo", 9), ("Cy", None)]
    changes.close()


def test_the_key_can_change_while_nothing_reads_it(shop):
    shop.sql("CREATE TABLE t AS SELECT buyer, COUNT(*) n FROM orders GROUP BY buyer;")
    becomes(shop, "t", [(1, 2), (2, 1), (3, 1)])
    shop.sql("CREATE OR REPLACE TABLE t AS SELECT name, age FROM users ORDER BY age LIMIT 1;")
    shop.sql("CREATE OR REPLACE TABLE t AS SELECT name, MAX(age) FROM users GROUP BY name;")
    becomes(shop, "t", [("Ada", 36), ("Bo", 17), ("Cy", 70)])


def test_what_a_reader_uses_cannot_change(shop):
    shop.sql("""CREATE TABLE t AS SELECT u, name, age, STRUCT(a := age) s FROM users;
        CREATE TABLE reader AS SELECT u, name, s FROM t; CREATE VIEW v AS SELECT age FROM t;""")
    refused = {
        "u, age, STRUCT(a := age) s FROM users": "column NAME of T, which CTAS_READER",
        "u, 1 name, age, STRUCT(a := age) s FROM users": "column NAME",
        "u, name, age, STRUCT(b := age) s FROM users": "column S",
        "name, COUNT(*) FROM users GROUP BY name": "the key of T",
        "u, name, STRUCT(a := age) s FROM users": "break the view V",
        "u, name, 1 age, s FROM reader": "its own output, through READER",
    }
    for select, reason in refused.items():
        with pytest.raises(Rejected, match=reason):
            shop.sql(f"CREATE OR REPLACE TABLE t AS SELECT {select};")
    shop.sql("""DROP VIEW v; CREATE OR REPLACE TABLE t AS
        SELECT u, name, STRUCT(a := age, b := u) s FROM users WHERE u = 1;""")
    eventually_equal(lambda: shop.sql("SELECT u, s->a, s->b FROM t"), [(1, 36, 1)])
    eventually_equal(lambda: shop.sql("SELECT u, s->a FROM reader"), [(1, 36)])


def test_the_same_select_goes_on_running(shop):
    create = "CREATE OR REPLACE TABLE t AS SELECT u, name FROM users;"
    assert shop.sql(create) == shop.sql(create)


def test_start_at_says_where_streams_are_read_from(shop):
    hour_ago = int(time.time() - 3600)
    for page, age in (("old", 60), ("new", 0), ("new", 0)):
        at = (hour_ago - age) * 1000
        shop.sql(f"INSERT INTO clicks (ROWTIME, page, ms) VALUES ({at}, '{page}', 4);")
    create = "CREATE OR REPLACE TABLE t WITH (START_AT='{}') AS SELECT page, {} FROM clicks GROUP BY page;"
    shop.sql(create.format("earliest", "COUNT(*)"))
    becomes(shop, "t", [("new", 2), ("old", 1)])
    shop.sql(create.format(datetime.fromtimestamp(hour_ago, UTC).isoformat(), "SUM(ms), COUNT(*)"))
    becomes(shop, "t", [("new", 8, 2)])
    shop.sql(create.format("LATEST", "MIN(ms)") + "INSERT INTO clicks VALUES ('next', 1);")
    becomes(shop, "t", [("next", 1)])
    for start, reason in (("soon", "must be 'EARLIEST'"), ("2999-01-01", "in the future")):
        with pytest.raises(Rejected, match=reason):
            shop.sql(create.format(start, "MIN(ms)"))


def test_a_stream_is_not_rebuilt(shop):
    shop.sql("CREATE STREAM s AS SELECT * FROM clicks;")
    with pytest.raises(Rejected, match="a stream cannot be rebuilt"):
        shop.sql("CREATE OR REPLACE STREAM s WITH (START_AT='EARLIEST') AS SELECT * FROM clicks;")


def test_cascade_drops_what_is_computed_from_a_source(shop):
    shop.sql("""CREATE TABLE a AS SELECT u, name FROM users;
        CREATE TABLE b AS SELECT id, name FROM orders JOIN a ON buyer = u;
        CREATE VIEW v AS SELECT name FROM b; CREATE VIEW w AS SELECT * FROM v;
        CREATE VIEW x AS SELECT * FROM orders; CREATE VIEW y AS SELECT * FROM x;""")
    assert "Dropped with it: `A`, `B`, `V`, `W`." in shop.sql(
        "DROP TABLE users DELETE TOPIC CASCADE;"
    )
    shop.sql("DROP VIEW x CASCADE;")
    catalog = shop.engine.catalog
    assert (list(catalog.sources), catalog.queries, catalog.views) == (["ORDERS", "CLICKS"], {}, {})
    assert {t.name for t in shop.engine.log.topics() if t.name[0] != "_"} == {"orders", "clicks"}


def test_cascade_drops_materialized_views_and_keeps_their_targets(shop):
    shop.sql("""CREATE TABLE a AS SELECT u, name FROM users;
        CREATE TABLE names (u Int32, name String) ENGINE = HaUniqueMergeTree ORDER BY u UNIQUE KEY u;
        CREATE MATERIALIZED VIEW naming TO names AS SELECT u, name FROM streams.a;
        CREATE TABLE twin (u INT PRIMARY KEY, x INT) WITH (KAFKA_TOPIC='users', FORMAT='JSON');""")
    with pytest.raises(Rejected, match="also used by TWIN"):
        shop.sql("DROP TABLE users DELETE TOPIC CASCADE;")
    assert shop.engine.warehouse.views_over("A") == ["default.naming"]
    assert "Dropped materialized views: default.naming." in shop.sql("DROP TABLE users CASCADE;")
    assert shop.sql("SELECT name FROM system.tables WHERE name LIKE 'nam%'") == [("names",)]
    shop.sql("DROP TABLE names")


def test_cascade_ends_an_insert_but_keeps_its_target(shop):
    shop.sql("""CREATE STREAM more (page STRING, ms INT)
          WITH (KAFKA_TOPIC='more', FORMAT='JSON', PARTITIONS=1);
        INSERT INTO clicks SELECT * FROM more; DROP STREAM more CASCADE;""")
    catalog = shop.engine.catalog
    assert (list(catalog.sources), catalog.queries) == (["USERS", "ORDERS", "CLICKS"], {})


def test_a_windowed_table_in_avro_is_rebuilt(shop):
    hour = int(time.time()) // 3600 * 3_600_000 - 7_200_000
    for page, later, ms in (("a", 0, 1), ("b", 0, 5), ("a", 3_600_000, 7)):
        shop.sql(f"INSERT INTO clicks (ROWTIME, page, ms) VALUES ({hour + later}, '{page}', {ms});")
    create = """CREATE OR REPLACE TABLE t WITH (START_AT='EARLIEST', FORMAT='AVRO') AS SELECT page, {}
        FROM clicks WINDOW TUMBLING (SIZE 1 HOUR) WHERE ms > {} GROUP BY page;"""
    windows = f"SELECT page, (WINDOWSTART - {hour}) / 3600000, {{}} FROM t"

    def shows(columns, rows):
        eventually_equal(lambda: sorted(shop.sql(windows.format(columns))), rows)

    shop.sql(create.format("COUNT(*) n", 0))
    shows("n", [("a", 0, 1), ("a", 1, 1), ("b", 0, 1)])
    shop.sql(create.format("COUNT(*) n, MAX(ms) slowest", 1))
    shows("n, slowest", [("a", 1, 1, 7), ("b", 0, 1, 5)])
    with pytest.raises(Rejected, match="the value schema is incompatible"):
        shop.sql(create.format("CAST(MIN(ms) AS STRING) n", 5))
