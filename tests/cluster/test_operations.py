"""The steps that `docs/cluster.md` gives for backups, upgrades and replacing a node."""

import shutil
from contextlib import contextmanager

import httpx
import pytest

from tailrace.log import Partition
from tests.support.replicas import all_show, column, feed, pipeline, rows, service
from tests.support.servers import Server
from tests.support.waiting import DEADLINE, eventually, repeating

pytestmark = pytest.mark.soak


def purge(shard, topics):
    shard.log.purge(shard.log.ends([Partition(topic, 0) for topic in topics]))


def test_an_old_copy_of_a_directory_catches_up_from_kafka_or_from_a_peer(shard, pair, tmp_path):
    a, b = pair
    topic = shard.topic(2)
    create = "CREATE TABLE {} ON CLUSTER default (n UInt64) ENGINE = HaMergeTree ORDER BY n"
    a.sql(f"""{pipeline("followed", topic, "kafka_partition_num = 0")};
        {create.format("copied")}; INSERT INTO copied VALUES (1), (2);
        {create.format("remade")}; INSERT INTO remade VALUES (1)""")
    shard.send(topic, range(10))
    all_show(pair, "SELECT count() FROM followed", [(10,)])
    assert b.stop() == 0
    shutil.copytree(b.data_dir, tmp_path / "copy", symlinks=True)
    b.start().sql(f"""
        DELETE FROM followed WHERE n < 5;
        ALTER TABLE copied ADD COLUMN v UInt8 DEFAULT 1; ALTER TABLE copied UPDATE v = v + 1 WHERE 1;
        INSERT INTO copied VALUES (3, 0);
        DROP TABLE remade ON CLUSTER default; {create.format("remade")}; INSERT INTO remade VALUES (2)""")
    shard.send(topic, range(10, 20))
    all_show(pair, "SELECT (SELECT count() FROM followed), count() FROM copied", [(15, 3)])
    purge(shard, column(a, "SELECT topic FROM system.replicas WHERE table = 'copied'"))

    shard.wipe("1b")
    shutil.copytree(tmp_path / "copy", b.data_dir, symlinks=True)
    b.start()
    a.sql("SYSTEM STOP CONSUME followed_in")
    shard.send(topic, range(20, 30))
    all_show(pair, "SELECT n FROM followed ORDER BY n", [(n,) for n in range(5, 30)])
    all_show(pair, "SELECT * FROM copied ORDER BY n", [(1, 2), (2, 2), (3, 0)])
    all_show(pair, "SELECT n FROM remade", [(2,)])
    eventually(lambda: "copied was copied from another replica" in b.log)
    assert b.log.count("was copied from another replica") == 1


@contextmanager
def steady_load(shard, topic):
    """Gives the numbers that have been sent."""
    sent = []

    def send():
        shard.send(topic, numbers := range(len(sent), len(sent) + 20))
        sent.extend(numbers)

    with repeating(send, 0.05):
        yield sent


def test_a_rolling_restart_under_load_loses_and_doubles_nothing(shard, pair):
    topic = shard.topic(4)
    pair[0].sql(f"""{pipeline("rolled", topic)};
        CREATE STREAM numbers (n INT) WITH (KAFKA_TOPIC = '{topic}', VALUE_FORMAT = 'JSON');
        CREATE TABLE counts WITH (KAFKA_TOPIC = '{shard.unique()}')
        AS SELECT n % 2 AS odd, COUNT(*) AS total FROM numbers GROUP BY n % 2""")

    def goes_on(node):
        before = rows(node, "SELECT count() FROM rolled")
        eventually(lambda: rows(node, "SELECT count() FROM rolled") > before)

    with steady_load(shard, topic) as sent:
        for node, other in (pair, pair[::-1]) * 2:
            goes_on(node)
            assert node.stop() == 0
            goes_on(other)
            all_show([node.start()], "SELECT table FROM system.replicas WHERE is_readonly", [])
    all_show(pair, "SELECT n FROM rolled ORDER BY n", [(n,) for n in sent])
    all_show(pair, "SELECT total FROM streams.counts", [(len(sent) // 2,)] * 2)


@pytest.mark.parametrize("remedy", ["retire", "restore"])
def test_a_replacement_need_not_wait_for_dead_letters_that_only_a_lost_node_had(
    tmp_path_factory, kafka, zookeeper, remedy
):
    with service(tmp_path_factory, kafka, zookeeper, "1a") as shard:
        old, topic = shard.nodes["1a"], shard.topic()
        old.sql(pipeline("kept", topic, "kafka_partition_num = 0"))
        shard.send(topic, [0, -1])
        all_show([old], "SELECT count() FROM system.dead_letters", [(1,)])
        [own] = column(old, "SELECT topic FROM system.replicas")
        tables = {each.name for each in shard.log.topics() if each.name.startswith(own[:-32])}
        purge(shard, tables - {own})
        assert old.stop() == 0
        [new] = shard.start("1b")
        eventually(lambda: "no other replica is alive" in feed(new, "kept_in", "last_exception"))
        assert not feed(new, "kept_in", "is_leader")
        shard.send(topic, [-1, 1])
        if remedy == "retire":
            url = f"{new.url}/api/v1/nodes/1/a"
            httpx.delete(url, timeout=DEADLINE, trust_env=False).raise_for_status()
        else:
            new.sql("SYSTEM RESTORE REPLICA kept")
        all_show([new], "SELECT n FROM kept ORDER BY n", [(0,), (1,)])


def test_a_node_joins_at_once_after_zookeeper_has_lost_its_data(tmp_path_factory, kafka, tmp_path):
    create = "CREATE TABLE t ON CLUSTER default (n UInt8) ENGINE = HaMergeTree ORDER BY n"
    with (
        Server("zookeeper", tmp_path) as zookeeper,
        service(tmp_path_factory, kafka, zookeeper.address, "1a") as running,
    ):
        first = running.nodes["1a"]
        first.sql(f"{create}; INSERT INTO t VALUES (1); DROP TABLE t ON CLUSTER default")
        first.sql(f"{create}; INSERT INTO t VALUES (2)")
        # No node is left that could put the records back.
        first.kill()
        zookeeper.stop()
        shutil.rmtree(tmp_path / "data")
        zookeeper.start()
        [second] = running.start("1b")
        second.sql("INSERT INTO t VALUES (3)")
        all_show([first.start(), second], "SELECT n FROM t ORDER BY n", [(2,), (3,)])
