"""Random nested SELECTs equal SQLite's, after every batch of changes."""

from collections import Counter

import pytest

from tests.support import replays
from tests.support.plans import Planned
from tests.support.random_queries import COLUMNS, Generator, Oracle, declarations
from tests.support.simulation import Simulation


def persistent(query):
    return f"CREATE {'STREAM' if query.is_stream else 'TABLE'} out AS {query.text};"


def check_tasks(seed):
    generator, oracle = Generator(seed), Oracle()
    query = generator.query(generator.pick([1, 2, 2, 3]))
    planned = Planned(*declarations(), persistent(query))
    simulation, time = Simulation(planned, seed, coalesce=seed % 2 == 0), 0
    for count in 0, 10, 1, 15, 6:
        for change in generator.changes(count):
            oracle.apply(*change)
            simulation.send(*change, time := time + 1)
            simulation.stumble(4)
        simulation.stumble(10 * count)
        simulation.settle()
        assert not simulation.dead_letters, query.text
        assert planned.rows(simulation.output, COLUMNS) == oracle.rows(query), query.text


def check_replay(seed):
    """A pull query, and a pull query on the table that a persistent query keeps."""
    generator, oracle = Generator(seed), Oracle()
    query, inputs = generator.query(2), []
    for time, (name, key, row) in enumerate(generator.changes(30)):
        oracle.apply(name, key, row)
        value = row and dict(zip("yz", row, strict=True))
        inputs.append({"topic": name, "key": key, "value": value, "timestamp": time})
    selects = [f"{query.text};", "SELECT x, y, z FROM out;"]
    answer = replays.run([*declarations(), persistent(query), *selects], inputs)
    assert "error" not in answer, (query.text, answer)
    for response in answer["responses"][-2:]:
        rows = [tuple(frame["row"]["columns"]) for frame in response["query"] if "row" in frame]
        assert Counter(rows) == oracle.rows(query), query.text


@pytest.mark.parametrize("first", range(0, 200, 20))
def test_tasks_agree_with_sqlite_through_crashes(first):
    for seed in range(first, first + 20):
        check_tasks(seed)


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_replay_agrees_with_sqlite(first):
    for seed in range(first, first + 10):
        check_replay(seed)


@pytest.mark.soak
@pytest.mark.parametrize("first", range(1000, 11_000, 500))
def test_ten_thousand_queries(first):
    for seed in range(first, first + 500):
        check_tasks(seed)
        if seed % 10 == 0:
            check_replay(seed)
