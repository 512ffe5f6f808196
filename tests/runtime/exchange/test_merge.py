from collections import Counter
from random import Random

from tailrace.log import Partition
from tests.support.plans import Planned, declare
from tests.support.scenarios import CLICKS, PLANS, USERS
from tests.support.simulation import Simulation

JOIN = "CREATE STREAM out AS SELECT c.id, page, name FROM clicks c JOIN users u ON c.id = u.id;"


def test_joins_on_old_data_give_the_same_result_every_time():
    planned = Planned(
        declare(CLICKS, 3),
        declare(USERS, 2),
        declare(PLANS, 2),
        "CREATE STREAM out AS SELECT c.id, page, name, tier FROM clicks c "
        "LEFT JOIN users u ON c.id = u.id LEFT JOIN plans p ON c.id = p.id;",
    )
    results = []
    for seed in range(8):
        random, simulation = Random(0), Simulation(planned, seed)
        for n in range(200):
            name = random.choice(("clicks", "users", "plans"))
            simulation.send(name, random.randrange(6), (f"v{n}",), n // 3 + random.randrange(9))
        simulation.stumble(400 * seed)
        results.append(Counter(simulation.settle()))
    assert len(results[0]) > 50
    assert results == [results[0]] * 8


def test_a_stream_row_waits_for_a_table_row_that_was_written_first():
    simulation = Simulation(Planned(declare(CLICKS), declare(USERS), JOIN))
    simulation.settle()
    simulation.send("users", 1, ("Ada",), 10)
    simulation.send("clicks", 1, ("home",), 11)
    clicks, _, join = simulation.tasks.values()
    clicks.finish()
    join.finish()
    assert simulation.output == []
    join.restart()
    assert Partition("users", 0) in join.processor.awaited
    assert simulation.settle() == [(1, ("home", "Ada"), 11)]


def test_a_quiet_table_holds_nothing_back():
    simulation = Simulation(Planned(declare(CLICKS), declare(USERS), JOIN))
    simulation.send("users", 1, ("Ada",), 10)
    simulation.settle()
    simulation.send("clicks", 1, ("home",), 99)
    clicks, _, join = simulation.tasks.values()
    clicks.finish()
    join.finish()
    assert simulation.planned.changes(simulation.output) == [(1, ("home", "Ada"), 99)]


def test_one_wild_timestamp_does_not_put_a_table_last_for_ever():
    simulation = Simulation(Planned(declare(CLICKS), declare(USERS), JOIN))
    simulation.send("users", 9, ("From the future",), 10**15)
    simulation.settle()
    simulation.send("users", 1, ("Ada",), 10)
    simulation.send("clicks", 1, ("home",), 11)
    assert simulation.settle() == [(1, ("home", "Ada"), 11)]


def test_an_idle_query_writes_nothing():
    simulation = Simulation(Planned(declare(CLICKS, 2), declare(USERS, 3), JOIN))
    simulation.send("users", 1, ("Ada",), 10)
    simulation.send("clicks", 1, ("home",), 11)
    simulation.settle()
    for task in simulation.tasks.values():
        assert not task.commit()
        assert task.changelog[-1] == ([], [])
        assert task.processor.awaited == []
