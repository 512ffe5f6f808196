"""When windows close, and which records are late."""

from collections import Counter
from random import Random

import pytest

from tailrace.errors import Rejected
from tailrace.log import Partition
from tailrace.runtime.replay import replay
from tests.support.plans import In, Local, Planned, declare, final_table
from tests.support.scenarios import CLICKS, USERS, VIEWS
from tests.support.simulation import Simulation

HOUR = 3_600_000
COUNTED = "AS SELECT id, COUNT(*) AS n FROM clicks WINDOW"
TUMBLING = f"{COUNTED} TUMBLING (SIZE 10 MILLISECONDS) GROUP BY id EMIT FINAL;"


def counting(query=TUMBLING, partitions=2, properties="", **environment):
    planned = Planned(declare(CLICKS, partitions), f"CREATE TABLE out {properties} {query}")
    return Local(planned, **environment)


def clicks(local, *pairs):
    """Each is a partition, which is also the key, and a time."""
    return [local.planned.record("clicks", p, ("x",), time, time, p) for p, time in pairs]


def test_a_window_closes_when_every_partition_has_passed_it():
    local = counting()
    assert local.changes(clicks(local, (0, 1), (1, 2), (0, 25))) == []
    assert local.changes(clicks(local, (1, 3), (1, 10))) == [
        (In(0, 0, 10), (1,), 1),
        (In(1, 0, 10), (2,), 3),
    ]


def test_a_quiet_partition_holds_nothing_back_until_it_speaks_again():
    local, quiet = counting(), [Partition("clicks", 1)]
    local.feed(clicks(local, (0, 1), (1, 2), (0, 25)))
    assert [key for key, _, _ in local.changes(quiet=quiet)] == [In(0, 0, 10), In(1, 0, 10)]
    out = local.feed(clicks(local, (1, 9), (1, 21), (0, 45)))
    assert out.records("out") == []
    assert [(each.partition, each.offset, each.reason) for each in out.dead_letters] == [
        (1, 9, "the record is late: its window from 0 to 10 had closed at watermark 25")
    ]


def test_when_all_are_quiet_the_watermark_is_the_greatest_time_read():
    local = counting()
    local.feed(clicks(local, (0, 1), (1, 12), (0, 25)))
    assert [key for key, _, _ in local.changes(quiet=True)] == [In(1, 10, 20)]
    assert local.changes(quiet=True, quiet_ms=100 * HOUR) == []


def test_a_record_that_the_filter_drops_still_moves_the_watermark():
    local = counting(TUMBLING.replace("GROUP", "WHERE page <> 'skip' GROUP"), partitions=1)
    records = [("clicks", 1, ("x",), 1), ("clicks", 1, ("skip",), 15), ("clicks", 1, ("x",), 2)]
    out = local.feed(local.planned.records(records))
    assert local.planned.changes(out.records("out")) == [(In(1, 0, 10), (1,), 1)]
    assert [letter.offset for letter in out.dead_letters] == [2]


def test_the_watermark_never_passes_the_wall_clock():
    now = [15]
    local = counting(partitions=1, wall_clock=lambda: now[0])
    assert len(local.changes(clicks(local, (0, 1), (0, 12), (0, HOUR)))) == 1
    assert local.changes(clicks(local, (0, 13))) == []
    now[0] = 20
    assert local.changes() == [(In(0, 10, 20), (2,), 13)]


def test_a_time_far_ahead_counts_but_moves_nothing_and_is_written_as_now():
    query = f"{COUNTED} TUMBLING (SIZE 10 MILLISECONDS, GRACE PERIOD 0 SECONDS) GROUP BY id;"
    local = counting(query, partitions=1, wall_clock=lambda: 500)
    assert local.changes(clicks(local, (0, 2 * HOUR), (0, 1)), quiet=True) == [
        (In(0, 2 * HOUR, 2 * HOUR + 10), (1,), 500),
        (In(0, 0, 10), (1,), 1),
    ]


def test_an_idle_timeout_closes_the_open_windows_and_no_others():
    now = [30_025]
    local = counting(properties="WITH (IDLE_TIMEOUT='30 SECONDS')", wall_clock=lambda: now[0])
    local.feed(clicks(local, (0, 11), (1, 22)))
    assert [key for key, _, _ in local.changes(quiet=True, quiet_ms=29_999)] == [In(0, 10, 20)]
    assert local.changes(quiet=True, quiet_ms=30_000) == []
    now[0] = HOUR
    assert local.changes(quiet=True, quiet_ms=30_000) == [(In(1, 20, 30), (1,), 22)]
    assert local.feed(clicks(local, (0, 30))).dead_letters == []


@pytest.mark.parametrize(
    ("query", "timeout", "cause"),
    [
        ("AS SELECT id, COUNT(*) FROM clicks GROUP BY id;", "1 MINUTE", "no window"),
        (TUMBLING, "10 MILLISECONDS", "at least 1 SECOND"),
        (TUMBLING, "soon", "expected"),
    ],
)
def test_an_idle_timeout_that_cannot_work_is_refused(query, timeout, cause):
    with pytest.raises(Rejected, match=cause):
        counting(query, properties=f"WITH (IDLE_TIMEOUT='{timeout}')")


