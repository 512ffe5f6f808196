"""Operators take shortcuts over a batch. They give what they give one record at a time."""

from collections import Counter
from random import Random

import pytest

from tailrace.runtime import sorted_map
from tailrace.runtime.operators import top_n
from tailrace.runtime.operators.aggregates import combining, counted
from tests.support.plans import Local, Planned, declare, final_table

SOURCES = [declare(f"STREAM {name} (id INT KEY, x INT, y DOUBLE)", 2) for name in "st"]
TOTALS = "COUNT(x) AS n, SUM(x) AS total, AVG(y) AS mean, MIN(y) AS low, MAX(x) AS high, COUNT(DISTINCT x % 7) AS kinds"
SESSION = "WINDOW SESSION (6 MILLISECONDS, GRACE PERIOD 8 MILLISECONDS)"
TABLES = [
    f"SELECT {TOTALS} FROM s",
    f"SELECT id, {TOTALS} FROM s GROUP BY id HAVING SUM(x) % 2 = 0",
    f"SELECT x, {TOTALS} FROM s GROUP BY x",
    f"SELECT id, {TOTALS} FROM s WINDOW HOPPING (SIZE 50 MILLISECONDS, ADVANCE BY 20 MILLISECONDS, GRACE PERIOD 5 MILLISECONDS) GROUP BY id",
    f"SELECT id, COLLECT_LIST(x) AS xs, COUNT(DISTINCT x) AS n FROM s {SESSION} GROUP BY id",
    "SELECT id, COUNT(DISTINCT x) AS n, SUM(DISTINCT x) AS total FROM s GROUP BY id",
    "SELECT id, x, y FROM s QUALIFY ROW_NUMBER() OVER (PARTITION BY id ORDER BY x) = 1",
    "SELECT id, x, y FROM s QUALIFY ROW_NUMBER() OVER (PARTITION BY id ORDER BY x DESC) <= 3",
    "SELECT id, x, y FROM s QUALIFY RANK() OVER (PARTITION BY id ORDER BY x DESC) <= 3",
    "SELECT id, x, y FROM s QUALIFY DENSE_RANK() OVER (PARTITION BY id ORDER BY x) <= 2",
]
JOIN = """SELECT s.id, s.y, t.y FROM s JOIN t WITHIN (40 MILLISECONDS, 9 MILLISECONDS)
    GRACE PERIOD 10 MILLISECONDS ON s.id = t.id AND s.x < t.x"""


def run(kind, query, seed, size):
    planned, random = Planned(*SOURCES, f"CREATE {kind} out AS {query};"), Random(seed)
    names, ends, records = [source.name for source in planned.plan.sources], Counter(), []
    for number in range(400):
        place = random.choice(names), 0
        time = 1000 + number - (random.randrange(80) if random.random() < 0.04 else 0)
        row = random.choice([None, *range(40)]), random.random()
        records.append(planned.record(place[0], random.randrange(4), row, time, ends[place]))
        ends[place] += 1
    local, changes, late = Local(planned, coalesce=size > 1), [], []
    idle = {partition for partition in planned.partitions if partition.number}
    for start in range(0, len(records), size):
        out = local.feed(records[start : start + size], quiet=idle)
        changes += planned.changes(out.records("out"))
        late += [(letter.topic, letter.offset) for letter in out.dead_letters]
    return changes, sorted(late)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(sorted_map, "PAGE_ENTRIES", 4)
    monkeypatch.setattr(counted, "PAGE_ENTRIES", 4)
    monkeypatch.setattr(counted, "_RECENT_VALUES", 20)
    monkeypatch.setattr(top_n, "_MOST_HELD", 30)
    monkeypatch.setattr(combining, "_SAMPLE_RECORDS", 10)
    monkeypatch.setattr(combining, "_PAUSE", 2)


@pytest.mark.parametrize("query", TABLES)
def test_a_table_does_not_depend_on_batches(query):
    for seed, size in enumerate((7, 25, 150)):
        (changes, late), (singly, late_singly) = (run("TABLE", query, seed, n) for n in (size, 1))
        assert final_table(changes) == final_table(singly) != {}
        assert late == late_singly


@pytest.mark.parametrize("size", [7, 25, 150])
def test_a_join_of_streams_does_not_depend_on_batches(size):
    (changes, late), (singly, late_singly) = (run("STREAM", JOIN, size, n) for n in (size, 1))
    assert Counter(changes) == Counter(singly) != {}
    assert late == late_singly != []
