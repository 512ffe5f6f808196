import threading
from contextlib import ExitStack, closing

import pytest

from tailrace.errors import LimitExceeded, NotFound, Unavailable
from tailrace.log import Partition
from tailrace.query.cursor import Tombstone
from tests.support.engine import take
from tests.support.topics import write
from tests.support.waiting import eventually, eventually_equal

SETTINGS = {
    "ksql.max.concurrent.push.queries": 2,
    "ksql.query.push.v2.max.backlog.rows": 3000,
    "ksql.query.push.max.state.bytes": 200_000,
}
NUMBERS = "CREATE STREAM s (n INT) WITH (kafka_topic='s', value_format='JSON', partitions=1);"


def send(client, numbers):
    write(client.engine.log, "s", [b'{"n": %d}' % n for n in numbers])


def threads(kind):
    return sum(thread.name.startswith(kind) for thread in threading.enumerate())


def test_a_push_query_aggregates_and_frees_its_thread_when_closed(client):
    client.sql(NUMBERS)
    send(client, [9])
    with closing(client.open("SELECT n % 2, SUM(n) FROM s GROUP BY n % 2 EMIT CHANGES")) as cursor:
        send(client, [1, 2, 3])
        assert take(cursor, 3) == [(1, 1), (0, 2), (1, 4)]
    eventually_equal(lambda: threads("push"), 0)
    assert client.sql("SHOW QUERIES") == []


def test_a_join_on_old_data_follows_time_and_not_the_order_of_fetching(client):
    client.sql(
        """CREATE STREAM s (k STRING KEY, n INT) WITH (kafka_topic='s', value_format='JSON', partitions=2);
        CREATE TABLE t (k STRING PRIMARY KEY, v INT) WITH (kafka_topic='t', value_format='JSON', partitions=2);"""
    )
    times = list(range(1, 6001))
    keys = [b"k%d" % (n % 7) for n in times]
    write(client.engine.log, "s", [b'{"n": %d}' % n for n in times], keys, timestamps=times)
    write(client.engine.log, "t", [b'{"v": %d}' % n for n in times], keys, timestamps=times)
    joined = "SELECT n, v FROM s LEFT JOIN t ON s.k = t.k EMIT CHANGES LIMIT 6000"
    assert list(client.open(joined, reset="earliest")) == [(n, n) for n in times]


def test_push_queries_past_the_limits_are_refused_by_name(client):
    client.sql(NUMBERS)
    grouped = "SELECT n, COUNT(*) FROM s GROUP BY n EMIT CHANGES"
    with closing(client.open(grouped)) as cursor, closing(client.open("PRINT 's'")):
        with pytest.raises(LimitExceeded, match=r"ksql\.max\.concurrent\.push\.queries"):
            client.open(grouped)
        send(client, range(50_000))
        with pytest.raises(LimitExceeded, match="bytes of state"):
            list(cursor)


def test_terminating_a_push_query_or_dropping_its_source_ends_it(client):
    client.sql(NUMBERS)
    first, second = (client.open("SELECT * FROM s EMIT CHANGES") for _ in range(2))
    client.sql(f"TERMINATE {first.query_id}")
    assert list(first) == []
    client.sql("DROP STREAM s")
    assert list(second) == []


def test_print_shows_text_numbers_and_records_with_a_schema(client):
    client.sql(
        """CREATE STREAM a (k INT KEY, name STRING) WITH (kafka_topic='a', value_format='AVRO', partitions=1);
        INSERT INTO a (ROWTIME, k, name) VALUES (1500, 7, 'x');"""
    )
    write(client.engine.log, "a", [b"two\nlines"], timestamps=[2000])
    assert list(client.open("PRINT 'a' FROM BEGINNING LIMIT 2")) == [
        ('rowtime: 1970/01/01 00:00:01.500 Z, key: 7, value: {"NAME":"x"}, partition: 0',),
        ("rowtime: 1970/01/01 00:00:02.000 Z, key: <null>, value: two\\nlines, partition: 0",),
    ]