def test_a_record_that_missed_some_of_its_hopping_windows_is_a_dead_letter_too():
    window = "HOPPING (SIZE 10 MILLISECONDS, ADVANCE BY 5 MILLISECONDS, GRACE PERIOD 0 SECONDS)"
    local = counting(f"{COUNTED} {window} GROUP BY id;", partitions=1)
    local.feed(clicks(local, (0, 12)))
    out = local.feed(clicks(local, (0, 7)))
    assert local.planned.changes(out.records("out")) == [(In(0, 5, 15), (2,), 12)]
    (letter,) = out.dead_letters
    assert "from 0 to 10 had closed" in letter.reason
    assert "still open" in letter.reason


def test_a_record_of_a_closed_session_does_not_start_another_beside_it():
    local = counting(f"{COUNTED} SESSION (10 MILLISECONDS) GROUP BY id EMIT FINAL;", partitions=1)
    out = local.feed(clicks(local, (0, 0), (0, 15), (0, 9), (0, 99)))
    assert final_table(local.planned.changes(out.records("out"))) == {
        In(0, 0, 0): (1,),
        In(0, 15, 15): (1,),
    }
    assert [letter.offset for letter in out.dead_letters] == [9]


def test_a_row_that_a_join_holds_is_not_late_for_the_window_after_it():
    planned = Planned(
        declare(CLICKS),
        declare(VIEWS),
        "CREATE TABLE out AS SELECT c.id, COUNT(*) AS n, COUNT(ad) AS seen FROM clicks c "
        "LEFT JOIN views v WITHIN 50 MILLISECONDS GRACE PERIOD 5 MILLISECONDS ON c.id = v.id "
        "WINDOW TUMBLING (SIZE 10 MILLISECONDS) GROUP BY c.id EMIT FINAL;",
    )
    inputs = [("clicks", 1, ("x",), 1), ("views", 2, ("ad",), 3), ("clicks", 2, ("x",), 4)]
    inputs += [(name, 9, ("x",), time) for time in (40, 99) for name in ("clicks", "views")]
    local, changes = Local(planned), []
    for record in planned.records(inputs):
        out = local.feed([record])
        assert out.dead_letters == []
        changes += planned.changes(out.records("out"))
    assert changes[:2] == [(In(1, 0, 10), (1, 0), 1), (In(2, 0, 10), (1, 1), 4)]


def test_quiet_inputs_of_one_join_do_not_hold_back_the_next():
    planned = Planned(
        declare(CLICKS),
        declare(USERS),
        declare(VIEWS),
        "CREATE STREAM out AS SELECT ROWKEY, name, ad FROM clicks c JOIN users u ON c.id = u.id "
        "FULL JOIN views v WITHIN 5 MILLISECONDS GRACE PERIOD 0 SECONDS ON c.id = v.id;",
    )
    local = Local(planned)
    inputs = [("clicks", 1, ("x",), 1), ("views", 2, ("ad",), 50), ("views", 3, ("ad",), 90)]
    assert local.changes(planned.records(inputs)) == []
    assert local.changes(quiet=[Partition("clicks", 0)]) == [(2, (None, "ad"), 50)]


LATE_PRONE = [
    f"TABLE out {TUMBLING}",
    f"TABLE out {COUNTED} SESSION (3 MILLISECONDS, GRACE PERIOD 2 MILLISECONDS) GROUP BY id;",
    "STREAM out AS SELECT ROWKEY, page, ad FROM clicks c FULL JOIN views v "
    "WITHIN (2 MILLISECONDS, 4 MILLISECONDS) GRACE PERIOD 3 MILLISECONDS ON c.id = v.id;",
]


@pytest.mark.parametrize("query", LATE_PRONE)
@pytest.mark.parametrize("seed", range(4))
def test_the_same_records_are_late_however_they_are_read(query, seed):
    planned = Planned(declare(CLICKS, 3), declare(VIEWS, 2), f"CREATE {query}")
    random, simulation, records = Random(seed), Simulation(planned, seed), []
    for n in range(300):
        name, partition = random.choice([("clicks", 0), ("clicks", 1), ("clicks", 2), ("views", 0), ("views", 1)])  # fmt: skip
        time = 100 + n - (random.randrange(40) if random.random() < 0.2 else 0)
        # With one partition for each key, ties between partitions cannot matter.
        simulation.send(name, random.randrange(2) * 3 + partition, (f"v{n}",), time, partition)
        records.append(simulation.topics[Partition(name, partition)][-1])
    simulation.stumble(1500)
    outputs = list(replay(planned.plan, planned.environment(), records))
    replayed = [change for out in outputs for change in planned.changes(out.records("out"))]
    outcome = final_table if query.startswith("TABLE") else Counter
    assert outcome(simulation.settle(quiet=True)) == outcome(replayed)

    def origins(letters):
        return sorted((each.topic, each.partition, each.offset) for each in letters)

    late = origins(simulation.dead_letters)
    assert late == origins(letter for out in outputs for letter in out.dead_letters)
    assert len(late) == len(set(late)) > 5
