"""How partitions are split between two shards, and move between them."""

from contextlib import closing
from itertools import count
from time import time_ns

import httpx
import pytest

from tailrace.errors import TailraceError
from tailrace.log import open_brokers
from tests.support.replicas import all_show, column, feed, pipeline, service, together
from tests.support.servers import Server
from tests.support.topics import write
from tests.support.waiting import DEADLINE, eventually, eventually_equal

STATIC = "kafka_partition_num = '{shard}', kafka_shard_count = 2"


@pytest.fixture(scope="module")
def shards(tmp_path_factory, kafka, zookeeper):
    with service(tmp_path_factory, kafka, zookeeper, "1a", "2a") as running:
        yield running


@pytest.fixture
def pair(shards):
    return shards.nodes["1a"], shards.nodes["2a"]


def has_each_once(pair, table, count):
    def landed():
        return sorted(n for node in pair for n in column(node, f"SELECT n FROM {table}"))

    eventually_equal(landed, list(range(count)))


def test_static_assignment_splits_reports_a_gap_and_can_change(shards, pair):
    one, two = pair
    topic = shards.topic(4)
    one.sql(pipeline("split", topic, STATIC))
    shards.send(topic, range(8))
    all_show([one], "SELECT n FROM split ORDER BY n", [(1,), (3,), (5,), (7,)])
    all_show([two], "SELECT n FROM split ORDER BY n", [(0,), (2,), (4,), (6,)])
    one.sql("ALTER TABLE split_in ON CLUSTER default MODIFY SETTING kafka_shard_count = 3")
    shards.send(topic, range(8, 16))
    unowned = f"no live shard owns the partitions {topic}:0, {topic}:3"
    eventually_equal(lambda: feed(one, "split_in", "last_exception"), unowned)
    one.sql("ALTER TABLE split_in ON CLUSTER default MODIFY SETTING kafka_shard_count = 2")
    has_each_once(pair, "split", 16)


@pytest.fixture(params=["own", pytest.param("another", marks=pytest.mark.soak)])
def brokers(request, kafka, tmp_path):
    if request.param == "own":
        yield kafka
    else:
        with Server("kafka", tmp_path) as broker:
            yield broker.address


@pytest.fixture
def source(brokers):
    with closing(open_brokers(brokers, {})) as log:
        yield log


def test_partitions_move_between_shards_exactly_once(shards, pair, brokers, source):
    one, two = pair
    topic = shards.topic(4, source)
    one.sql(pipeline("moving", topic, f"kafka_broker_list = '{brokers}'"))
    sent, done = [0], []

    def produce():
        while not done:
            shards.send(topic, range(sent[0], sent[0] + 40), source)
            sent[0] += 40

    def owns(node, count):
        eventually_equal(lambda: feed(node, "moving_in", "length(assigned_partitions)"), count)
        before = feed(node, "moving_in", "messages")
        eventually(lambda: feed(node, "moving_in", "messages") > before)

    def move():
        try:
            owns(two, 2)
            two.sql("SYSTEM STOP CONSUME moving_in")
            owns(one, 4)
            two.sql("SYSTEM START CONSUME moving_in")
            owns(two, 2)
        finally:
            done.append(True)

    together(produce, move)
    has_each_once(pair, "moving", sent[0])
    for name in ("moving_view", "moving_in", "moving"):
        one.sql(f"DROP TABLE {name} ON CLUSTER default")


def test_a_sharded_unique_table_needs_static_assignment(shards, pair):
    unique, topic = "HaUniqueMergeTree ORDER BY n UNIQUE KEY n", shards.topic(2)
    with pytest.raises(TailraceError, match="needs static assignment"):
        pair[0].sql(pipeline("loose", topic, engine=unique))
    pair[0].sql("DROP TABLE loose_in ON CLUSTER default")
    pair[0].sql(pipeline("fixed", topic, STATIC, unique))
    with pytest.raises(TailraceError, match="needs static assignment"):
        pair[1].sql("ALTER TABLE fixed_in MODIFY SETTING kafka_partition_num = '-1'")
    with pytest.raises(TailraceError, match="fixed_in reads the same partitions"):
        pair[0].sql(pipeline("rival", topic, STATIC))
    with pytest.raises(TailraceError, match="kafka_group_name cannot change"):
        pair[0].sql(
            "ALTER TABLE fixed_in ON CLUSTER default MODIFY SETTING kafka_group_name = 'new'"
        )
    shards.send(topic, range(6))
    has_each_once(pair, "fixed", 6)
    pair[0].sql("ALTER TABLE fixed ON CLUSTER default DELETE WHERE n > 1")
    assert [column(node, "SELECT n FROM fixed") for node in pair] == [[1], [0]]


