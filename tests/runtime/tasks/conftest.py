import json
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from tailrace.runtime.workers import handle
from tests.support.streaming import EVERY_UPDATE, open_streams
from tests.support.waiting import eventually, eventually_equal


@pytest.fixture
def start(node_settings, log):
    """Makes a `Streams` with the given settings."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(open_streams(node_settings, log, **settings))


@pytest.fixture
def streams(start):
    return start()


@pytest.fixture
def crash(tmp_path, monkeypatch):
    """`done = crash(step)` arms the workers, and `done()` waits for the victim's process id."""
    order = tmp_path / "order"
    monkeypatch.setenv("CRASH_ORDER", str(order))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "crash"), prepend=os.pathsep)
    monkeypatch.setattr(handle, "_MAX_RETRY_SECONDS", 0.01)

    def arm(step, times=1, signal="SIGKILL"):
        done = order.with_suffix(".done")
        done.unlink(missing_ok=True)
        order.write_text(f"{step} {times} {signal}")
        return lambda: int(eventually(lambda: done.exists() and done.read_text()))

    return arm


@pytest.fixture
def use_inboxes(crash, tmp_path):
    """`use_inboxes(True)` makes a worker send through Kafka even to its own tasks."""
    flag = tmp_path / "order.inboxes"
    return lambda wanted: flag.touch() if wanted else flag.unlink(missing_ok=True)


class Shop:
    """Counts orders by their user's name, through a foreign-key join and so four exchanges.

    Every update is emitted, so each name must count 1, 2, 3 ... with no gap and no repeat.
    """

    USERS = 5

    def __init__(self, streams, partitions=2):
        self.streams = streams
        self.orders = 0
        self.broken = []
        streams.declare("TABLE", "users", "name INT", partitions)
        streams.declare("TABLE", "orders", "who INT", partitions)
        streams.send("users", [(key, {"name": key}) for key in range(self.USERS)])
        self.id = streams.run(
            """CREATE TABLE counts AS SELECT name, COUNT(*) AS n
            FROM orders JOIN users ON who = users.id GROUP BY name""",
            EVERY_UPDATE,
        )
        # An order that came before its user would be answered twice, and rightly so.
        streams.wait_for(self.id, records_in=self.USERS, lag_messages=0)

    def sell(self, each=2):
        """Some orders for every user, and one that cannot be read."""
        keys = range(self.orders, self.orders + each * self.USERS)
        self.orders = keys.stop
        self.broken.append(f"broken {len(self.broken)}")
        rows = [(key, {"who": key % self.USERS}) for key in keys]
        self.streams.send("orders", [*rows, (-1, self.broken[-1])])

    def check(self):
        def counts():
            changes = self.streams.changes("counts")
            return {name: [n for key, (n,) in changes if key == name] for name in range(self.USERS)}

        expected = list(range(1, self.orders // self.USERS + 1))
        eventually_equal(counts, dict.fromkeys(range(self.USERS), expected))
        eventually_equal(
            lambda: [json.loads(letter.raw) for letter in self.streams.dead_letters()], self.broken
        )

    def sell_and_check(self):
        self.sell()
        self.check()


@pytest.fixture
def open_shop(start):
    return lambda **settings: Shop(start(**settings))
