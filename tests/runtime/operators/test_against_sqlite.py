"""Whatever the order of delivery, commits and crashes, a query ends where SQLite does."""

import sqlite3
from collections import Counter
from functools import cache
from random import Random

import pytest

from tailrace.runtime.operators.joins import foreign_key_right, recent_rows
from tests.support.plans import In, Planned, declare, final_table
from tests.support.simulation import Simulation

# Each query's key comes first, and its text is valid in both dialects.
TABLE_QUERIES = [
    "SELECT id, x FROM a WHERE x > 1",
    "SELECT x, COUNT(*) AS n, SUM(y) AS s FROM a WHERE y > 0 GROUP BY x HAVING COUNT(*) > 0",
    "SELECT a.id, a.x, b.x FROM a JOIN b ON a.id = b.id",
    "SELECT a.id, a.x, b.x FROM a LEFT JOIN b ON a.id = b.id WHERE a.y < 3",
    "SELECT b.id, a.x, b.x FROM a RIGHT JOIN b ON a.id = b.id",
    "SELECT a.id, a.y, b.y FROM a JOIN b ON a.x = b.id",
    "SELECT a.id, a.y, b.y FROM a LEFT JOIN b ON a.x = b.id",
    "SELECT a.id, a.y, b.y FROM a JOIN b ON a.x = b.id WHERE a.y < b.y",
    "SELECT a.id, b.y, c.y FROM a JOIN b ON a.x = b.id LEFT JOIN c ON a.y = c.id",
    "SELECT a.id, b.y, c.y FROM a LEFT JOIN b ON a.x = b.id JOIN c ON b.x = c.id",
    "SELECT a.id, b.y, c.y FROM a JOIN b ON a.x = b.id JOIN c ON a.id = c.id",
    "SELECT a.id, b.y, c.y FROM a JOIN b ON a.id = b.id JOIN c ON b.x = c.id",
    "SELECT a.id, a.x, pairs.z FROM a JOIN pairs ON a.x = pairs.p AND a.y = pairs.q",
    "SELECT b.y, COUNT(*) AS n FROM a JOIN b ON a.x = b.id WHERE b.y > 0 "
    "GROUP BY b.y HAVING COUNT(*) > 0",
]
SOURCES = [
    declare("TABLE a (id INT PRIMARY KEY, x INT, y INT)", 3),
    declare("TABLE b (id INT PRIMARY KEY, x INT, y INT)", 2),
    declare("TABLE c (id INT PRIMARY KEY, x INT, y INT)", 1),
    declare("TABLE pairs (p INT PRIMARY KEY, q INT PRIMARY KEY, z INT)", 2),
    declare("STREAM s (id INT KEY, x INT)", 3),
    declare("STREAM t (id INT KEY, x INT)", 2),
]


@cache
def planned(kind, query):
    return Planned(*SOURCES, f"CREATE {kind} out AS {query};")


@pytest.fixture
def database():
    connection = sqlite3.connect(":memory:")
    for name in "abc":
        connection.execute(f"CREATE TABLE {name} (id PRIMARY KEY, x, y)")
    connection.execute("CREATE TABLE pairs (p, q, z, PRIMARY KEY (p, q))")
    for name in "st":
        connection.execute(f"CREATE TABLE {name} (id, x, time)")
    yield connection
    connection.close()


def change_a_table(random, simulation, database, time):
    def value():
        return random.choice((None, 0, 1, 1, 2, 3))

    name = random.choice(("a", "a", "b", "c", "pairs"))
    if name == "pairs":
        key, row, where = (random.randrange(3), random.randrange(3)), (value(),), "p = ? AND q = ?"
    else:
        key, row, where = (random.randrange(8 if name == "a" else 4),), (value(), value()), "id = ?"
    database.execute(f"DELETE FROM {name} WHERE {where}", key)
    if random.random() < 0.25:
        row = None
    else:
        database.execute(f"INSERT INTO {name} VALUES (?, ?, ?)", key + row)
    simulation.send(name, key, row, time)


@pytest.mark.parametrize("query", TABLE_QUERIES)
@pytest.mark.parametrize("seed", range(6))
def test_tables_converge(query, seed, database, monkeypatch):
    if seed % 3 == 0:
        # Small limits bring crowds of subscribers, and rounds that span commits.
        monkeypatch.setattr(foreign_key_right, "CROWD", 1)
        monkeypatch.setattr(foreign_key_right, "STEP", 1)
    random = Random(seed)
    simulation = Simulation(planned("TABLE", query), seed, coalesce=seed % 2 == 1)
    for time in range(200):
        change_a_table(random, simulation, database, time + random.randrange(5))
        simulation.stumble(random.randrange(8))
        if time % 25 == 24:
            expected = {row[0]: row[1:] for row in database.execute(query)}
            assert final_table(simulation.settle()) == expected


