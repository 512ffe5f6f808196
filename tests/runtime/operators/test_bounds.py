"""State is deleted when it expires, and large work is done in steps."""

import pytest

from tailrace.runtime.exchange.packs import read_rows
from tailrace.runtime.operators.base import STEP
from tailrace.sources.latest import TOMBSTONE_MS
from tests.support.plans import Local, Planned, declare, final_table
from tests.support.scenarios import CLICKS, ORDERS, USERS, VIEWS
from tests.support.simulation import Simulation

GRACE = "GRACE PERIOD 5 MILLISECONDS"
FOREIGN_KEY = "CREATE TABLE out AS SELECT o.id, name FROM orders o JOIN users u ON user_id = u.id;"


def stored(disks):
    return sum(len(disk.entries) for disk in disks.values())


def counted(window):
    return f"TABLE out AS SELECT id, COUNT(*) AS n FROM clicks WINDOW {window} GROUP BY id"


@pytest.mark.parametrize(
    "query",
    [
        counted(f"TUMBLING (SIZE 10 MILLISECONDS, {GRACE})"),
        counted(f"HOPPING (SIZE 10 MILLISECONDS, ADVANCE BY 5 MILLISECONDS, {GRACE})"),
        counted(f"SESSION (10 MILLISECONDS, {GRACE})"),
        "STREAM out AS SELECT ROWKEY, page, ad FROM clicks c "
        f"FULL JOIN views v WITHIN 5 MILLISECONDS {GRACE} ON c.id = v.id",
    ],
)
def test_expired_state_is_deleted(query):
    planned, disks = Planned(declare(CLICKS), declare(VIEWS), f"CREATE {query};"), {}
    local = Local(planned, disks)
    sizes = []
    for first in range(1000, 2000, 100):
        for name in ("clicks", "views"):
            local.feed([planned.record(name, t, ("x",), t) for t in range(first, first + 100)])
        sizes.append(stored(disks))
    assert max(sizes) < 100


def test_deleting_both_sides_of_a_foreign_key_join_leaves_no_rows_behind():
    planned, disks, now = Planned(declare(ORDERS), declare(USERS), FOREIGN_KEY), {}, [0]
    local = Local(planned, disks, wall_clock=lambda: now[0])
    users = {order: order % 2 * order for order in range(300)}
    local.feed([planned.record("orders", order, (user, 1), 0) for order, user in users.items()])
    for row in (("Ada",), None):
        local.feed([planned.record("users", user, row, 0) for user in users.values()])
    local.feed([planned.record("orders", order, None, 0) for order in users])
    now[0] = TOMBSTONE_MS + 1
    local.feed()
    # Two format versions and the last ticket.
    assert stored(disks) == 3


def test_a_crowd_of_subscribers_is_told_in_steps_that_survive_crashes():
    count = 2 * STEP + 10
    simulation = Simulation(Planned(declare(ORDERS, 2), declare(USERS), FOREIGN_KEY))
    for order in range(count):
        simulation.send("orders", order, (1, 0), 0)
    simulation.settle()
    users = simulation.tasks["2-source", 0]
    lookups = [task for task in simulation.tasks.values() if task.stage.id == "3-lookup"]
    steps = []
    for name in ("Ada", "Bea"):
        simulation.send("users", 1, (name,), 1)
        users.finish()
        (lookup,) = [task for task in lookups if users in task.unread()]
        lookup.read(users, 1)
        lookup.processor.work()
        steps.append(sum(len(read_rows(pack.data)[0]) for pack in lookup.commit().packs))
        lookup.restart()
        assert lookup.processor.pending
    assert steps == [STEP, STEP]
    changes = simulation.settle()
    assert final_table(changes) == dict.fromkeys(range(count), ("Bea",))
    assert len(changes) == STEP + count
