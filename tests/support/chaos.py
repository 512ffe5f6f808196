"""Two shards of two replicas under steady load, with servers of their own, and what they must hold."""

import json
import random
import threading
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial

from tailrace.errors import Unavailable
from tailrace.log import open_brokers
from tests.support.links import Link
from tests.support.node import Node
from tests.support.replicas import pipeline, rows, together
from tests.support.servers import Server, ThreeBrokers
from tests.support.waiting import eventually

NAMES = ("1a", "1b", "2a", "2b")
SESSION_MS = 3000
PATIENCE = 300
"""Seconds for a recovery. It is only ever used up by a failure."""

_PARTITIONS = 4
_NUMBERS_A_STEP = 10 * _PARTITIONS
_ORDERS, _USERS = 60, 12
_RANKED = "kafka_leader_priority = '{rank}'"
_JOIN = """
    CREATE TABLE orders (id INT PRIMARY KEY, user_id INT, value INT) WITH (KAFKA_TOPIC='orders', VALUE_FORMAT='JSON');
    CREATE TABLE users (u_id INT PRIMARY KEY, name VARCHAR) WITH (KAFKA_TOPIC='users', VALUE_FORMAT='JSON');
    CREATE TABLE enriched AS SELECT id, value, name FROM orders JOIN users ON user_id = u_id;
    CREATE TABLE sales ON CLUSTER default (id Int32, value Int32, name String) ENGINE = HaUniqueMergeTree ORDER BY id UNIQUE KEY id;
    CREATE MATERIALIZED VIEW load_sales ON CLUSTER default TO sales AS SELECT id, value, name FROM streams.enriched"""
_OVER_NUMBERS = """
    SET 'auto.offset.reset' = 'earliest';
    CREATE STREAM numbers (n BIGINT) WITH (KAFKA_TOPIC='fixed', FORMAT='JSON', TIMESTAMP='n');
    CREATE TABLE seconds AS SELECT n % 2 AS odd, COUNT(*) AS total FROM numbers
        WINDOW TUMBLING (SIZE 1 SECOND, GRACE PERIOD 1 HOUR) GROUP BY n % 2;
    CREATE TABLE top AS SELECT n FROM numbers ORDER BY n DESC LIMIT 3;
    CREATE TABLE routed ON CLUSTER default (n UInt64) ENGINE = HaMergeTree ORDER BY n;
    CREATE TABLE all_routed ON CLUSTER default AS routed ENGINE = Distributed(default, default, routed, intDiv(n, 3));
    CREATE MATERIALIZED VIEW route ON CLUSTER default TO all_routed AS SELECT n FROM streams.numbers"""
_MORE = """
    CREATE TABLE last_note ON CLUSTER default (k UInt8, n UInt64) ENGINE = HaUniqueMergeTree ORDER BY k UNIQUE KEY k;
    CREATE TABLE totals ON CLUSTER default (k UInt8, total UInt64) ENGINE = HaSummingMergeTree ORDER BY k;
    CREATE MATERIALIZED VIEW add_up ON CLUSTER default TO totals AS SELECT n % 3 AS k, sum(n) AS total FROM fixed GROUP BY k;
    CREATE TABLE notes ON CLUSTER default (n UInt64) ENGINE = HaMergeTree ORDER BY n;
    CREATE MATERIALIZED VIEW keep_last ON CLUSTER default TO last_note AS SELECT 0 AS k, n FROM notes;
    CREATE TABLE all_moving ON CLUSTER default AS moving ENGINE = Distributed(default, default, moving)"""


