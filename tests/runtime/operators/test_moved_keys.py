"""A table whose keys have records in several partitions, as after partitions were added."""

from collections import Counter
from random import Random

import pytest

from tests.support.plans import Planned, declare, final_table
from tests.support.simulation import Simulation

COLUMNS = "(id INT PRIMARY KEY, x INT, at BIGINT)"
QUERIES = {
    "SELECT id, x FROM a WHERE x > 0": lambda a, b: {k: (x,) for k, x in a.items() if x > 0},
    "SELECT x, COUNT(*) AS n FROM a GROUP BY x HAVING COUNT(*) > 0": lambda a, b: {
        x: (n,) for x, n in Counter(a.values()).items()
    },
    "SELECT a.id, a.x, b.x FROM a JOIN b ON a.id = b.id": lambda a, b: {
        k: (x, b[k]) for k, x in a.items() if k in b
    },
    "SELECT a.id, a.x, b.x FROM a LEFT JOIN b ON a.x = b.id": lambda a, b: {
        k: (x, b.get(x)) for k, x in a.items()
    },
}


def current(lasts):
    """From each key's last record in each partition."""
    winners = {key: x for (key, _), (_, x) in sorted(lasts.items(), key=lambda i: (i[1][0], i[0]))}
    return {key: x for key, x in winners.items() if x is not None}


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("seed", range(4))
def test_the_latest_of_each_partitions_last_record_counts(query, seed):
    timed = ", timestamp='at'" if seed % 2 else ""
    tables = [declare(f"TABLE {name} {COLUMNS}", 3, timed) for name in "ab"]
    simulation = Simulation(Planned(*tables, f"CREATE TABLE out AS {query};"), seed, seed > 1)
    random, lasts = Random(seed), {"a": {}, "b": {}}
    for _ in range(6):
        for _ in range(40):
            name, key, partition = random.choice("ab"), random.randrange(8), random.randrange(3)
            x, written = random.choice((None, 0, 1, 2, 3)), random.randrange(1, 6)
            row = None if x is None else (x, random.randrange(99))
            simulation.send(name, key, row, written, partition)
            lasts[name][key, partition] = written, x
        simulation.stumble(150)
        assert final_table(simulation.settle()) == QUERIES[query](*map(current, lasts.values()))
