"""A cluster under load loses and doubles nothing, whatever happens to it.

The seed fixes the load, the faults, their order and their victims. Timing is the machine's.
"""

import os
import random
import shutil
import signal
import socket
import time

import httpx
import psutil
import pytest

from tailrace.log import Partition
from tests.support.chaos import NAMES, PATIENCE, SESSION_MS, Cluster
from tests.support.replicas import column, feed, together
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
    _restart(cluster.kafka, chance)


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


FAULTS = (kill, freeze, wipe, restart_broker, restart_zookeeper, cut_link, join)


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
    tables = ("fixed", "moving", "totals", "notes", "sales")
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


def survive(folder, seed, count, victims, kinds=FAULTS):
    chance = random.Random(seed)
    rounds = range(0, count, len(kinds))
    faults = [fault for _ in rounds for fault in chance.sample(kinds, len(kinds))]
    with Cluster(folder, seed) as cluster:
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


@pytest.mark.timeout(1500)
def test_every_replica_equals_a_recomputation_after_a_leader_loses_its_disk(tmp_path):
    survive(tmp_path, seed=1, count=1, victims=LEADERS, kinds=[wipe])


@pytest.mark.soak
@pytest.mark.timeout(0)
def test_every_replica_equals_a_recomputation_after_many_faults(tmp_path):
    seed = int(os.environ.get("SEED") or random.SystemRandom().randrange(1 << 32))
    survive(tmp_path, seed, int(os.environ.get("FAULTS") or 100), victims=NAMES + LEADERS)