class Load:
    """Writes to every source once a second, and remembers what it wrote."""

    def __init__(self, own, other, seed):
        self.count = 0
        """The numbers below this are in the topics `fixed` and `moving`."""
        self.orders, self.users = {}, {}
        self._random = random.Random(seed)
        for log, topic, partitions in [
            (own, "fixed", _PARTITIONS),
            (other, "moving", _PARTITIONS),
            (own, "orders", 4),
            (own, "users", 3),
        ]:
            log.create_topic(topic, partitions)
        self._logs = own, other
        self._paused = threading.Event()
        self._thread = None

    def resume(self):
        patient = {"message.timeout.ms": "900000"}
        self._own, self._other = (log.producer(options=patient) for log in self._logs)
        self._step()
        self._paused.clear()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def pause(self):
        self._halt()
        self._own.flush()
        self._other.flush()
        self.close()

    def joined(self):
        orders = self.orders.items()
        users = {id: user["name"] for id, user in self.users.items() if user}
        return sorted(
            (id, o["value"], users[o["user_id"]]) for id, o in orders if o and o["user_id"] in users
        )

    def close(self):
        if self._thread:
            self._halt()
            together(self._own.close, self._other.close)

    def _halt(self):
        self._paused.set()
        self._thread.join()

    def _run(self):
        while not self._paused.wait(1):
            self._step()

    def _step(self):
        for n in range(self.count, self.count + _NUMBERS_A_STEP):
            self._own.send("fixed", [b'{"n": %d}' % n], partition=n % _PARTITIONS)
            self._other.send("moving", [b'{"n": %d}' % n], partition=n % _PARTITIONS)
        self.count += _NUMBERS_A_STEP
        pick = self._random.randrange
        self._change("users", self.users, pick(_USERS), {"name": f"name {self.count}"})
        self._change(
            "orders", self.orders, pick(_ORDERS), {"user_id": pick(_USERS), "value": self.count}
        )

    def _change(self, topic, table, key, row):
        table[key] = row = None if self._random.random() < 0.2 else row
        self._own.send(topic, [row and json.dumps(row).encode()], [key.to_bytes(4)])


