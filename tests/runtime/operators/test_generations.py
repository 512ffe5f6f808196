"""A table whose topic is deleted and created again."""

from collections import Counter
from functools import cache
from random import Random

import pytest

from tailrace.runtime.operators import generations
from tailrace.runtime.operators.joins import stream_table
from tests.runtime.operators.test_moved_keys import COLUMNS, QUERIES, current
from tests.support.plans import Planned, declare, final_table
from tests.support.simulation import Simulation


@cache
def planned(kind, query, timed=""):
    tables = [declare(f"TABLE {name} {COLUMNS}", 3, timed) for name in "ab"]
    stream = declare("STREAM s (id INT KEY, n INT)")
    return Planned(*tables, stream, f"CREATE {kind} out AS {query};")


@pytest.fixture(autouse=True)
def sweeps_that_span_commits(monkeypatch):
    monkeypatch.setattr(generations, "STEP", 2)


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("seed", range(2))
def test_a_result_has_only_the_rows_of_the_present_topics(query, seed):
    simulation = Simulation(planned("TABLE", query), seed, coalesce=seed % 2 == 1)
    random, lasts, counts = Random(seed), {"a": {}, "b": {}}, {"a": 3, "b": 3}
    for _ in range(10):
        for _ in range(random.choice((0, 30))):
            name, key = random.choice("ab"), random.randrange(8)
            x, written = random.choice((None, 0, 1, 2, 3)), random.randrange(1, 6)
            partition = random.randrange(counts[name])
            simulation.send(name, key, None if x is None else (x, 0), written, partition)
            lasts[name][key, partition] = written, x
        simulation.stumble(100)
        if random.random() < 0.6:
            assert final_table(simulation.settle()) == QUERIES[query](*map(current, lasts.values()))
        name = random.choice("ab")
        lasts[name], counts[name] = {}, random.randrange(1, 5)
        simulation.create_again(name, counts[name])


def test_each_old_row_is_deleted_once_and_at_its_own_time():
    simulation = Simulation(planned("TABLE", "SELECT id, x FROM a"))
    for key in range(20):
        simulation.send("a", key, (key, 0), 100 + key)
    simulation.send("a", 0, None, 200)
    before = len(simulation.settle())
    simulation.create_again("a", 2)
    simulation.stumble(600)
    assert Counter(simulation.settle()[before:]) == {(k, None, 100 + k): 1 for k in range(1, 20)}


def test_rows_of_a_lost_partition_that_wait_in_a_merge_go_too():
    simulation = Simulation(planned("TABLE", "SELECT a.id, a.x FROM a LEFT JOIN b ON a.id = b.id"))
    simulation.send("a", 1, (1, 0), 500, 2)
    simulation.send("b", 1, (1, 0), 100, 0)
    readers = [task for task in simulation.tasks.values() if task.source]
    next(task for task in readers if task.source == ("a", 2)).finish()
    simulation.create_again("a", 1)
    for task in simulation.tasks.values():
        if task.source != ("b", 0):
            task.finish()
    assert final_table(simulation.settle()) == {}


@pytest.mark.parametrize("timed", ["", ", timestamp='at'"])
def test_a_stream_joins_no_version_from_the_old_topic(timed, monkeypatch):
    monkeypatch.setattr(stream_table, "_PAGE_VERSIONS", 2)
    query = "SELECT s.id, x FROM s LEFT JOIN a ON s.id = a.id"
    simulation = Simulation(planned("STREAM", query, timed))
    for time in range(10, 60, 10):
        for key in range(12):
            simulation.send("a", key, (0, time), time)
    simulation.settle()
    simulation.create_again("a", 1)
    simulation.send("a", 11, (1, 15), 15, 0)
    simulation.send("a", 11, (2, 35), 35, 0)
    for time in (12, 25, 70):
        simulation.send("s", 10, (0,), time)
        simulation.send("s", 11, (0,), time)
    joined = [(key, x) for key, (x,), _ in simulation.settle()]
    assert sorted(joined, key=lambda row: row[0]) == [(10, None)] * 3 + [
        (11, None),
        (11, 1),
        (11, 2),
    ]
