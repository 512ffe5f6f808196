"""A cluster under load loses and doubles nothing, whatever happens to it.

The seed fixes the load, the faults, their order and their victims. Timing is the machine's.
"""

import os
import random
import shutil
import signal
import socket
import time
from contextlib import suppress

import httpx
import psutil
import pytest
from confluent_kafka.admin import AdminClient

from tailrace.errors import Unavailable
from tailrace.log import Partition
from tests.support.chaos import NAMES, PATIENCE, SESSION_MS, Cluster
from tests.support.node import shifted_clock
from tests.support.replicas import advance_sequence, column, feed, together
from tests.support.waiting import eventually

LEADERS = ("1a", "2a")


def twin(name):
    return name[0] + ("b" if name[1] == "a" else "a")


def outlast(cluster, victim):
    """Keeps a fault up until sessions have expired, and the rest of the shard is seen to go on."""
    time.sleep(SESSION_MS / 1000)
    cluster.await_progress(twin(victim))


def kill(cluster, victim, _):
    cluster.nodes[victim].kill()
    outlast(cluster, victim)
    cluster.nodes[victim].start()


def freeze(cluster, victim, _):
    node_and_workers = cluster.nodes[victim].process.pid
    os.killpg(node_and_workers, signal.SIGSTOP)
    outlast(cluster, victim)
    os.killpg(node_and_workers, signal.SIGCONT)


def wipe(cluster, victim, _):
    node = cluster.nodes[victim]
    node.kill()
    shutil.rmtree(node.data_dir)
    node.start()


def restart_broker(cluster, _, chance):
    if chance.random() < 0.25:
        _restart(cluster.source, chance)
    for number in (1, 2, 3) if chance.random() < 0.5 else ():
        cluster.kafka.kill(number)
    cluster.kafka.stop()
    _bring_brokers_back(cluster)


def kill_broker(cluster, _, chance, *, wiped=False):
    number = chance.randint(1, 3)
    print(f"  broker {number}", flush=True)
    cluster.kafka.kill(number)
    cluster.await_progress(*NAMES)
    if wiped:
        shutil.rmtree(cluster.kafka.folder / str(number) / "data")
    _bring_brokers_back(cluster)


def wipe_broker(cluster, victim, chance):
    kill_broker(cluster, victim, chance, wiped=True)


def expire_offsets(cluster, *_):
    """Kafka forgets a group only while it has no members, so every node is down meanwhile."""
    for node in cluster.nodes.values():
        node.kill()
    for server, log in ((cluster.kafka, cluster.log), (cluster.source, cluster.source_log)):
        admin = AdminClient({"bootstrap.servers": server.address})
        groups = admin.list_consumer_groups(request_timeout=PATIENCE).result().valid
        assert groups
        for group in groups:
            eventually(lambda log=log, group=group: _is_deleted(log, group.group_id), PATIENCE)
    together(*(node.start for node in cluster.nodes.values()))


def shift_clock(cluster, victim, chance):
    node, hours = cluster.nodes[victim], chance.choice([-1, 1])
    print(f"  by {hours} h", flush=True)
    for node.variables in (shifted_clock(hours), {}):
        node.kill()
        node.start()
        _await_leaders(cluster)
        cluster.await_progress(*NAMES)
        advance_sequence(cluster.nodes[victim if hours > 0 else twin(victim)], 120)
        for writers in ((twin(victim), victim), (victim, twin(victim))):
            for name in writers:
                cluster.insert(name)
            cluster.check()


def fill_disk(cluster, victim, _):
    """No file of the node or its workers can take another byte."""
    node = cluster.nodes[victim]
    _limit_files(node, 0)
    outlast(cluster, victim)
    _limit_files(node, psutil.RLIM_INFINITY)


def restart_zookeeper(cluster, _, chance):
    _restart(cluster.zookeeper, chance)


def cut_link(cluster, victim, chance):
    servers = chance.choice([["kafka"], ["zookeeper"], ["kafka", "zookeeper"]])
    links = [cluster.links[victim][server] for server in servers]
    print(f"  to {' and '.join(servers)}", flush=True)
    for link in links:
        link.cut()
    outlast(cluster, victim)
    for link in links:
        link.mend()