def test_a_view_over_a_stream_gives_partition_p_to_shard_p_mod_s(shards, pair):
    topic = shards.topic(4)
    shards.send(topic, range(4))
    pair[0].sql(f"""
        CREATE STREAM numbers (n INT) WITH (KAFKA_TOPIC = '{topic}', VALUE_FORMAT = 'JSON');
        CREATE TABLE parted ON CLUSTER default (n Int32) ENGINE = HaMergeTree ORDER BY n;
        CREATE TABLE whole (n Int32) ENGINE = MergeTree ORDER BY n;
        CREATE MATERIALIZED VIEW parting ON CLUSTER default TO parted AS SELECT n FROM streams.numbers;
        CREATE MATERIALIZED VIEW copying TO whole AS SELECT n FROM streams.numbers""")
    all_show(pair[:1], "SELECT n FROM parted ORDER BY n", [(1,), (3,)])
    all_show(pair[1:], "SELECT n FROM parted ORDER BY n", [(0,), (2,)])
    has_each_once(pair[:1], "whole", 4)


@pytest.mark.soak
@pytest.mark.parametrize("path", ["{shard}", "all"])
def test_a_view_over_a_table_follows_a_key_to_another_shard(shards, pair, path):
    """With one path for all shards, they write one table, and must not delete each other's rows."""
    topic, name = shards.topic(2), f"mirror_{path.strip('{}')}"
    times = count(time_ns() // 10**6)

    def put(partition, **rows):
        values = [b'{"n": %d}' % n if isinstance(n, int) else n for n in rows.values()]
        at = {"partition": partition, "timestamps": [next(times)] * len(rows)}
        write(shards.log, topic, values, [key.encode() for key in rows], **at)

    def hold(odd, even):
        for node, rows in zip(pair, (odd, even), strict=True):
            expected = sorted((rows if path == "{shard}" else odd | even).items())
            all_show([node], f"SELECT k, n FROM {name} ORDER BY k", expected)

    put(0, a=1, b=1, c=1, d=1, e=1)
    put(1, a=2, f=2)
    pair[0].sql(f"""
        CREATE TABLE {name}_in (k STRING PRIMARY KEY, n INT) WITH (KAFKA_TOPIC = '{topic}', VALUE_FORMAT = 'JSON');
        CREATE TABLE {name} ON CLUSTER default (k String, n Int32)
        ENGINE = HaUniqueMergeTree('/{name}/{path}', '{{shard}}{{replica}}') ORDER BY k UNIQUE KEY k;
        CREATE MATERIALIZED VIEW {name}_view ON CLUSTER default TO {name} AS SELECT k, n FROM streams.{name}_in WHERE n > 0""")
    hold({"a": 2, "f": 2}, {"b": 1, "c": 1, "d": 1, "e": 1})
    shards.log.add_partitions(topic, 4)
    put(3, e=b"{", b=3, c=None, d=-3)
    put(2, a=4, g=4)
    hold({"b": 3, "f": 2}, {"a": 4, "e": 1, "g": 4})
    letters = f"SELECT count() FROM system.dead_letters WHERE source = 'default.{name}_view'"
    eventually_equal(lambda: [column(node, letters) for node in pair], [[1], [0]])


def test_shards_go_on_when_their_topic_is_made_anew(shards, pair):
    topic = shards.topic(2)
    pair[0].sql(pipeline("renewed", topic, STATIC))
    shards.send(topic, range(4))
    has_each_once(pair, "renewed", 4)
    shards.log.delete_topic(topic)
    shards.log.create_topic(topic, 2)
    shards.send(topic, range(4, 8))
    has_each_once(pair, "renewed", 8)


def test_each_node_shows_the_lag_of_queries_on_all_nodes(shards, pair):
    topic = shards.topic()
    pair[0].sql(f"""
        CREATE STREAM waiting (n INT) WITH (KAFKA_TOPIC = '{topic}', VALUE_FORMAT = 'JSON');
        CREATE STREAM behind WITH (KAFKA_TOPIC = '{shards.unique()}') AS SELECT n FROM waiting""")

    def lags(node):
        answer = httpx.get(f"{node.url}/clusterStatus", timeout=DEADLINE, trust_env=False)
        hosts = answer.json()["clusterStatus"].values()
        return [lag for host in hosts for lag in host["tailraceQueryLags"].values()]

    shards.send(topic, [0])
    all_show(pair[:1], "SELECT n FROM streams.behind", [(0,)])
    for node in pair:
        # A pause has taken effect, when it returns, only on the node that was asked.
        node.sql("PAUSE ALL")
    shards.send(topic, range(5))
    # No task of a paused query is reading, so each node gives the lag of the whole.
    eventually_equal(lambda: list(map(lags, pair)), [[5, 5], [5, 5]])
    pair[0].sql("TERMINATE ALL")
    eventually_equal(lambda: list(map(lags, pair)), [[], []])


@pytest.mark.soak
def test_an_only_replica_that_lost_its_disk_rebuilds_a_table_that_was_once_dropped(shards, pair):
    one, two = pair
    create = "CREATE TABLE again ON CLUSTER default (n UInt8) ENGINE = HaMergeTree ORDER BY n"
    one.sql(f"{create}; DROP TABLE again ON CLUSTER default; {create}")
    two.sql("INSERT INTO again VALUES (1), (2)")
    shards.wipe("2a")
    two.start().sql("SYSTEM SYNC REPLICA again")
    assert column(two, "SELECT n FROM again ORDER BY n") == [1, 2]