@pytest.mark.parametrize("on", ["l.p = r.p AND l.q = r.q", "l.q = r.q AND l.p = r.p", "l.z = r.z"])
def test_a_full_join_keeps_each_row_with_a_null_in_its_key(on, database):
    columns = "(p INT PRIMARY KEY, q INT PRIMARY KEY, z INT)"
    query = f"SELECT l.z AS x, r.z AS y FROM l FULL JOIN r ON {on}"
    tables = [declare(f"TABLE {name} {columns}", 2) for name in "lr"]
    plan = Planned(*tables, f"CREATE TABLE out AS {query};")
    random, simulation = Random(0), Simulation(plan)
    for name in "lr":
        database.execute(f"CREATE TABLE {name} (p, q, z)")
    for time in range(80):
        name, key = random.choice("lr"), (random.choice((None, 1)), random.choice((None, 1)))
        row = random.choice((None, (1,), (2,), (time,)))
        database.execute(f"DELETE FROM {name} WHERE p IS ? AND q IS ?", key)
        if row:
            database.execute(f"INSERT INTO {name} VALUES (?, ?, ?)", key + row)
        simulation.send(name, key, row, time)
        simulation.stumble(4)
        if time % 10 == 9:
            simulation.settle()
            assert plan.rows(simulation.output, "xy") == Counter(database.execute(query))


def send_streams(random, simulation, database, names, disorder):
    for time in range(100, 250):
        name, key, x = random.choice(names), random.randrange(4), random.randrange(4)
        stamp = time - random.randrange(disorder)
        database.execute(f"INSERT INTO {name} VALUES (?, ?, ?)", (key, x, stamp))
        simulation.send(name, key, (x,), stamp)
    simulation.stumble(600)


@pytest.mark.parametrize("kind", ["INNER", "LEFT", "RIGHT"])
@pytest.mark.parametrize("seed", range(4))
def test_stream_join_finds_each_pair_once(kind, seed, database, monkeypatch):
    monkeypatch.setattr(recent_rows, "CHUNK_BYTES", 1 if seed % 2 else 2048)
    query = (
        f"SELECT s.ROWTIME AS early, t.ROWTIME AS late FROM s {kind} JOIN t "
        "WITHIN (3 MILLISECONDS, 9 MILLISECONDS) GRACE PERIOD 30 MILLISECONDS ON s.x = t.id"
    )
    simulation = Simulation(planned("STREAM", query), seed)
    send_streams(Random(seed), simulation, database, "st", disorder=10)
    simulation.settle()
    for key in range(4):
        simulation.send("s", key, (key,), 999)
        simulation.send("t", key, (key,), 999)
    expected = database.execute(
        f"SELECT s.time, t.time FROM s {kind} JOIN t ON s.x = t.id "
        "AND t.time BETWEEN s.time - 3 AND s.time + 9"
    )
    found = Counter(row for _, row, time in simulation.settle(quiet=True) if time < 999)
    assert found == Counter(expected)


@pytest.mark.parametrize("seed", range(6))
def test_partitions_read_unevenly_make_no_record_late(seed, database):
    query = (
        "SELECT x, COUNT(*) AS n, SUM(id) AS total FROM s "
        "WINDOW TUMBLING (SIZE 10 MILLISECONDS, GRACE PERIOD 0 MILLISECONDS) GROUP BY x"
    )
    simulation = Simulation(planned("TABLE", query), seed, coalesce=seed % 2 == 1)
    send_streams(Random(seed), simulation, database, "s", disorder=1)
    groups = database.execute("SELECT x, time / 10 * 10, COUNT(*), SUM(id) FROM s GROUP BY 1, 2")
    expected = {In(x, start, start + 10): (n, total) for x, start, n, total in groups}
    assert final_table(simulation.settle()) == expected


@pytest.mark.parametrize("seed", range(6))
def test_sessions_are_the_runs_without_a_gap(seed, database):
    query = "SELECT x, COUNT(*) AS n FROM s WINDOW SESSION (4 MILLISECONDS) GROUP BY x"
    simulation = Simulation(planned("TABLE", query), seed, coalesce=seed % 2 == 1)
    send_streams(Random(seed), simulation, database, "s", disorder=30)
    sessions = database.execute("""
        WITH gaps AS (SELECT *, IFNULL(time - LAG(time) OVER w > 4, 0) AS gap FROM s
                      WINDOW w AS (PARTITION BY x ORDER BY time)),
             runs AS (SELECT *, SUM(gap) OVER (PARTITION BY x ORDER BY time) AS run FROM gaps)
        SELECT x, MIN(time), MAX(time), COUNT(*) FROM runs GROUP BY x, run""")
    expected = {In(x, start, end): (n,) for x, start, end, n in sessions}
    assert final_table(simulation.settle()) == expected


@pytest.mark.parametrize(
    "rank",
    [
        "RANK() OVER (PARTITION BY x ORDER BY COUNT(*) DESC)",
        "ROW_NUMBER() OVER (ORDER BY COUNT(DISTINCT time % 7) DESC, MAX(time) DESC)",
        "RANK() OVER (PARTITION BY id ORDER BY MIN(time % 50), x)",
        "DENSE_RANK() OVER (ORDER BY COUNT(*) DESC)",
        "RANK() OVER (ORDER BY COUNT(*))",
        "RANK() OVER (PARTITION BY COUNT(*) ORDER BY MAX(time) DESC)",
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_a_ranking_of_groups_has_the_first_rows(rank, seed, database):
    ours = rank.replace("time", "ROWTIME")
    query = f"SELECT id, x, {ours} AS place FROM s GROUP BY id, x QUALIFY place <= 2"
    simulation = Simulation(planned("TABLE", query), seed, coalesce=seed % 2 == 1)
    send_streams(Random(seed), simulation, database, "s", disorder=1)
    ranked = database.execute(f"SELECT id, x, {rank} FROM s GROUP BY id, x")
    expected = {(id, x): (place,) for id, x, place in ranked if place <= 2}
    assert final_table(simulation.settle()) == expected