def join(cluster, victim, _):
    """A third replica copies its tables from the others. Once checked, it leaves again."""
    _purge_replication_topics(cluster)
    name = f"{victim[0]}c"
    node = cluster.add(name).start()
    cluster.await_progress(name)
    cluster.check()
    assert node.stop() == 0
    del cluster.nodes[name]
    shutil.rmtree(node.data_dir)
    url = f"{cluster.nodes[victim].url}/api/v1/nodes/{name[0]}/c"
    eventually(lambda: httpx.delete(url, timeout=PATIENCE, trust_env=False).status_code == 204)


FAULTS = (
    *(kill, freeze, wipe, restart_broker, restart_zookeeper, cut_link, join),
    *(kill_broker, wipe_broker, expire_offsets, shift_clock, fill_disk),
)


def _bring_brokers_back(cluster):
    """The next fault must not take the only copy that is in sync."""
    cluster.kafka.start()
    admin = AdminClient({"bootstrap.servers": cluster.kafka.address})

    def all_in_sync():
        topics = admin.list_topics(timeout=PATIENCE).topics.values()
        return all(len(p.isrs) == 3 for topic in topics for p in topic.partitions.values())

    eventually(all_in_sync, PATIENCE)


def _is_deleted(log, group):
    with suppress(Unavailable):
        log.delete_group(group)
        return True


def _limit_files(node, size):
    process = psutil.Process(node.process.pid)
    process.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))
    for worker in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            worker.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))


def _restart(server, chance):
    print(f"  of {server.folder.name}", flush=True)
    if chance.random() < 0.5:
        process = psutil.Process(server.pid)
        process.kill()
        eventually(lambda: _has_ended(process) and not _listens(server))
    server.stop()
    server.start()


def _has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _listens(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) == 0


def _purge_replication_topics(cluster):
    """As retention would, but only of what every replica has."""
    topics = {
        t
        for name in LEADERS
        for t in column(cluster.nodes[name], "SELECT topic FROM system.replicas")
    }
    ends = cluster.log.ends(Partition(topic, 0) for topic in topics)
    tables = ("fixed", "moving", "totals", "notes", "last_note", "sales", "routed")
    sync = ";".join(f"SYSTEM SYNC REPLICA {table}" for table in tables)
    together(*(lambda node=node: node.sql(sync) for node in cluster.nodes.values()))
    cluster.log.purge(ends)


def _await_leaders(cluster):
    for node in map(cluster.nodes.get, LEADERS):
        eventually(lambda node=node: feed(node, "fixed_in", "is_leader AND is_consuming"), PATIENCE)


@pytest.fixture(autouse=True)
def quick_starting_servers(monkeypatch):
    """A server that is restarted this often would spend the cores on optimizing its code."""
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")


def survive(folder, seed, count, victims, kinds, *, full):
    chance = random.Random(seed)
    rounds = range(0, count, len(kinds))
    faults = [fault for _ in rounds for fault in chance.sample(kinds, len(kinds))]
    with Cluster(folder, seed, full) as cluster:
        cluster.await_progress(*NAMES)
        for number, fault in enumerate(faults[:count], 1):
            began, victim = time.monotonic(), chance.choice(victims)
            print(
                f"seed {seed}, fault {number} of {count}: {fault.__name__} ({victim})", flush=True
            )
            cluster.insert(chance.choice(NAMES))
            time.sleep(chance.random() / 2)
            fault(cluster, victim, chance)
            print(f"  over after {time.monotonic() - began:.0f} s", flush=True)
            _await_leaders(cluster)
            cluster.await_progress(*NAMES)
            cluster.check()
            took = time.monotonic() - began
            print(f"  all equal after {took:.0f} s, at {cluster.load.count} numbers", flush=True)


@pytest.mark.soak
@pytest.mark.timeout(1500)
def test_every_replica_equals_a_recomputation_after_a_leader_loses_its_disk(tmp_path):
    survive(tmp_path, seed=1, count=1, victims=LEADERS, kinds=[wipe], full=False)


@pytest.mark.soak
@pytest.mark.timeout(0)
def test_every_replica_equals_a_recomputation_after_many_faults(tmp_path):
    seed = int(os.environ.get("SEED") or random.SystemRandom().randrange(1 << 32))
    named = {fault.__name__: fault for fault in FAULTS}
    kinds = [named[name] for name in os.environ.get("KINDS", "").split() or named]
    count = int(os.environ.get("FAULTS") or 200)
    survive(tmp_path, seed, count, NAMES + LEADERS, kinds, full=True)
