"""Persistent, pull and push queries on several nodes, with no ZooKeeper."""

import json
import os
import signal
import threading
from collections import Counter
from contextlib import closing, contextmanager
from decimal import Decimal
from functools import partial

import httpx
import pytest
from confluent_kafka.admin import AdminClient
from rocksdict import AccessType, Options, Rdict

from tailrace.cluster.membership.members import NodeName
from tailrace.log import partition_for
from tailrace.query.table_cache.owners import owners_among
from tests.support.replicas import column, rows, service, together
from tests.support.topics import write
from tests.support.waiting import DEADLINE, eventually, eventually_equal, repeating

A, B, C = (NodeName(1, replica) for replica in "abc")


@pytest.fixture
def pair(tmp_path_factory, kafka):
    with service(tmp_path_factory, kafka, "", "1a", "1b") as running:
        yield running


def owner_among(nodes, table):
    return owners_among(frozenset(nodes), table, 1)[0]


def owned_by(node, stem):
    return next(name for n in range(99) if owner_among([A, B], name := f"{stem}{n}") == node)


def views(node):
    return len(list((node.data_dir / "views").glob("*")))


def stored_keys(node):
    """In the one cache that keeps a share of its table."""
    [folder] = (node.data_dir / "views").glob("*-*")
    with closing(
        Rdict(str(folder), Options(raw_mode=True), access_type=AccessType.read_only())
    ) as stored:
        return [key[4:].decode() for key in stored.keys() if key[0] == 0]  # noqa: SIM118


def looked_up(node, keys):
    """All at once, where repeated lookups are not planned again."""

    def look_up(key):
        answer = http.post(
            "/query-stream", json={"sql": f"SELECT k, v FROM spread WHERE k = '{key}'"}
        )
        return [json.loads(line) for line in answer.raise_for_status().text.splitlines()[1:]]

    with httpx.Client(base_url=node.url, timeout=DEADLINE, trust_env=False) as http:
        return together(*(partial(look_up, key) for key in keys))


def test_a_node_that_leaves_gives_up_its_own_tables_and_no_others():
    before = {f"T{n}": owner_among([A, B, C], f"T{n}") for n in range(300)}
    assert min(Counter(before.values()).values()) > 70
    moved = {table for table, owner in before.items() if owner_among([A, B], table) != owner}
    assert moved == {table for table, owner in before.items() if owner == C}


def test_the_owner_answers_pull_queries_and_the_asked_node_does_if_it_cannot(pair):
    a, b = pair.nodes["1a"], pair.nodes["1b"]
    table, topic = owned_by(B, "T"), pair.topic()
    a.sql(f"""CREATE TABLE {table} (k STRING PRIMARY KEY, price DECIMAL(4, 2), tags ARRAY<INT>)
        WITH (KAFKA_TOPIC='{topic}', VALUE_FORMAT='JSON')""")
    for price in ("1.50", "2.50"):
        a.sql(f"INSERT INTO {table} VALUES ('x', {price}, ARRAY[1, 2])")
        assert rows(a, f"SELECT * FROM {table} WHERE k = 'x'") == [("x", Decimal(price), [1, 2])]
    assert rows(a, f"SELECT k FROM {table} WHERE k IN ('x', 'y')") == [("x",)]
    assert rows(a, f"SELECT k FROM {table} WHERE price > 2") == [("x",)]
    assert rows(a, f"SELECT count() FROM streams.{table}") == [(1,)]
    assert (views(a), views(b)) == (0, 1)

    keys, topic = [f"key {n}" for n in range(40)], pair.topic(4)
    # Whichever partition a producer chose, a key's place is its own.
    write(pair.log, topic, [b'{"v": 1}'] * len(keys), [key.encode() for key in keys], partition=0)
    a.sql(
        f"CREATE TABLE spread (k STRING PRIMARY KEY, v INT) WITH (KAFKA_TOPIC='{topic}', VALUE_FORMAT='JSON')"
    )
    in_order = sorted(keys, key=lambda key: (partition_for(key.encode(), 4), key))
    several = f"SELECT k FROM spread WHERE k IN {tuple(keys[:9])}"
    for node in (a, b):
        eventually(lambda node=node: "SPREAD" in column(node, "SHOW TABLES"))
        assert column(node, "SELECT k FROM spread") == in_order
        assert column(node, several) == keys[:9]
        for key in keys[:9] * 2:
            assert column(node, f"SELECT k FROM spread WHERE k = '{key}'") == [key]
        assert looked_up(node, [*keys[:9] * 2, "no"]) == [[[key, 1]] for key in keys[:9] * 2] + [[]]
    owners = owners_among(frozenset([A, B]), "SPREAD", 4)
    for name, node in ((A, a), (B, b)):
        own = [key for key in in_order if owners[partition_for(key.encode(), 4)] == name]
        assert stored_keys(node) == own

    # A forwarded lookup sees all that was committed before it, through whichever node.
    far = next(key for key in keys if owners[partition_for(key.encode(), 4)] == B)
    b.sql(f"INSERT INTO spread VALUES ('{far}', 2)")
    assert looked_up(a, [far]) == [[[far, 2]]]

    os.killpg(b.process.pid, signal.SIGSTOP)
    assert looked_up(a, [far] * 3) == [[[far, 2]]] * 3
    assert rows(a, f"SELECT price FROM {table} WHERE k = 'x'") == [(Decimal("2.50"),)]
    assert (column(a, several), column(a, "SELECT k FROM spread")) == (keys[:9], in_order)


