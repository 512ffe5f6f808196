"""What users see of subqueries, views and DELETE: keys, dialects, limits and refusals."""

from collections import Counter

import pytest

from tailrace.engine.dialects import Chooser
from tailrace.errors import LimitExceeded, Rejected
from tailrace.query.cursor import Tombstone
from tailrace.sql.script import split
from tests.support.waiting import eventually_equal

SETTINGS = {"ksql.query.push.max.state.bytes": 1_000_000}
SHOP = """
SET 'auto.offset.reset' = 'earliest';
CREATE TABLE users (id INT PRIMARY KEY, city STRING, tags ARRAY<STRING>)
  WITH (KAFKA_TOPIC='users', VALUE_FORMAT='JSON', PARTITIONS=2);
CREATE STREAM sales (user_id INT KEY, total INT)
  WITH (KAFKA_TOPIC='sales', VALUE_FORMAT='JSON', PARTITIONS=3);
INSERT INTO users VALUES (1, 'Oslo', ARRAY['a', 'b']), (2, 'Lima', ARRAY['c']), (3, NULL, NULL);
INSERT INTO sales VALUES (1, 10), (1, 30), (2, 5);
"""


@pytest.fixture
def shop(client):
    client.sql(SHOP)
    return client


def becomes(client, query, rows):
    eventually_equal(lambda: sorted(client.sql(query), key=repr), sorted(rows, key=repr))


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("SELECT id FROM users ORDER BY city DESC", [(1,), (2,), (3,)]),
        ("SELECT total FROM sales ORDER BY total DESC LIMIT 2 OFFSET 1", [(10,), (5,)]),
        ("SELECT COUNT(*), MAX(total) FROM sales WHERE total > 99", [(0, None)]),
        ("WITH s AS (SELECT * FROM sales) SELECT SUM(total) FROM s", [(45,)]),
        ("(SELECT id FROM users) EXCEPT (SELECT user_id FROM sales)", [(3,)]),
        ("SELECT n FROM (SELECT total + 1 AS n FROM sales) WHERE n < 9", [(6,)]),
        ("SELECT city FROM users u, sales WHERE u.id = user_id + 0 AND total = 5", [("Lima",)]),
        ("SELECT EXPLODE(tags) FROM users WHERE id = 1", [("a",), ("b",)]),
        ("SELECT user_id, COUNT(*) FROM sales GROUP BY 1 ORDER BY 2", [(2, 1), (1, 2)]),
        ("SELECT COUNT(*) FROM sales GROUP BY 1", [(3,)]),
        (
            "SELECT b.total FROM sales a JOIN sales b ON a.user_id = b.user_id AND a.total < b.total "
            "AND b.ROWTIME BETWEEN a.ROWTIME AND a.ROWTIME + INTERVAL '1' MINUTE",
            [(30,)],
        ),
        (
            "SELECT UNIX_TIMESTAMP(FROM_UNIXTIME(0) + INTERVAL '30' DAY - INTERVAL '1' SECOND) "
            "FROM users LIMIT 1",
            [(2_591_999_000,)],
        ),
        ("SELECT city AS c, COUNT(*) FROM users WHERE id = 3 GROUP BY c", [(None, 1)]),
        (
            "SELECT 1 AS over, 2 AS union, 3 AS order, 4 rank FROM users rows LIMIT 1",
            [(1, 2, 3, 4)],
        ),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_pull_query_takes_any_select(shop, query, rows):
    assert shop.sql(query) == rows


def test_names_anywhere_choose_the_dialect(shop):
    shop.sql("CREATE TABLE facts (n Int32) ENGINE = HaMergeTree ORDER BY n")
    shop.sql(
        "INSERT INTO facts VALUES (1), (2); CREATE VIEW odd AS SELECT n FROM facts WHERE n % 2"
    )
    assert shop.sql("WITH sales AS (SELECT * FROM odd) SELECT toString(n) FROM sales") == [("1",)]
    assert shop.sql("SELECT (SELECT toInt32(max(ID)) FROM streams.users)") == [(3,)]
    shop.sql("DELETE FROM facts WHERE n = 1; DROP VIEW odd")
    assert shop.sql("SELECT EXTRACT(DAY FROM toDate(n)) FROM facts") == [(3,)]
    shop.sql("DROP TABLE facts")


def test_a_view_is_a_named_select_that_guards_what_it_reads(shop):
    shop.sql("CREATE VIEW spent AS SELECT user_id, SUM(total) AS total FROM sales GROUP BY user_id")
    assert shop.sql("SELECT total FROM spent WHERE user_id = 1") == [(40,)]
    assert [row[0] for row in shop.sql("SHOW VIEWS")] == ["SPENT"]
    assert [row[0] for row in shop.sql("DESCRIBE spent")] == ["USER_ID", "TOTAL"]
    assert shop.engine.log.topic("SPENT") is None
    with pytest.raises(Rejected, match="DROP VIEW SPENT"):
        shop.sql("DROP STREAM sales")
    with pytest.raises(Rejected, match="read itself"):
        shop.sql("CREATE OR REPLACE VIEW spent AS SELECT * FROM spent")
    shop.sql("CREATE TABLE best AS SELECT user_id FROM spent ORDER BY total DESC LIMIT 1")
    shop.sql("DROP VIEW spent; INSERT INTO sales VALUES (2, 50)")
    becomes(shop, "SELECT * FROM best", [(2,)])


