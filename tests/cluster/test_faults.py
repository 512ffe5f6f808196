"""A cluster under load loses and doubles nothing, whatever happens to it.

A round takes each shard through the faults of a node and, at the same time, the servers through
theirs. Then come the faults of the whole cluster, and a comparison with a recomputation.

The seed fixes the load, the faults, their order and their victims. Timing is the machine's.
"""

import os
import random
import shutil
import signal
import socket
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import chain, cycle, groupby, islice
from typing import NamedTuple

import httpx
import psutil
import pytest
from confluent_kafka.admin import AdminClient

from tailrace.log import Partition
from tests.support.chaos import NAMES, PATIENCE, SESSION_MS, Cluster, patiently
from tests.support.node import shifted_clock
from tests.support.replicas import advance_sequence, column, feed, together
from tests.support.waiting import eventually

SHARDS = "12"


def twin(name):
    return name[0] + ("b" if name[1] == "a" else "a")


def outlast(cluster, victim):
    """Keeps a fault up until sessions have expired, and the rest of the shard is seen to go on."""
    time.sleep(SESSION_MS / 1000)
    cluster.await_progress(twin(victim))


def kill(cluster, victim, _):
    cluster.nodes[victim].kill()
    outlast(cluster, victim)
    cluster.start(victim)


def freeze(cluster, victim, _):
    node_and_workers = cluster.nodes[victim].process.pid
    os.killpg(node_and_workers, signal.SIGSTOP)
    outlast(cluster, victim)
    os.killpg(node_and_workers, signal.SIGCONT)


def wipe(cluster, victim, _):
    node = cluster.nodes[victim]
    node.kill()
    shutil.rmtree(node.data_dir)
    cluster.start(victim)


def restart_broker(cluster, _, chance):
    # A producer that sees all its brokers stop can forget them for good, with its queue unsent.
    cluster.load.pause()
    if chance.random() < 0.25:
        _restart(cluster.source, chance)
    for number in (1, 2, 3) if chance.random() < 0.5 else ():
        cluster.kafka.kill(number)
    cluster.kafka.stop()
    _bring_brokers_back(cluster)
    cluster.load.resume()


def kill_broker(cluster, _, chance, *, wiped=False):
    number = chance.randint(1, 3)
    print(f"  broker {number}", flush=True)
    cluster.kafka.kill(number)
    cluster.await_shards()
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
            patiently(lambda log=log, group=group: log.delete_group(group.group_id) or True)
    together(*(partial(cluster.start, name) for name in cluster.nodes))


def shift_clock(cluster, victim, chance):
    node, hours = cluster.nodes[victim], chance.choice([-1, 1])
    print(f"  by {hours} h", flush=True)
    ahead, behind = (victim, twin(victim))[::hours]
    for node.variables in (shifted_clock(hours), {}):
        node.kill()
        cluster.start(victim)
        _await_recovery(cluster, victim)
        if node.variables:
            patiently(lambda: advance_sequence(cluster.nodes[ahead], 120) or True)
        cluster.insert(ahead)
        cluster.insert(behind)
        for name in (ahead, behind):
            patiently(lambda name=name: cluster.check_notes(name) or True)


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
    """A third replica copies its tables from the others. It stays until it has been checked."""
    _purge_replication_topics(cluster)
    name = f"{victim[0]}c"
    cluster.add(name).start()
    cluster.await_progress(name)


_QUICK = (kill, freeze, wipe, cut_link, fill_disk)
FULL_ROUND = {
    **dict.fromkeys(SHARDS, (*_QUICK, shift_clock)),
    "servers": (restart_broker, restart_zookeeper, kill_broker, wipe_broker),
    "cluster": (expire_offsets, join),
}
QUICK_ROUND = {**dict.fromkeys(SHARDS, _QUICK * 2), "servers": (restart_zookeeper,)}
"""It leaves out the faults that take a minute or two each."""


def _retire(cluster, name):
    node = cluster.nodes.pop(name)
    assert node.stop() == 0
    shutil.rmtree(node.data_dir)
    url = f"{cluster.nodes[f'{name[0]}a'].url}/api/v1/nodes/{name[0]}/{name[1]}"
    patiently(lambda: httpx.delete(url, timeout=PATIENCE, trust_env=False).status_code == 204)


