from contextlib import closing
from dataclasses import replace

import pytest

from tailrace.errors import Unavailable
from tailrace.query.table_cache.cache import Behind
from tailrace.query.table_cache.store import TableStore
from tailrace.rights import Rights
from tests.support.topics import write
from tests.support.waiting import eventually_equal

USERS = """CREATE TABLE users (id INT PRIMARY KEY, name STRING)
    WITH (kafka_topic='users', value_format='JSON', partitions=3);"""


@pytest.fixture
def users(client):
    client.sql(USERS + "".join(f"INSERT INTO users VALUES ({n}, 'u{n}');" for n in range(6)))
    return client


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("id = 2", [2]),
        ("id = 0", [0]),
        ("id = 9", []),
        ("id IN (1, 3, 3, 9)", [1, 3]),
        ("id = 1 AND name = 'other'", []),
        ("id > 3", [4, 5]),
        ("name LIKE '%5' OR id = 1", [1, 5]),
    ],
)
def test_a_table_is_read_by_key_range_or_scan(users, where, ids):
    assert sorted(users.sql(f"SELECT * FROM users WHERE {where}")) == [(n, f"u{n}") for n in ids]


def test_a_lookup_by_key_does_not_scan(users, monkeypatch):
    monkeypatch.delattr(TableStore, "scan")
    assert users.sql("SELECT name FROM users WHERE id = 4") == [("u4",)]


def test_deletions_and_unreadable_records_leave_the_right_rows(users):
    keys = [n.to_bytes(4) for n in (1, 2)]
    write(users.engine.log, "users", [None, b"{broken"], keys)
    assert users.sql("SELECT * FROM users WHERE id IN (1, 2)") == [(2, "u2")]


def test_a_key_is_found_whatever_its_spelling_and_partition(client):
    client.sql(
        """CREATE TABLE t (a INT PRIMARY KEY, b STRING PRIMARY KEY, v INT)
        WITH (kafka_topic='t', format='JSON', partitions=4);"""
    )
    for partition in range(4):
        key = b'{ "b": "x", "a": %d }' % partition
        write(client.engine.log, "t", [b'{"v": 7}'], [key], partition=partition)
    found = [client.sql(f"SELECT v FROM t WHERE a = {a} AND b = 'x'") for a in range(4)]
    assert found == [[(7,)]] * 4


def test_a_repeated_lookup_skips_planning_and_gives_the_same_rows(users):
    def lookup(key):
        cursor = users.engine.lookup(f"SELECT name, id FROM users WHERE id = {key};", users.session)
        return cursor and list(cursor)

    assert lookup(1) is None
    assert list(users.open("SELECT name, id FROM users WHERE id = 1;")) == [("u1", 1)]
    assert [lookup(key) for key in (2, 9, -1)] == [[("u2", 2)], [], []]
    assert [lookup(key) for key in ("'2'", 2**40, "2 OR id = 3", "2.5")] == [None] * 4
    write(users.engine.log, "users", [b'{"name": "new"}'], [(2).to_bytes(4)])
    eventually_equal(lambda: lookup(2), [("new", 2)])
    users.sql("DROP TABLE users")
    assert lookup(2) is None


def test_lookups_of_another_nodes_keys_need_the_right_and_share_one_read(users, monkeypatch):
    engine, text = users.engine, "SELECT name FROM users WHERE id = {};".format
    queries = engine.services.queries
    monkeypatch.setattr(queries.owners, "share", lambda _: frozenset())
    monkeypatch.setattr(queries.owners, "remote_owner", lambda *_: "another node")
    assert list(users.open(text(1))) == [("u1",)]
    assert engine.lookup(text(1), replace(users.session, rights=Rights(frozenset()))) is None
    group = [engine.lookup(text(key), users.session) for key in (2, 9, 4, 2)]
    write(engine.log, "users", [b'{"name": "new"}'], [(4).to_bytes(4)])
    eventually_equal(lambda: users.sql("SELECT id FROM users WHERE name = 'new'"), [(4,)])
    assert list(map(list, engine.forward(group))) == [[("u2",)], [], [("new",)], [("u2",)]]

    def loading(*_):
        raise Behind(None)

    monkeypatch.setattr(queries.owners, "read", loading)
    assert engine.forward(group) == [None] * 4


def test_a_lookup_is_not_remembered_across_an_insert(users, monkeypatch):
    queries, text = users.engine.services.queries, "SELECT name FROM users WHERE id = 1;"

    def view_then_insert(source, *_):
        monkeypatch.undo()
        view = queries.cache(source)
        users.sql("INSERT INTO users VALUES (1, 'newer')")
        return view

    monkeypatch.setattr(queries, "cache", view_then_insert)
    assert list(users.open(text)) == [("newer",)]
    assert users.engine.lookup(text, users.session) is None


def test_an_unfinished_scan_does_not_block_a_new_table_of_the_same_name(users):
    keys = [n.to_bytes(4) for n in range(3000)]
    write(users.engine.log, "users", [b'{"name": "many"}'] * len(keys), keys)
    with closing(users.open("SELECT * FROM users")) as scan:
        assert scan.fetch()
        users.sql("DROP TABLE users DELETE TOPIC;" + USERS + "INSERT INTO users VALUES (7, 'new');")
        assert users.sql("SELECT * FROM users") == [(7, "new")]
        with pytest.raises(Unavailable, match="changed or dropped"):
            scan.fetch()


def test_a_table_whose_topic_is_made_again_forgets_the_old_rows(users):
    assert len(users.sql("SELECT * FROM users")) == 6
    users.sql("DROP TABLE users DELETE TOPIC;" + USERS + "INSERT INTO users VALUES (7, 'new');")
    assert users.sql("SELECT * FROM users") == [(7, "new")]


def test_windows_are_read_by_their_bounds_until_retention_ends(client):
    client.sql(
        """CREATE STREAM s (k STRING KEY, n INT) WITH (kafka_topic='s', format='JSON', partitions=1);
        CREATE TABLE t AS SELECT k, SUM(n) total FROM s
        WINDOW TUMBLING (SIZE 1 SECOND, RETENTION 10 SECONDS, GRACE PERIOD 1 SECOND) GROUP BY k;"""
    )

    def send(*records):
        for at, key, n in records:
            client.sql(f"INSERT INTO s (ROWTIME, k, n) VALUES ({at}, '{key}', {n})")

    def totals(where=""):
        return client.sql(f"SELECT WINDOWSTART, total FROM t WHERE k = 'a' {where}")

    send((1000, "a", 1), (1500, "a", 2), (2000, "ab", 8), (5000, "a", 4))
    eventually_equal(totals, [(1000, 3), (5000, 4)])
    assert totals("AND WINDOWEND > 2000") == [(5000, 4)]
    send((12_000, "a", 5))
    eventually_equal(totals, [(5000, 4), (12_000, 5)])


def test_a_stream_is_read_to_its_present_end(client):
    client.sql("CREATE STREAM s (n INT) WITH (kafka_topic='s', value_format='JSON', partitions=1)")
    write(client.engine.log, "s", [b'{"n": %d}' % n for n in range(3000)])
    whole, limited = (
        client.open("SELECT n FROM s WHERE n > 0"),
        client.open("SELECT n FROM s LIMIT 2"),
    )
    assert (list(whole), whole.final_message) == ([(n,) for n in range(1, 3000)], "Query Completed")
    assert (list(limited), limited.final_message) == ([(0,), (1,)], "Limit Reached")
