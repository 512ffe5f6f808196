"""OVER along a stream, and windows of local days."""

import sqlite3
from collections import Counter
from datetime import datetime
from random import Random
from zoneinfo import ZoneInfo

import pytest

from tests.support.plans import Planned, declare
from tests.support.simulation import Simulation

EVENTS = declare("STREAM s (id INT KEY, x INT, y INT, at BIGINT)", 3, ", timestamp='at'")


@pytest.mark.parametrize(
    "call",
    [
        "LAG(y) OVER (PARTITION BY x ORDER BY at)",
        "LAG(y, 2, -1) OVER (ORDER BY at)",
        "ROW_NUMBER() OVER (PARTITION BY x ORDER BY at)",
        "SUM(y) OVER (PARTITION BY x ORDER BY at)",
        "MAX(y) OVER (PARTITION BY x ORDER BY at ROWS BETWEEN 2 PRECEDING AND CURRENT ROW)",
        "AVG(y) OVER (PARTITION BY id ORDER BY at ROWS 4 PRECEDING)",
        "COUNT(y) FILTER (WHERE y > 2) OVER (ORDER BY at RANGE BETWEEN 9 PRECEDING AND CURRENT ROW)",
        "MIN(y) OVER (PARTITION BY x ORDER BY at RANGE 20 PRECEDING)",
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_over_agrees_with_sqlite_through_crashes(call, seed):
    random, query = Random(seed), f"SELECT at, {call} AS v FROM s"
    planned = Planned(EVENTS, f"CREATE STREAM out AS {query};")
    simulation, database = Simulation(planned, seed), sqlite3.connect(":memory:")
    database.execute("CREATE TABLE s (id, x, y, at)")
    # Only the order of rows with one time is open, and RANGE does not depend on it.
    for step in range(1, 150):
        at = step // 2 + 1 if "RANGE" in call else step
        key, row = (
            random.randrange(5),
            (random.choice([None, 1, 2]), random.choice([None, 1, 4, 9])),
        )
        database.execute("INSERT INTO s VALUES (?, ?, ?, ?)", (key, *row, at))
        simulation.send("s", key, (*row, at), at)
        simulation.stumble(3)
    simulation.settle(quiet=True)
    assert not simulation.dead_letters
    assert planned.rows(simulation.output, ["at", "v"]) == Counter(database.execute(query))


def test_a_day_in_a_zone_is_a_local_day_through_daylight_saving():
    def midnight(day):
        return int(datetime(2024, 3, day, tzinfo=ZoneInfo("America/New_York")).timestamp()) * 1000

    planned = Planned(
        EVENTS,
        "CREATE TABLE out AS SELECT WINDOWSTART AS s, WINDOWEND AS e, COUNT(*) AS hours FROM s "
        "WINDOW TUMBLING (SIZE 1 DAY, TIME ZONE 'America/New_York');",
    )
    simulation = Simulation(planned)
    for at in range(midnight(9), midnight(12), 3_600_000):
        simulation.send("s", at % 7, (0, 0, at), at)
    simulation.settle()
    assert sorted(planned.rows(simulation.output, ["s", "e", "hours"])) == [
        (midnight(day), midnight(day + 1), hours) for day, hours in ((9, 24), (10, 23), (11, 24))
    ]