def test_delete_writes_tombstones_that_results_follow(shop):
    shop.sql("CREATE TABLE cities AS SELECT COUNT(*) AS n, MIN(city) AS first FROM users")
    becomes(shop, "SELECT * FROM cities", [(3, "Lima")])
    gone = "DELETE FROM users WHERE id IN (SELECT user_id FROM sales WHERE total < 9)"
    assert shop.sql(gone) == "Deleted 1 row."
    becomes(shop, "SELECT * FROM cities", [(2, "Oslo")])
    assert shop.sql("DELETE FROM users") == "Deleted 2 rows."
    becomes(shop, "SELECT * FROM cities", [(0, None)])
    for target, words in ("sales", "is a stream"), ("cities", "delete from its sources"):
        with pytest.raises(Rejected, match=words):
            shop.sql(f"DELETE FROM {target}")


def test_an_insert_of_several_rows_writes_all_or_none(shop):
    with pytest.raises(Rejected, match="needs its key"):
        shop.sql("INSERT INTO users (id) VALUES (7), (NULL)")
    assert shop.sql("SELECT COUNT(*) FROM users") == [(3,)]


def test_the_key_need_not_be_selected_once(shop):
    shop.sql("CREATE TABLE none AS SELECT city FROM users")
    shop.sql("CREATE TABLE twice AS SELECT id, id AS again FROM users")
    shop.sql("CREATE TABLE alone AS SELECT id FROM users")
    shop.sql("DELETE FROM users WHERE id = 2")
    becomes(shop, "SELECT * FROM none", [("Oslo",), (None,)])
    becomes(shop, "SELECT * FROM twice", [(1, 1), (3, 3)])
    becomes(shop, "SELECT * FROM alone", [(1,), (3,)])


def test_null_is_a_group_or_a_dead_letter_if_the_key_cannot_hold_it(shop):
    counts = "AS SELECT city, COUNT(*) AS n FROM users GROUP BY city"
    shop.sql(f"CREATE TABLE held WITH (KEY_FORMAT='JSON') {counts}")
    shop.sql(f"CREATE TABLE lost WITH (KEY_FORMAT='KAFKA') {counts}")
    becomes(shop, "SELECT * FROM held", [("Oslo", 1), ("Lima", 1), (None, 1)])
    becomes(shop, "SELECT * FROM lost", [("Oslo", 1), ("Lima", 1)])
    letters = "SELECT DISTINCT reason LIKE '%KAFKA cannot hold this NULL%' FROM system.dead_letters"
    becomes(shop, f"{letters} WHERE source LIKE '%LOST%'", [(1,)])
    shop.sql("DELETE FROM users WHERE id > 1")
    becomes(shop, "SELECT * FROM held", [("Oslo", 1)])


def test_a_push_query_takes_back_a_row_whose_key_it_does_not_show(shop):
    cursor = shop.open(
        "SELECT total FROM sales ORDER BY total LIMIT 2 EMIT CHANGES", reset="earliest"
    )
    shown = Counter()

    def follow():
        for row in cursor.fetch():
            shown[row[0]] += -1 if isinstance(row, Tombstone) else 1
        return sorted(shown.elements())

    eventually_equal(follow, [5, 10])
    shop.sql("INSERT INTO sales VALUES (3, 1)")
    eventually_equal(follow, [1, 5])
    cursor.close()


def test_a_total_of_records_that_cannot_be_read_is_an_error_and_not_zero(shop):
    shop.sql(
        "CREATE TABLE wrong (id BIGINT PRIMARY KEY, n INT) WITH (KAFKA_TOPIC='users', VALUE_FORMAT='JSON')"
    )
    with pytest.raises(Rejected, match="no record can be read"):
        shop.sql("SELECT COUNT(*) FROM wrong")


def test_explain_says_which_state_grows(shop):
    plan = shop.sql("EXPLAIN SELECT COUNT(DISTINCT total) FROM sales EMIT CHANGES")
    assert "without bound" in plan


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("SELECT CASE WHEN total > 9 THEN EXPLODE(ARRAY[1, 2]) END FROM sales", "CASE"),
        ("SELECT RANK() OVER (ORDER BY city) FROM users", "add QUALIFY"),
        ("SELECT SUM(id) OVER (ORDER BY ROWTIME) FROM users", "use GROUP BY"),
        ("SELECT * FROM users a JOIN users b ON a.id < b.id", "needs an equality"),
        ("SELECT * FROM users WHERE EXISTS (SELECT 1 FROM sales WHERE total > id)", "write a join"),
        ("SELECT * FROM " + "(SELECT * FROM " * 200 + "users" + ")" * 200, "16"),
    ],
    ids=lambda value: value[:50],
)
def test_what_cannot_be_kept_current_is_refused_with_a_way_out(shop, query, words):
    with pytest.raises(Rejected, match=words):
        shop.sql(f"{query} EMIT CHANGES")


def test_a_pull_query_that_holds_too_much_is_refused(shop):
    with pytest.raises(LimitExceeded, match="pull query holds more than 1,000,000 bytes"):
        shop.sql("SELECT EXPLODE(GENERATE_SERIES(1, 9000)) AS n FROM sales ORDER BY n")


def test_a_source_is_found_however_far_into_a_statement():
    (piece,) = split(f"SELECT CASE {'WHEN id = 9 THEN 1 ' * 17_000} END FROM users")
    assert Chooser(lambda name: name == "USERS", lambda _: False).choose(piece) == "ksql"
