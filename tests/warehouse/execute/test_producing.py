"""INSERT into `streams.<name>` and into HaKafka tables, through a real node."""

import pytest

from tailrace.errors import TailraceError
from tests.support.doors import create_stream, create_table, node
from tests.support.waiting import eventually

__all__ = ["node"]

EVERY_TYPE = """name STRING, id INT KEY, ok BOOLEAN, big BIGINT, x DOUBLE, price DECIMAL(9, 2),
    raw BYTES, d DATE, t TIME, moment TIMESTAMP, tags ARRAY<STRING>, extra MAP<STRING, ARRAY<DATE>>,
    place STRUCT<city STRING, since TIMESTAMP>"""


def kafka_table(node, name, columns, format, more=""):
    create_stream(node, name)
    settings = (
        f"kafka_topic_list = '{name}', kafka_group_name = '{name}', kafka_format = '{format}'"
    )
    node.sql(f"CREATE TABLE {name}_k ({columns}) ENGINE = Kafka SETTINGS {settings}{more}")
    return f"{name}_k"


def test_every_type_reaches_a_stream_as_it_was(node, unique):
    source, copy = (create_stream(node, unique(), EVERY_TYPE) for _ in range(2))
    node.sql(
        f"""INSERT INTO {source} VALUES ('é', 1, true, 9007199254740993, 0.1, 1.50,
        TO_BYTES('ff00', 'hex'), '1969-12-31', '03:04:05', '2024-01-02T03:04:05.678',
        ARRAY['a', NULL], MAP('k' := ARRAY[CAST('2024-01-02' AS DATE)]),
        STRUCT(city := 'Oslo', since := CAST('2020-01-01' AS TIMESTAMP)));"""
    )
    node.sql(f"INSERT INTO streams.{copy} SELECT * FROM streams.{source}")
    [row] = node.sql(f"SELECT * FROM {copy};")
    assert [row] == node.sql(f"SELECT * FROM {source};")
    assert None not in row


def test_rows_keep_their_order_and_columns_left_out_are_null(node, unique):
    stream = create_stream(node, unique(), "id INT, tags ARRAY<INT>, name STRING")
    node.sql(
        f"INSERT INTO streams.{stream} (name, Id) SELECT 'a', number FROM numbers(2000)"
        " ORDER BY number DESC SETTINGS max_block_size = 100"
    )
    node.sql(f"INSERT INTO streams.{stream} (id) VALUES (-1)")
    node.sql(f"""INSERT INTO streams.{stream} FORMAT JSONEachRow {{"id": -2, "tags": [1]}}""")
    node.sql(f"INSERT INTO streams.{stream} (id) SELECT 5 WHERE 0")
    expected = [(n, None, "a") for n in reversed(range(2000))]
    assert node.sql(f"SELECT * FROM {stream};") == [*expected, (-1, None, None), (-2, [1], None)]


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("SELECT nullIf(number, 2), 'a' FROM numbers(3)", "needs its key"),
        ("SELECT number + throwIf(number = 2, 'late'), 'a' FROM numbers(3)", "late"),
        ("SELECT 1, unhex('ff')", "not UTF-8"),
        ("(id, nmae) SELECT 1, 'a'", "no column nmae"),
        ("(id, ID) SELECT 1, 2", "twice"),
        ("SELECT number, repeat('x', 1000000) FROM numbers(270)", "at most 256 MiB"),
    ],
)
def test_an_insert_that_fails_writes_nothing(node, unique, rest, cause):
    table = create_table(node, unique())
    with pytest.raises(TailraceError, match=cause):
        node.sql(f"INSERT INTO streams.{table} {rest}")
    assert node.sql(f"SELECT * FROM {table};") == []


@pytest.mark.parametrize(
    ("format", "more"),
    [
        ("JSONEachRow", ""),
        ("JSONStringsEachRow", ""),
        ("JSONCompactEachRow", ""),
        ("CSVWithNames", ", format_csv_delimiter = ';'"),
        ("TSV", ""),
        ("Avro", ""),
        ("RowBinary", ""),
        ("MsgPack", ""),
    ],
)
def test_a_kafka_table_reads_back_what_was_inserted(node, unique, format, more):
    columns = "id Int32, x Float64, at DateTime('Asia/Tokyo'), note String DEFAULT 'a;\\n'"
    table = kafka_table(node, unique(), columns, format, more)
    node.sql(f"INSERT INTO {table} (id, x, at) SELECT number, inf, 10 FROM numbers(2)")
    read = f"SELECT id, toString(x), toUInt32(at), note, _offset FROM {table} LIMIT 2"
    assert node.sql(read) == [(n, "inf", 10, "a;\n", n) for n in range(2)]


def test_an_insert_into_a_kafka_table_sets_keys_and_reaches_its_views(node, unique):
    table = kafka_table(node, unique(), "body String", "RawBLOB")
    node.sql(
        f"CREATE MATERIALIZED VIEW {table}_v ENGINE = MergeTree ORDER BY k"
        f" AS SELECT _key AS k, body FROM {table}"
    )
    node.sql(f"INSERT INTO {table} (_key, body) VALUES ('a', 'one\\n'), ('b', 'two')")
    rows = [("a", "one\n"), ("b", "two")]
    eventually(lambda: node.sql(f"SELECT * FROM {table}_v ORDER BY k") == rows)


@pytest.mark.parametrize(
    ("topics", "format", "cause"),
    [
        ("a,b", "CSV", "several topics"),
        ("_tailrace-x", "CSV", "internal topic"),
        ("absent", "CSV", "absent does not exist"),
        ("a", "AvroConfluent", "cannot write the format AvroConfluent"),
    ],
)
def test_a_kafka_table_that_cannot_be_written_says_why(node, unique, topics, format, cause):
    name = unique("k")
    node.sql(f"CREATE TABLE {name} (id Int32) ENGINE = Kafka('', '{topics}', '{name}', '{format}')")
    with pytest.raises(TailraceError, match=cause):
        node.sql(f"INSERT INTO {name} VALUES (1)")
