"""Each kind of operator, across several partitions and two workers."""

import random
import re
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

from tailrace.log import partition_for
from tailrace.runtime import supervisor
from tailrace.runtime.queries import Query
from tests.support.plans import Planned, final_table
from tests.support.scenarios import SCENARIOS
from tests.support.streaming import EVERY_UPDATE
from tests.support.topics import read, write
from tests.support.waiting import eventually_equal

QUERIES = """
CREATE STREAM big AS SELECT id, n * 2 AS twice FROM clicks WHERE n > 5
CREATE STREAM by_user AS SELECT who, id FROM clicks PARTITION BY who
CREATE TABLE totals AS SELECT who, COUNT(*) AS c, SUM(n) AS s FROM clicks GROUP BY who
CREATE TABLE tumbling AS SELECT who, COUNT(*) AS c FROM clicks WINDOW TUMBLING (SIZE 1 SECOND, GRACE PERIOD 0 SECONDS) GROUP BY who
CREATE TABLE sessions AS SELECT who, COUNT(*) AS c FROM clicks WINDOW SESSION (1 HOUR) GROUP BY who
CREATE STREAM named AS SELECT who, clicks.id, name FROM clicks JOIN users ON who = users.id
CREATE STREAM paired AS SELECT a.id, a.n, b.n FROM clicks a JOIN views b WITHIN 5 MILLISECONDS GRACE PERIOD 0 SECONDS ON a.id = b.id
CREATE TABLE both AS SELECT orders.id, who, name FROM orders JOIN users ON orders.id = users.id
CREATE TABLE enriched AS SELECT orders.id, name FROM orders JOIN users ON who = users.id
CREATE TABLE per_user AS SELECT who, COUNT(*) AS c FROM orders GROUP BY who
"""