def test_a_scan_outlives_its_owner_with_each_key_once(pair):
    a, b = pair.nodes["1a"], pair.nodes["1b"]
    table, topic = owned_by(B, "T"), pair.topic()
    # More than the connections between the owner and this test can hold.
    keys, value = [str(n) for n in range(20_000)], json.dumps({"v": "x" * 4000}).encode()
    write(pair.log, topic, [value] * len(keys), [key.encode() for key in keys])
    a.sql(
        f"CREATE TABLE {table} (k STRING PRIMARY KEY, v STRING) WITH (KAFKA_TOPIC='{topic}', VALUE_FORMAT='JSON')"
    )
    with a.connect() as connection:
        batches = (
            frame.rows
            for frame in connection.frames(f"SELECT * FROM {table}")
            if hasattr(frame, "rows")
        )
        seen = [key for key, _ in next(filter(None, batches))]
        assert views(a) == 0
        b.kill()
        seen += (key for batch in batches for key, _ in batch)
    assert sorted(seen) == sorted(keys)
    assert views(a) == 1


@contextmanager
def steady_numbers(log, topic):
    """Gives the list of those that were sent. Number n has the key n mod 16."""
    sent = []

    def send():
        producer.send(topic, [b'{"n": %d}' % len(sent)], [b"%d" % (len(sent) % 16)])
        sent.append(len(sent))

    with closing(log.producer()) as producer:
        with repeating(send, 0.01):
            yield sent
        producer.flush()


def shares_of(admin, topic):
    """How many of a topic's partitions each of its readers has been assigned."""
    listed = admin.list_consumer_groups().result().valid
    ours = [group.group_id for group in listed if topic.split("_")[1] in group.group_id]
    groups = (
        [future.result() for future in admin.describe_consumer_groups(ours).values()]
        if ours
        else []
    )
    members = (member.assignment.topic_partitions for group in groups for member in group.members)
    return [sum(partition.topic == topic for partition in assigned) for assigned in members]


@pytest.mark.soak
def test_state_moves_and_a_push_query_sees_each_row_once_through_a_join_and_a_death(pair, kafka):
    a, b = pair.nodes["1a"], pair.nodes["1b"]
    topic, seen, admin = pair.topic(6), [], AdminClient({"bootstrap.servers": kafka})
    a.sql(f"""
        CREATE STREAM s (k STRING KEY, n INT) WITH (KAFKA_TOPIC='{topic}', VALUE_FORMAT='JSON');
        SET 'cache.max.bytes.buffering' = '0';
        CREATE TABLE counts WITH (KAFKA_TOPIC='{pair.unique()}') AS SELECT k, COUNT(*) AS c, MAX(n) AS n FROM s GROUP BY k""")
    with a.connect() as connection:
        changes = connection.subscribe("SELECT k, c, n FROM counts EMIT CHANGES")
        assert any(id.startswith("SCALABLE_PUSH") for id, *_ in a.sql("SHOW QUERIES"))
        threading.Thread(target=lambda: seen.extend(c.row for c in changes), daemon=True).start()

        def flows(shares):
            eventually_equal(lambda: shares_of(admin, topic), shares)
            goal = len(sent) + 50
            eventually(lambda: len(seen) >= goal)

        with steady_numbers(pair.log, topic) as sent:
            flows([3, 3])
            pair.start("1c")
            flows([2, 2, 2])
            b.kill()
            flows([3, 3])
        eventually(lambda: len(seen) >= len(sent))
    expected = [{"K": str(n % 16), "C": n // 16 + 1, "N": n} for n in sent]
    assert sorted(seen, key=lambda row: row["K"]) == sorted(expected, key=lambda row: row["K"])
