"""The foreign-key join converges whenever each of its internal messages is delivered.

One left row and two right keys make races far more likely than a larger table would.
"""

from collections import defaultdict, deque
from random import Random

import pytest

from tailrace.log import Batch
from tailrace.runtime.operators.joins import foreign_key_right
from tailrace.runtime.processor import Processor
from tailrace.runtime.state import MemoryDisk, State
from tests.support.plans import Planned, declare, final_table
from tests.support.scenarios import ORDERS, USERS


class Network:
    """Each message travels alone, behind only those with the same sender and receiver."""

    def __init__(self, planned):
        self.planned, self.output = planned, []
        self.queues = defaultdict(deque)
        self.tasks = {
            (index, number): Processor(
                planned.plan, stage, number, State(MemoryDisk()), planned.environment(), ()
            )
            for index, stage in enumerate(planned.plan.stages)
            for number in range(stage.partitions)
        }

    def send(self, name, key, row):
        task = (0 if name == "orders" else 2), 0
        self.tasks[task].feed_source(Batch.of([self.planned.record(name, key, row, 0)]))
        self._collect(task)

    def deliver(self, random):
        moves = [link for link, queue in self.queues.items() if queue]
        moves += [(None, task) for task, processor in self.tasks.items() if processor.pending]
        if not moves:
            return False
        sender, task = link = random.choice(moves)
        if sender:
            self.tasks[task].feed_inbox([self.queues[link].popleft()])
        else:
            self.tasks[task].work()
        self._collect(task)
        return True

    def _collect(self, task):
        self.tasks[task].flush(caught_up=True)
        out = self.tasks[task].take()
        self.output += self.planned.changes(out.records("out"))
        for stage, partition, data in out.packs:
            self.queues[task, (stage, partition)].append(data)


@pytest.mark.parametrize("kind", ["INNER", "LEFT"])
@pytest.mark.parametrize("crowd", [0, 32])
def test_the_result_is_the_relational_join(kind, crowd, monkeypatch):
    monkeypatch.setattr(foreign_key_right, "CROWD", crowd)
    query = f"SELECT o.id, total, name FROM orders o {kind} JOIN users u ON user_id = u.id"
    network = Network(Planned(declare(ORDERS), declare(USERS, 5), f"CREATE TABLE out AS {query};"))
    random, orders, users = Random(crowd), {}, {}
    for round_ in range(1500):
        for step in range(random.randrange(2, 8)):
            if random.random() < 0.5:
                orders[0] = random.choice(
                    (None, None, (None, step), (1, step), (1, step), (2, step))
                )
                network.send("orders", 0, orders[0])
            else:
                key = random.choice((1, 1, 2))
                users[key] = random.choice((None, (f"{round_}.{step}",)))
                network.send("users", key, users[key])
            if random.random() < 0.3:
                network.deliver(random)
        while network.deliver(random):
            pass
        joined = {
            key: (order[1], *(users.get(order[0]) or (None,)))
            for key, order in orders.items()
            if order and (kind == "LEFT" or users.get(order[0]))
        }
        assert final_table(network.output[-1:]) == joined, f"round {round_}"
