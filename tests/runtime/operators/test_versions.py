"""Which version of a table's row a stream's record joins."""

from collections import Counter
from random import Random

import pytest

from tailrace.runtime.operators.joins import stream_table
from tailrace.runtime.operators.joins.stream_table import HISTORY_MS
from tests.support.plans import Local, Planned, declare
from tests.support.simulation import Simulation

TIMED = ", timestamp='at'"
ORDERS = "STREAM orders (id INT KEY, at BIGINT)"
RATES = "TABLE rates (id INT PRIMARY KEY, at BIGINT, rate INT)"
JOIN = "CREATE STREAM out AS SELECT o.id, rate FROM {} o LEFT JOIN rates r ON o.id = r.id;"
TODAY = 1_700_000_000_000


def joining(orders=TIMED, rates=TIMED, partitions=1):
    sources = declare(ORDERS, partitions, orders), declare(RATES, partitions, rates)
    return Planned(*sources, JOIN.format("orders"))


def rates_found(local, *inputs):
    records = local.planned.records(inputs)
    return [row[0] for record in records for _, row, _ in local.changes([record])]


def test_a_record_joins_the_version_of_its_time_whenever_it_arrives():
    rates = [("rates", 1, (1000, 10), TODAY), ("rates", 1, (3000, 20), TODAY)]
    orders = [("orders", 1, (at,), TODAY) for at in (4000, 2000, 3000, 999)]
    assert rates_found(Local(joining()), *rates, *orders) == [20, 10, 20, None]


def test_a_table_without_times_is_matched_by_when_the_record_was_written():
    inputs = [
        ("orders", 1, (5,), TODAY - 1),
        ("rates", 1, (0, 10), TODAY),
        ("rates", 1, (0, 20), TODAY + 9),
        ("orders", 1, (6,), TODAY + 1),
        ("orders", 1, (7,), TODAY + 9),
    ]
    assert rates_found(Local(joining(rates="")), *inputs) == [None, 10, 20]


def test_a_copy_of_old_events_finds_the_rows_of_a_table_without_times():
    planned = Planned(
        declare(ORDERS, extra=TIMED),
        declare(RATES),
        "CREATE STREAM copied AS SELECT * FROM orders;",
        JOIN.format("copied"),
    )
    assert rates_found(Local(planned), ("rates", 1, (0, 10), TODAY), ("copied", 1, (5,), 5)) == [10]


def test_a_later_record_replaces_a_row_although_its_load_time_is_earlier():
    inputs = ("rates", 1, (0, 10), 50), ("rates", 1, None, 40), ("orders", 1, (0,), 60)
    assert rates_found(Local(joining("", "")), *inputs) == [None]


def test_old_versions_expire_and_a_record_that_needed_one_is_a_dead_letter():
    planned, disks, later = joining(), {}, 3 * HISTORY_MS
    local = Local(planned, disks)
    rates = [("rates", 1, (at, at), 0) for at in range(100)]
    rates += [("rates", 2, (5, 5), 0), ("rates", 3, (5, 5), 0), ("rates", 3, None, 9)]
    local.feed(planned.records([*rates, ("orders", 1, (later,), 0)]))
    assert sum(disk.size for disk in disks.values()) < 3000
    out = local.feed(planned.records([("orders", key, (7,), 0) for key in (1, 2, 3)]))
    assert planned.changes(out.records("out")) == [(2, (5,), 7)]
    assert [letter.offset for letter in out.dead_letters] == [0, 2]
    assert rates_found(local, ("orders", 1, (99,), 0), ("orders", 3, (later,), 0)) == [99, None]


@pytest.mark.parametrize("seed", range(6))
def test_any_order_of_versions_gives_the_join_as_of_each_record(seed, monkeypatch):
    monkeypatch.setattr(stream_table, "_PAGE_VERSIONS", 4)
    random, simulation = Random(seed), Simulation(joining(partitions=3), seed)
    versions = {(random.randrange(3), random.randrange(200)): n for n in range(120)}
    orders = [(random.randrange(4), random.randrange(220)) for _ in range(150)]
    for (key, at), rate in versions.items():
        simulation.send("rates", key, (at, rate), TODAY, random.randrange(3))
    for key, at in orders:
        simulation.send("orders", key, (at,), TODAY)
    simulation.stumble(800)

    def rate_at(key, at):
        return versions.get(max((v for v in versions if v[0] == key and v[1] <= at), default=None))

    assert Counter(simulation.settle()) == Counter((k, (rate_at(k, at),), at) for k, at in orders)
