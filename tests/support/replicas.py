"""Real nodes of one service, for tests of definitions, leadership and replication."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from tailrace.errors import Unavailable
from tailrace.log import open_brokers
from tests.conftest import Names
from tests.support.node import Node
from tests.support.topics import write
from tests.support.traps import LAUNCHER
from tests.support.waiting import eventually, eventually_equal


class Service:
    """Nodes go by names such as "1a": shard 1, replica a. `{rank}` is 9 on a, and 10 on b."""

    def __init__(self, folder, kafka, zookeeper):
        self.unique = Names()
        self.log = open_brokers(kafka, {})
        self.nodes = {}
        self._folder = folder
        self._settings = {
            "bootstrap.servers": kafka,
            "zookeeper": zookeeper,
            "ksql.service.id": self.unique("service"),
        }

    def node(self, name):
        """A new one, which has yet to start."""
        own = {"shard": name[0], "replica": name[1:], "macros.rank": ord(name[1]) - 88}
        self.nodes[name] = Node(self._folder / name, self._settings | own, launcher=LAUNCHER)
        return self.nodes[name]

    def start(self, *names):
        return together(*(self.node(name).start for name in names))

    def wipe(self, name):
        self.nodes[name].kill()
        shutil.rmtree(self.nodes[name].data_dir)

    def topic(self, partitions=1, log=None):
        return (log or self.log).create_topic(self.unique("source"), partitions).name

    def send(self, topic, numbers, log=None):
        """Number n goes to partition n, modulo their count."""
        log = log or self.log
        count = log.topic(topic).partitions
        for partition in range(count):
            values = [json.dumps({"n": n}).encode() for n in numbers if n % count == partition]
            write(log, topic, values, partition=partition)

    def close(self):
        for node in self.nodes.values():
            if node.process:
                node.kill()
        for topic in self.log.topics():
            if self.unique.mark in topic.name:
                self.log.delete_topic(topic.name)
        self.log.close()


@contextmanager
def service(tmp_path_factory, kafka, zookeeper, *names):
    with closing(Service(tmp_path_factory.mktemp("service"), kafka, zookeeper)) as running:
        running.start(*names)
        yield running


def together(*calls):
    with ThreadPoolExecutor(max(1, len(calls))) as pool:
        return [future.result() for future in [pool.submit(call) for call in calls]]


def rows(node, query):
    return [tuple(row) for row in node.sql(query)]


def column(node, query):
    return [row[0] for row in node.sql(query)]


def all_show(nodes, query, expected):
    def read(node):
        try:
            return rows(node, query)
        except Unavailable as error:
            # A replica that is being rebuilt refuses to answer.
            return error

    for node in nodes:
        eventually_equal(lambda node=node: read(node), expected)


def advance_sequence(node, seconds):
    """Puts the clock that orders a node's writes to unique tables ahead, by using up its numbers."""
    node.sql(f"SELECT max(generateSnowflakeID()) FROM numbers({seconds * 1000 * 4096})")


def pipeline(name, topic, settings="", engine="HaMergeTree ORDER BY n"):
    """Statements that land a topic of numbers in the table `name`, by way of `name_in`."""
    return f"""
        CREATE TABLE {name} ON CLUSTER default (n UInt64) ENGINE = {engine};
        CREATE TABLE {name}_in ON CLUSTER default (n UInt64) ENGINE = HaKafka('{{shard}}', '{{replica}}')
        SETTINGS kafka_topic_list = '{topic}', kafka_group_name = '{topic}', kafka_format = 'JSONEachRow',
            stream_flush_interval_ms = 50, stream_poll_timeout_ms = 50 {settings and ","} {settings};
        CREATE MATERIALIZED VIEW {name}_view ON CLUSTER default TO {name} AS SELECT n FROM {name}_in"""


def feed(node, table, what):
    [(value,)] = rows(node, f"SELECT {what} FROM system.kafka_tables WHERE table = '{table}'")
    return value


def await_leader(node, table, *standbys):
    eventually(
        lambda: (
            feed(node, table, "is_leader AND is_consuming")
            and not any(feed(standby, table, "is_leader OR is_consuming") for standby in standbys)
        )
    )
