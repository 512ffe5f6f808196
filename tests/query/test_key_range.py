"""A pull query on a range of keys reads that range, and gives what a whole scan would."""

import pytest

from tailrace.query.table_cache import cache
from tests.support.topics import write

NUMBERS = [-(2**31), -300, -2, -1, 0, 1, 2, 255, 256, 2**31 - 1]
WORDS = ["", "a", "a\0", "ab", "b", "ba", "é", "\uffff", "😀"]


@pytest.fixture(scope="module")
def tables(shared_client):
    for name, kind, format, keys in [
        ("ints", "INT", "KAFKA", [n.to_bytes(4, signed=True) for n in NUMBERS]),
        ("longs", "BIGINT", "KAFKA", [n.to_bytes(8, signed=True) for n in NUMBERS]),
        ("words", "STRING", "KAFKA", [word.encode() for word in WORDS]),
        ("digits", "INT", "JSON", [b"%d" % n for n in NUMBERS]),
    ]:
        shared_client.sql(f"""CREATE TABLE {name} (v INT, k {kind} PRIMARY KEY)
            WITH (kafka_topic='{name}', key_format='{format}', value_format='JSON', partitions=3)""")
        write(shared_client.engine.log, name, [b'{"v": 1}'] * len(keys), keys)
    return shared_client


@pytest.fixture
def read(monkeypatch):
    """The keys of the entries that views have decoded."""
    keys, decode = [], cache._stored_change

    def noting(data):
        keys.append((change := decode(data)).key[0])
        return change

    monkeypatch.setattr(cache, "_stored_change", noting)
    return keys


@pytest.mark.parametrize(
    ("table", "where", "entries"),
    [
        ("ints", "k > 1", [1, 2, 255, 256, 2**31 - 1]),
        ("ints", "-2 >= k", [-(2**31), -300, -2]),
        ("ints", "k BETWEEN -2 AND 255 AND v = 1", [-2, -1, 0, 1, 2, 255]),
        ("ints", "k > 3 AND k < 2", []),
        ("ints", "k > 3000000000", []),
        ("ints", "k < 3000000000 AND k >= 256", [256, 2**31 - 1]),
        ("ints", "k = 1 OR k BETWEEN 200 AND 255", [1, 2, 255]),
        ("ints", "k < 0 OR v = 1", NUMBERS),
        ("ints", "k NOT BETWEEN 0 AND 2", NUMBERS),
        ("ints", "k > 1.5", NUMBERS),
        ("ints", "k > v", NUMBERS),
        ("longs", "k BETWEEN -1 AND 1", [-1, 0, 1]),
        ("words", "k BETWEEN 'a' AND 'b'", ["a", "a\0", "ab", "b"]),
        ("words", "k <= ''", [""]),
        ("words", "k >= 'c'", ["é", "\uffff", "😀"]),
        ("words", "k < '😀'", WORDS),
        ("digits", "k > 1", NUMBERS),
    ],
)
def test_only_the_range_is_read(tables, read, table, where, entries):
    found = tables.sql(f"SELECT k FROM {table} WHERE {where}")
    assert sorted(read) == entries
    assert found == tables.sql(f"SELECT k FROM {table} WHERE CASE WHEN {where} THEN true END")


def test_a_range_holds_every_window_of_its_keys(tables, read):
    tables.sql("""CREATE TABLE spans (k INT PRIMARY KEY, v INT) WITH (kafka_topic='spans',
        value_format='JSON', partitions=2, window_type='TUMBLING', window_size='1 SECOND')""")
    windows = [(k, start) for k in (-1, 0, 1, 256, 257) for start in (0, 1000)]
    keys = [k.to_bytes(4, signed=True) + start.to_bytes(8) for k, start in windows]
    write(tables.engine.log, "spans", [b'{"v": 1}'] * len(keys), keys)
    found = tables.sql("SELECT k, WINDOWSTART FROM spans WHERE k BETWEEN 0 AND 256")
    assert (sorted(found), len(read)) == (windows[2:8], 6)