def _bring_brokers_back(cluster):
    """The next fault must not take the only copy that is in sync."""
    cluster.kafka.start()
    admin = AdminClient({"bootstrap.servers": cluster.kafka.address})

    def all_in_sync():
        topics = admin.list_topics(timeout=PATIENCE).topics.values()
        return all(len(p.isrs) == 3 for topic in topics for p in topic.partitions.values())

    patiently(all_in_sync)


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
        for shard in SHARDS
        for t in column(cluster.nodes[f"{shard}a"], "SELECT topic FROM system.replicas")
    }
    ends = cluster.log.ends(Partition(topic, 0) for topic in topics)
    tables = ("fixed", "moving", "totals", "notes", "last_note", "sales", "routed")
    sync = ";".join(f"SYSTEM SYNC REPLICA {table}" for table in tables)
    together(*(partial(patiently, lambda n=n: not n.sql(sync)) for n in cluster.nodes.values()))
    cluster.log.purge(ends)


def _await_recovery(cluster, name):
    cluster.await_progress(name)
    leader = cluster.nodes[f"{name[0]}a"]
    patiently(lambda: feed(leader, "fixed_in", "is_leader AND is_consuming"))


@pytest.fixture(autouse=True)
def quick_starting_servers(monkeypatch):
    """A server that is restarted this often would spend the cores on checking and optimizing its code."""
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -Xverify:none")


class Fault(NamedTuple):
    kind: object
    victim: str
    seed: float
    round: int
    series: str
    """A shard, "servers" or "cluster". The faults of one series follow each other."""


def schedule(seed, kinds):
    """Faults without end. Two in three of a node's hit the replica that leads."""
    chance = random.Random(seed)
    for round, faults in enumerate(cycle([FULL_ROUND, *[QUICK_ROUND] * 3])):
        for series, group in faults.items():
            order = group if series == "cluster" else chance.sample(group, len(group))
            for kind in filter(kinds.__contains__, order):
                shard = series if series in SHARDS else chance.choice(SHARDS)
                yield Fault(kind, shard + chance.choice("aab"), chance.random(), round, series)


def inflict(cluster, faults):
    for number, (kind, victim, seed, _, series) in faults:
        began, chance = time.monotonic(), random.Random(seed)
        title = f"fault {number}: {kind.__name__} ({victim if series in SHARDS else series})"
        print(f"{time.strftime('%T')} {title}", flush=True)
        time.sleep(chance.random())
        if series in SHARDS:
            cluster.victims.add(victim)
            kind(cluster, victim, chance)
            _await_recovery(cluster, victim)
            cluster.victims.remove(victim)
        else:
            kind(cluster, victim, chance)
            cluster.await_shards()
        print(f"  {title} was over after {time.monotonic() - began:.0f} s", flush=True)


@pytest.mark.soak
@pytest.mark.timeout(0)
def test_every_replica_equals_a_recomputation_after_many_faults(tmp_path):
    seed = int(os.environ.get("SEED") or random.SystemRandom().randrange(1 << 32))
    named = {kind.__name__: kind for kind in chain(*FULL_ROUND.values())}
    kinds = [named[name] for name in os.environ.get("KINDS", "").split() or named]
    faults = enumerate(islice(schedule(seed, kinds), int(os.environ.get("FAULTS") or 200)), 1)
    print(f"seed {seed}", flush=True)
    with Cluster(tmp_path, seed) as cluster:
        cluster.await_progress(*NAMES)
        for round, numbered in groupby(faults, lambda each: each[1].round):
            of = defaultdict(list)
            for number, fault in numbered:
                of[fault.series].append((number, fault))
            for shard in SHARDS:
                cluster.insert(shard + "ab"[round % 2])
            together(*(partial(inflict, cluster, of[series]) for series in (*SHARDS, "servers")))
            inflict(cluster, of["cluster"])
            cluster.check()
            print(f"all equal after {number} faults, at {cluster.load.count} numbers", flush=True)
            for name in cluster.nodes.keys() - NAMES:
                _retire(cluster, name)