def test_a_query_from_the_beginning_starts_after_what_retention_took(client):
    client.sql("CREATE STREAM s (n INT) WITH (kafka_topic='s', value_format='JSON', partitions=2)")
    log = client.engine.log
    for partition in (0, 1):
        write(log, "s", [b'{"n": %d}' % n for n in range(3)], partition=partition)
    log.purge({Partition("s", 0): 3, Partition("s", 1): 2})
    query = "SELECT n, COUNT(*) FROM s GROUP BY n EMIT CHANGES LIMIT 1"
    assert list(client.open(query, reset="earliest")) == [(2, 1)]


def test_subscribers_share_one_reader_and_a_stalled_one_is_cut_off(client):
    client.sql(NUMBERS + "CREATE STREAM copy AS SELECT * FROM s;")
    send(client, [0])
    eventually_equal(lambda: client.sql("SELECT * FROM copy"), [(0,)])
    with ExitStack() as stack:
        queries = [f"SELECT n FROM copy WHERE n % 20 = {rest} EMIT CHANGES" for rest in range(21)]
        *healthy, stalled = [stack.enter_context(closing(client.open(text))) for text in queries]
        assert (threads("shared"), threads("push")) == (1, 0)
        send(client, range(10_000))
        received = [[] for _ in healthy]

        def all_have_their_rows():
            for rows, cursor in zip(received, healthy, strict=True):
                rows += cursor.fetch()
            return all(len(rows) >= 500 for rows in received)

        eventually(all_have_their_rows)
        assert received == [[(n,) for n in range(rest, 10_000, 20)] for rest in range(20)]
        with pytest.raises(LimitExceeded, match="fell more than 3,000 rows behind"):
            stalled.fetch()
    eventually_equal(lambda: threads("shared"), 0)


def test_a_subscriber_to_a_table_gets_its_rows_and_then_its_changes(client):
    client.sql(NUMBERS + "CREATE TABLE t AS SELECT n, COUNT(*) c FROM s GROUP BY n;")
    send(client, [1, 2, 2])
    eventually_equal(lambda: sorted(client.sql("SELECT * FROM t")), [(1, 1), (2, 2)])
    with closing(client.open("SELECT * FROM t WHERE c = 1 EMIT CHANGES")) as cursor:
        assert take(cursor, 1) == [(1, 1)]
        send(client, [2, 1])
        [deletion] = take(cursor, 1)
        assert (type(deletion), deletion) == (Tombstone, (1, None))
        send(client, [3])
        assert take(cursor, 1) == [(3, 1)]
        assert threads("push") == 0


@pytest.mark.parametrize(
    ("query", "key"),
    [
        ("SELECT COUNT(*), n FROM s GROUP BY n", (1,)),
        ("SELECT n, WINDOWSTART, COUNT(*) FROM s WINDOW TUMBLING (SIZE 1 HOUR) GROUP BY n", (0, 1)),
        ("SELECT n, COUNT(*) FROM s WINDOW TUMBLING (SIZE 1 HOUR) GROUP BY n", ()),
        ("SELECT COUNT(*) FROM s GROUP BY n", ()),
        ("SELECT n FROM s PARTITION BY n", ()),
    ],
)
def test_rows_replace_each_other_only_in_a_table_that_shows_its_key(client, query, key):
    client.sql(NUMBERS)
    with closing(client.open(f"{query} EMIT CHANGES")) as cursor:
        assert cursor.row_key == key


def test_a_total_starts_with_its_row_for_no_input_only_if_there_is_none(client):
    client.sql(NUMBERS)
    total = "SELECT COUNT(*), SUM(n) FROM s EMIT CHANGES"
    assert list(client.open(f"{total} LIMIT 1", reset="earliest")) == [(0, None)]
    send(client, [5])
    assert list(client.open(f"{total} LIMIT 1", reset="earliest")) == [(1, 5)]
    with (
        closing(client.open(total)) as every,
        closing(client.open("SELECT SUM(n) FROM s HAVING COUNT(*) > 0 EMIT CHANGES")) as some,
    ):
        send(client, [7])
        assert (take(every, 2), take(some, 1)) == ([(0, None), (1, 7)], [(7,)])


