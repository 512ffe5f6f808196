"""Queries on a table whose view is still loading."""

import threading
from contextlib import ExitStack, closing

import pytest

from tailrace.errors import LimitExceeded, Unavailable
from tailrace.query.table_cache import cache
from tailrace.query.table_cache.cache import TableCache
from tests.support.engine import take
from tests.support.waiting import eventually, eventually_equal


@pytest.fixture
def loading(client, monkeypatch):
    """The views of tables named COLD... load nothing until this is set."""
    released, follow = threading.Event(), TableCache._follow

    def held(view):
        while view.source.name.startswith("COLD") and not view._follower.stopping.is_set():
            if released.wait(0.01):
                break
        follow(view)

    monkeypatch.setattr(TableCache, "_follow", held)
    monkeypatch.setattr(cache, "_PATIENCE_SECONDS", 0.01)
    for name in ("cold", "warm"):
        client.sql(f"""CREATE TABLE {name} (id INT PRIMARY KEY, n INT)
            WITH (kafka_topic='{name}', value_format='JSON', partitions=2);
            INSERT INTO {name} VALUES (1, 10); INSERT INTO {name} VALUES (2, 20);""")
    yield released
    released.set()


def waiting_threads():
    return [t.name for t in threading.enumerate() if t.name.startswith("waiting for COLD")]


def test_waiting_queries_share_one_thread_and_hold_up_no_other(client, loading):
    texts = ["SELECT n FROM cold WHERE id = 2", "SELECT n FROM cold WHERE id > 1"] * 10
    with ExitStack() as stack:
        cursors = [stack.enter_context(closing(client.open(text))) for text in texts]
        assert [cursor.fetch() for cursor in cursors] == [[]] * 20
        assert waiting_threads() == ["waiting for COLD"]
        assert client.sql("SELECT n FROM warm WHERE id = 1") == [(10,)]
        loading.set()
        assert list(map(list, cursors)) == [[(20,)]] * 20


def test_a_query_that_leaves_waits_no_longer(client, loading):
    cursor = client.open("SELECT * FROM cold")
    assert waiting_threads()
    cursor.close()
    eventually_equal(waiting_threads, [])


def test_dropping_the_table_ends_the_wait(client, loading):
    cursor = client.open("SELECT * FROM cold")
    client.sql("DROP TABLE cold")
    with pytest.raises(Unavailable, match="COLD was changed or dropped"):
        list(cursor)


def test_the_wait_ends_at_the_pull_timeout(client, loading, monkeypatch):
    monkeypatch.setattr(client.engine.services.queries._waiting, "_timeout", 0.05)
    with pytest.raises(LimitExceeded, match=r"COLD did not load within 0\.05 s"):
        client.sql("SELECT * FROM cold WHERE id = 1")


def test_clickhouse_sql_waits_for_all_the_rows(client, loading):
    threading.Thread(target=lambda: eventually(waiting_threads) and loading.set()).start()
    assert client.sql("SELECT toInt32(sum(n)) FROM streams.cold") == [(30,)]


def test_a_scalable_push_query_waits_and_then_misses_nothing(client, loading):
    client.sql("CREATE TABLE colder AS SELECT * FROM warm")
    with closing(client.open("SELECT * FROM colder EMIT CHANGES", reset="earliest")) as written:
        take(written, 2)
    with closing(client.open("SELECT * FROM colder EMIT CHANGES")) as cursor:
        assert (cursor.fetch(), cursor.inline) == ([], False)
        loading.set()
        assert sorted(take(cursor, 2)) == [(1, 10), (2, 20)]
        client.sql("INSERT INTO warm VALUES (3, 30)")
        assert (take(cursor, 1), cursor.inline) == ([(3, 30)], True)
