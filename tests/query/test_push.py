import threading
from contextlib import ExitStack, closing

import pytest

from tailrace.errors import LimitExceeded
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