def test_a_subscriber_gets_the_current_record_of_a_key_in_two_partitions(client):
    client.sql(
        """CREATE STREAM s (k STRING KEY) WITH (kafka_topic='s', value_format='JSON', partitions=2);
        CREATE TABLE t WITH (kafka_topic='t') AS SELECT k, COUNT(*) n FROM s GROUP BY k;"""
    )

    def put(partition, time, n):
        value = None if n is None else b'{"N": %d}' % n
        write(client.engine.log, "t", [value], [b"a"], partition=partition, timestamps=[time])

    put(0, 50, 1)
    query = "SELECT * FROM t EMIT CHANGES"
    with closing(client.open(query)) as whole, closing(client.open(query, reset="latest")) as new:
        assert take(whole, 1) == [("a", 1)]
        for record, current in [
            ((1, 40, 2), 1),
            ((1, 45, None), 1),
            ((1, 50, 3), 3),
            ((1, 10, 4), 1),
            ((1, 60, None), None),
        ]:
            put(*record)
            assert take(whole, 1) == take(new, 1) == [("a", current)]
        # The cache then has rows of another shape than the subscribers'.
        client.sql("CREATE OR REPLACE TABLE t AS SELECT k, COUNT(*) n, 1 m FROM s GROUP BY k")
        put(0, 55, 5)
        with pytest.raises(Unavailable, match="T was changed"):
            list(whole)


def test_a_push_query_fails_when_its_tables_topic_is_made_again(client):
    client.sql(
        """CREATE TABLE t (k INT PRIMARY KEY, n INT) WITH (kafka_topic='t', format='JSON', partitions=1);
        INSERT INTO t VALUES (1, 1), (2, 2);"""
    )
    with closing(client.open("SELECT * FROM t EMIT CHANGES")) as cursor:
        assert take(cursor, 2) == client.sql("SELECT * FROM t") == [(1, 1), (2, 2)]
        client.engine.log.delete_topic("t")
        client.engine.log.create_topic("t", 1)
        client.sql("INSERT INTO t VALUES (3, 3)")
        assert client.sql("SELECT * FROM t") == [(3, 3)]
        with pytest.raises(NotFound, match=r"created again|does not exist"):
            list(cursor)


def test_a_full_join_keeps_both_sides_rows_whose_key_is_null(client):
    client.sql(
        """CREATE STREAM s (k INT, n INT) WITH (kafka_topic='s', format='JSON', partitions=1);
        SET 'auto.offset.reset' = 'earliest';
        INSERT INTO s VALUES (NULL, 5), (1, 7);
        CREATE TABLE a AS SELECT k, COUNT(*) c FROM s GROUP BY k;
        CREATE TABLE b AS SELECT k, SUM(n) n FROM s GROUP BY k;
        CREATE TABLE j AS SELECT ROWKEY, c, n FROM a FULL JOIN b ON a.k = b.k;"""
    )
    expected = {(1, 1, 7), (None, 1, None), (None, None, 5)}
    eventually_equal(lambda: set(client.sql("SELECT * FROM j")), expected)
    assert client.sql("SELECT * FROM j WHERE ROWKEY = 1") == [(1, 1, 7)]
    join = "SELECT ROWKEY, c, n FROM a FULL JOIN b ON a.k = b.k"
    assert set(client.sql(join)) == expected
    shown = set()
    with closing(client.open(f"{join} EMIT CHANGES")) as cursor:

        def rows():
            for row in cursor.fetch():
                (shown.remove if isinstance(row, Tombstone) else shown.add)(tuple(row))
            return shown

        eventually_equal(rows, expected)