class Cluster:
    """Nodes go by names such as "1a": shard 1, replica a. Replica a is preferred as the leader."""

    def __init__(self, folder, seed):
        self.nodes, self.links = {}, {}
        self.notes = {1: [], 2: []}
        self.victims = set()
        """The nodes that a fault is holding."""
        self._folder = folder
        self._seed = seed

    def __enter__(self):
        with ExitStack() as self._stack:
            self._start()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, failure, *_):
        self._stack.close()
        for name, node in self.nodes.items() if failure else ():
            print(f"--- the log of {name} ends:", *node.log.splitlines()[-30:], sep="\n")

    def add(self, name):
        """Makes a node, with a link of its own to each server. The caller starts it."""
        if name not in self.links:
            servers = (self.kafka, self.zookeeper)
            self.links[name] = {
                s.name: self._stack.enter_context(closing(Link(s))) for s in servers
            }
        settings = {
            "bootstrap.servers": self.links[name]["kafka"].address,
            "zookeeper": self.links[name]["zookeeper"].address,
            "shard": name[0],
            "replica": name[1],
            "macros.rank": ord(name[1]),
            "cluster.session.timeout.ms": SESSION_MS,
            # Brokers take no less by default.
            "ksql.streams.session.timeout.ms": 6000,
            # Ten processes share the cores, and each request to a broker takes from them.
            "ksql.streams.commit.interval.ms": 4000,
            "kafka.fetch.wait.max.ms": 2000,
            "ksql.query.retry.backoff.max.ms": 1000,
        }
        self.nodes[name] = Node(self._folder / name, settings)
        return self.nodes[name]

    def start(self, name):
        """As a service manager would, since a node gives up while it cannot reach its servers."""
        node = self.nodes[name]

        def has_started():
            with (node.folder / "earlier.log").open("a") as earlier:
                earlier.write(node.log)
            try:
                return node.start()
            except RuntimeError:
                if node.process.returncode != 1 or "Traceback" in node.log:
                    raise
                print(f"  {name} gave up: {node.log.splitlines()[-2:]}", flush=True)

        patiently(has_started) if node.process else node.start()

    def insert(self, name):
        """One that fails may have happened, so it looks before it tries again."""
        node, notes = self.nodes[name], self.notes[int(name[0])]
        stored = f"SYSTEM SYNC REPLICA notes; SELECT n FROM notes WHERE n = {len(notes)}"
        patiently(
            lambda: rows(node, stored) or not node.sql(f"INSERT INTO notes VALUES ({len(notes)})")
        )
        notes.append((len(notes),))

    def await_progress(self, *names):
        """Waits until these nodes hold a record of each partition of theirs that was written later."""
        mark = self.load.count
        for name in names:
            patiently(partial(self._has_passed, name, mark))

    def await_shards(self):
        """As `await_progress`, for any replica of each shard that is not a victim."""
        mark = self.load.count

        def has_passed(shard):
            name = min({f"{shard}a", f"{shard}b"} - self.victims)
            return self._has_passed(name, mark)

        for shard in self.notes:
            patiently(partial(has_passed, shard))

    def check(self):
        """Stops the load, and compares everything with a plain recomputation."""
        self.load.pause()
        checks = (self._check_static, self._check_dynamic, self._check_join)
        for check in (*checks, self._check_window_and_top, self._check_routed):
            for name in self.nodes:
                patiently(lambda check=check, name=name: check(name) or True)
        self.load.resume()

    def check_notes(self, name):
        node, notes = self.nodes[name], self.notes[int(name[0])]
        assert rows(node, "SELECT n FROM notes ORDER BY n") == notes, name
        assert rows(node, "SELECT n FROM last_note") == notes[-1:], name

    def _has_passed(self, name, mark):
        later = f"uniqExactIf(n % {_PARTITIONS}, n >= {mark})"
        return _without_doubles(self.nodes[name], "fixed", later)[1] == _PARTITIONS // 2

    def _start(self):
        stack = self._stack
        servers = [
            ThreeBrokers(self._folder / "kafka"),
            Server("kafka", self._folder / "source"),
            Server("zookeeper", self._folder / "zookeeper"),
        ]
        self.kafka, self.source, self.zookeeper = servers
        stack.callback(together, *(server.stop for server in servers))
        together(*(server.start for server in servers))
        self.log, self.source_log = (
            stack.enter_context(closing(open_brokers(s.address, {}))) for s in servers[:2]
        )
        self.load = stack.enter_context(closing(Load(self.log, self.source_log, self._seed)))
        self.load.resume()
        starts = [self.add(name).start for name in NAMES]
        stack.callback(lambda: [node.kill() for node in self.nodes.values() if node.process])
        together(*starts)
        self._define()

    def _define(self):
        static = f"{_RANKED}, kafka_partition_num = '{{shard}}', kafka_shard_count = 2"
        dynamic = f"{_RANKED}, kafka_broker_list = '{self.source.address}', kafka_session_timeout_ms = {SESSION_MS}"
        # The view from `fixed` to `totals` is made before any row can pass it by.
        table, source, view = pipeline("fixed", "fixed", static).split(";")
        script = ";".join(
            [
                pipeline("moving", "moving", dynamic),
                table,
                _MORE,
                source,
                view,
                _JOIN,
                _OVER_NUMBERS,
            ]
        )
        self.nodes["1a"].sql(script.replace("_ms = 50", "_ms = 1500"))

    def _check_static(self, name):
        node, shard = self.nodes[name], int(name[0])
        mine = range(shard % 2, self.load.count, 2)
        assert _without_doubles(node, "fixed") == (len(mine), sum(mine)), name
        totals = [(k, sum(n for n in mine if n % 3 == k)) for k in range(3)]
        assert rows(node, "SELECT k, sum(total) FROM totals GROUP BY k ORDER BY k") == totals, name
        self.check_notes(name)

    def _check_dynamic(self, name):
        node, everything = self.nodes[name], range(self.load.count)
        assert _without_doubles(node, "all_moving") == (len(everything), sum(everything)), name
        first = self.nodes[f"{name[0]}a"]
        assert _without_doubles(node, "moving") == _without_doubles(first, "moving"), name

    def _check_join(self, name):
        node, joined = self.nodes[name], self.load.joined()
        other_shard = self.nodes["2a" if name[0] == "1" else "1a"]
        sales = "SELECT id, value, name FROM sales"
        assert sorted(rows(node, sales) + rows(other_shard, sales)) == joined, name
        assert sorted(rows(node, "SELECT * FROM enriched")) == joined, name

    def _check_window_and_top(self, name):
        node, numbers = self.nodes[name], range(self.load.count)
        counts = Counter((n // 1000 * 1000, n % 2) for n in numbers)
        windows = rows(node, "SELECT WINDOWSTART, odd, total FROM seconds")
        assert sorted(windows) == sorted((*key, count) for key, count in counts.items()), name
        assert sorted(rows(node, "SELECT n FROM top")) == [(n,) for n in numbers[-3:]], name

    def _check_routed(self, name):
        mine = [n for n in range(self.load.count) if n // 3 % 2 == int(name[0]) - 1]
        assert _without_doubles(self.nodes[name], "routed") == (len(mine), sum(mine)), name


def patiently(check):
    """As `eventually`, through outages of the servers and of the node that is asked."""

    def attempt():
        try:
            return check()
        except Unavailable as error:
            raise AssertionError(str(error)) from None

    return eventually(attempt, PATIENCE, pauses=(1, 1.5))


def _without_doubles(node, table, aggregate="sum(n)"):
    [(count, distinct, found)] = rows(
        node, f"SELECT count(), uniqExact(n), {aggregate} FROM {table}"
    )
    if count != distinct:
        # Unlike a failed assertion, this is not waited out.
        raise RuntimeError(f"{table} on {node.folder.name} holds {count - distinct} rows twice")
    return count, found