def test_every_kind_of_query_equals_a_plain_recomputation(start, monkeypatch):
    monkeypatch.setattr(supervisor, "_CROWDED", 100)
    streams = start(workers=2)
    streams.declare("STREAM", "clicks", "who INT, n INT", partitions=3)
    streams.declare("STREAM", "views", "n INT", partitions=3)
    streams.declare("TABLE", "users", "name STRING", partitions=3)
    streams.declare("TABLE", "orders", "who INT", partitions=3)
    chance = random.Random(1)
    users = {key: f"u{key}" for key in range(8)}
    clicks = [(key, chance.randrange(10), chance.randrange(10)) for key in range(300)]
    updates = [(chance.randrange(30), chance.choice([None, *range(10)])) for _ in range(200)]
    orders = {key: who for key, who in dict(updates).items() if who is not None}
    times = [1000 + 10 * key for key in range(300)]
    streams.send("users", [(k, {"name": name}) for k, name in users.items()], timestamps=[1] * 8)
    streams.send("clicks", [(k, {"who": who, "n": n}) for k, who, n in clicks], timestamps=times)
    late = [time + key % 10 for key, time in enumerate(times)]
    streams.send("views", [(key, {"n": -key}) for key in range(300)], timestamps=late)
    streams.send("orders", [(k, None if who is None else {"who": who}) for k, who in updates])
    for sql in QUERIES.strip().splitlines():
        streams.run(sql)

    def rows(name):
        return lambda: sorted(streams.changes(name))

    def counted(keys):
        return {key: (count,) for key, count in Counter(keys).items()}

    totals = {
        user: (len(mine), sum(mine))
        for user in range(10)
        if (mine := [n for _, who, n in clicks if who == user])
    }
    eventually_equal(rows("big"), [(key, (2 * n,)) for key, _, n in clicks if n > 5])
    eventually_equal(rows("by_user"), sorted((who, (key,)) for key, who, _ in clicks))
    eventually_equal(lambda: streams.table("totals"), totals)
    eventually_equal(
        lambda: streams.table("tumbling"),
        counted((who, times[key] // 1000 * 1000) for key, who, _ in clicks),
    )
    eventually_equal(
        lambda: sorted((who, count) for (who, *_), (count,) in streams.table("sessions").items()),
        [(who, count) for who, (count, _) in totals.items()],
    )
    eventually_equal(
        rows("named"), sorted((who, (key, users[who])) for key, who, _ in clicks if who in users)
    )
    eventually_equal(rows("paired"), [(key, (n, -key)) for key, _, n in clicks if key % 10 <= 5])
    eventually_equal(
        lambda: streams.table("both"),
        {key: (who, users[key]) for key, who in orders.items() if key in users},
    )
    eventually_equal(
        lambda: streams.table("enriched"),
        {key: (users[who],) for key, who in orders.items() if who in users},
    )
    eventually_equal(
        lambda: {who: row for who, row in streams.table("per_user").items() if row != (0,)},
        counted(orders.values()),
    )
    for record in read(streams.log, streams.topic("tumbling")):
        assert record.partition == partition_for(record.key[:4], 3)
    assert streams.dead_letters() == []
    assert {status.error for status in streams.supervisor.statuses().values()} == {None}


def test_a_join_of_old_data_sees_the_table_as_it_was_every_time(start):
    streams = start(workers=2)
    streams.declare("STREAM", "clicks", "who INT", partitions=3)
    streams.declare("TABLE", "users", "version INT", partitions=3)
    chance, versions, expected, clicks, users = random.Random(2), {}, [], [], []
    for time in range(1, 6000):
        who = chance.randrange(20)
        if chance.random() < 0.5:
            versions[who] = time
            users.append((time, (who, {"version": time})))
        if chance.random() < 0.7:
            clicks.append((time, (time, {"who": who})))
            expected.append((who, (time, versions.get(who))))
    for name, timed in [("clicks", clicks), ("users", users)]:
        streams.send(name, [row for _, row in timed], timestamps=[time for time, _ in timed])
    for name in ("one", "two", "three"):
        sql = f"""CREATE STREAM {name} AS SELECT who, clicks.id, version
            FROM clicks LEFT JOIN users ON who = users.id"""
        streams.run(sql, EVERY_UPDATE)
    for name in ("one", "two", "three"):
        eventually_equal(lambda name=name: sorted(streams.changes(name)), sorted(expected))


GOLDEN = [
    "table functions pad the shorter array",
    "table filter deletes only what it let in",
    "a table's groups undo old rows",
    "stream-table join sees the table as it was",
    "a stream joins itself",
    "outer table join",
    "a stream joins two tables",
    "left foreign-key join",
]


@pytest.mark.parametrize("node_settings", ["kafka"], indirect=True)
def test_golden_scenarios_hold_across_partitions(start, log, unique, monkeypatch):
    monkeypatch.setattr(supervisor, "_CROWDED", 100)
    streams, running = start(workers=2), []
    for scenario in (each for each in SCENARIOS if each.name in GOLDEN):
        prefix = unique("golden")
        statements = [s.replace("topic='", f"topic='{prefix}") for s in scenario.statements((3, 2))]
        planned = Planned(*statements, properties={"ksql.output.topic.name.prefix": prefix})
        for source in planned.catalog.sources.values():
            log.create_topic(source.topic, source.partitions, config={"retention.ms": "-1"})
            if mine := [r for r in planned.records(scenario.inputs) if r.topic == source.topic]:
                _, _, _, times, keys, values, _ = zip(*mine, strict=True)
                write(log, source.topic, values, keys, timestamps=times)
        streams.supervisor.run(Query(id=prefix, plan=planned.plan))
        running.append((scenario, planned))
    assert len(running) == len(GOLDEN)
    for scenario, planned in running:
        outcome = final_table if scenario.query.startswith("TABLE") else Counter
        eventually_equal(
            lambda p=planned, of=outcome: of(p.changes(read(log, p.sink.topic))),
            outcome(scenario.outputs),
        )


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_one_row_with_a_million_subscribers_updates_across_transactions(start):
    orders, streams = 1_000_000, start(state_cache_bytes=32 << 20)
    streams.declare("TABLE", "users", "name STRING")
    streams.declare("TABLE", "orders", "who INT", partitions=2)
    streams.send("users", [(1, {"name": "old"})])
    query = streams.run("""CREATE TABLE enriched AS
        SELECT orders.id, name FROM orders JOIN users ON who = users.id""")
    streams.wait_for(query, records_in=1, lag_messages=0)
    streams.send("orders", [(key, {"who": 1}) for key in range(orders)])

    def after(results):
        status = partial(streams.supervisor.status, query)
        eventually_equal(lambda: status().records_out, results, timeout=400)
        return status()

    before = after(orders)
    streams.send("users", [(1, {"name": "new"})])
    status = after(2 * orders)
    assert (status.failures, status.commits - before.commits > 2) == (0, True)
    assert streams.table("enriched") == dict.fromkeys(range(orders), ("new",))
    worker = Path(f"/proc/{streams.supervisor._workers[0]._process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", worker)[1]) < 700_000
