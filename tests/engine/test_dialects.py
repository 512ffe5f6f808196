import pytest

from tailrace.engine.dialects import Chooser
from tailrace.errors import Rejected
from tailrace.sql.script import split


def choose(text):
    chooser = Chooser({"ORDERS", "BOTH"}.__contains__, {"sales", "both"}.__contains__)
    return chooser.choose(next(split(text)))


@pytest.mark.parametrize(
    "text",
    [
        "CREATE STREAM s (a INT) WITH (kafka_topic='s', value_format='JSON')",
        "create table t (engine STRING PRIMARY KEY) with (kafka_topic='t', format='JSON')",
        "CREATE TABLE t WITH (partitions=1) AS SELECT * FROM missing",
        "CREATE OR REPLACE TABLE t AS SELECT a, COUNT(*) FROM orders GROUP BY a",
        "/* FROM sales */ SELECT 'FROM sales', a IS DISTINCT FROM b FROM orders",
        "SELECT * FROM sales EMIT CHANGES",
        "SELECT * FROM ${source}",
        "SELECT * FROM BOTH",
        "INSERT INTO orders VALUES (1)",
        "DROP TABLE IF EXISTS orders",
        "ALTER TABLE orders ADD COLUMN a INT",
        "DESCRIBE orders EXTENDED",
        "DESCRIBE FUNCTION abs",
        "EXPLAIN CTAS_T_1",
        "EXPLAIN SELECT * FROM orders",
        "SET 'auto.offset.reset' = 'earliest'",
        "SHOW TABLES",
        "SELEC 1",
    ],
)
def test_ksql(text):
    assert choose(text) == "ksql"


@pytest.mark.parametrize(
    "text",
    [
        "CREATE TABLE t (a Int32) ENGINE = HaMergeTree ORDER BY a",
        "CREATE TABLE t (a Int32 PRIMARY KEY)",
        "CREATE TABLE t ENGINE = Memory AS SELECT * FROM orders",
        "CREATE TABLE t AS SELECT * FROM sales",
        "CREATE MATERIALIZED VIEW v TO sales AS SELECT * FROM streams.orders",
        "SELECT 1",
        "DESCRIBE streams.orders",
        "SELECT {n:Int32}",
        "SELECT extract(DAY FROM orders) FROM sales",
        "SELECT * FROM streams.orders",
        "SELECT * FROM (SELECT 1)",
        "SELECT * FROM numbers(3)",
        "SELECT * FROM default.both",
        "WITH 1 AS a SELECT a",
        "INSERT INTO sales VALUES ('it\\'s')",
        "DROP TABLE sales",
        "DESCRIBE TABLE sales",
        "EXPLAIN indexes = 1 SELECT * FROM sales",
        "SET max_threads = 1",
        "SHOW TABLES FROM system",
        "SYSTEM STOP CONSUME sales",
    ],
)
def test_clickhouse(text):
    assert choose(text) == "clickhouse"


def test_a_name_that_both_dialects_have_is_not_guessed():
    with pytest.raises(Rejected, match="both names both a columnar table and the stream or table"):
        choose("DROP TABLE both")
