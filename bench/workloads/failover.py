"""`failover`: how long after a leader's end its standby lands the first message."""

import os
import signal
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from threading import Event, Thread

from bench.broker import Topics, running_server
from bench.figures import TAILRACE, Options, WrongResult
from bench.node import Node
from bench.processes import Processes

_ENDS = {"kill -9": signal.SIGKILL, "clean stop": signal.SIGTERM}
_PATIENCE_SECONDS = 120
_PIPELINE = """
    CREATE TABLE numbers ON CLUSTER default (n UInt64) ENGINE = HaMergeTree ORDER BY n;
    CREATE TABLE source ON CLUSTER default (n UInt64) ENGINE = HaKafka
    SETTINGS kafka_topic_list = '{topic}', kafka_group_name = '{topic}',
        kafka_format = 'JSONEachRow', kafka_leader_priority = '{{replica}}';
    CREATE MATERIALIZED VIEW load ON CLUSTER default TO numbers AS SELECT n FROM source"""


def failover(options: Options) -> dict[str, object]:
    details = {}
    with running_server("zookeeper") as zookeeper:
        for name, end in _ENDS.items():
            seconds = [round(_take_over(options, zookeeper, end), 2) for _ in range(options.runs)]
            details[name] = {
                "median": statistics.median(seconds),
                "lowest": min(seconds),
                "highest": max(seconds),
            }
    crash, clean = (details[name]["median"] for name in _ENDS)
    unit = f"s after kill -9 ({clean} s after a clean stop)"
    return {TAILRACE: crash, "peers": {}, "unit": unit, "details": details}


def _take_over(options: Options, zookeeper: str, end: signal.Signals) -> float:
    with (
        closing(Topics(options.brokers, "numbers")) as topics,
        Processes() as first,
        Processes() as second,
    ):
        leader, standby = (
            Node(processes, topics, "--zookeeper", zookeeper, "--replica", rank)
            for processes, rank in ((first, "1"), (second, "2"))
        )
        leader.sql(_PIPELINE.format(topic=topics["numbers"]))
        with _trickle(topics) as sent:
            _await(lambda: _landed(leader) >= 30)
            before, began = _landed(standby), time.monotonic()
            # A node stops its own workers, but a crash takes them too.
            (os.killpg if end == signal.SIGKILL else os.kill)(first.children[0].pid, end)
            _await(lambda: _landed(standby) > before)
            seconds = time.monotonic() - began
        _await(lambda: standby.sql("SELECT n FROM numbers ORDER BY n") == [(n,) for n in sent])
        return seconds


def _landed(node: Node) -> int:
    return int(node.sql("SELECT messages FROM system.kafka_tables WHERE table = 'source'")[0][0])


def _await(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise WrongResult("the replicas did not land each message once")
        time.sleep(0.05)


@contextmanager
def _trickle(topics: Topics) -> Iterator[list[int]]:
    producer, stop = topics.producer({"enable.idempotence": True}), Event()
    sent: list[int] = []

    def send() -> None:
        while not stop.wait(0.05):
            producer.produce(topics["numbers"], b'{"n": %d}' % len(sent))
            sent.append(len(sent))
        producer.flush()

    thread = Thread(target=send)
    thread.start()
    try:
        yield sent
    finally:
        stop.set()
        thread.join()
