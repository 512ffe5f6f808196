"""`idle`: how long a node takes to start, and what 50 queries cost when nothing arrives."""

import statistics
import time
from contextlib import closing

from bench import data, jobs
from bench.broker import Topics
from bench.figures import TAILRACE, Options
from bench.node import Node
from bench.processes import Processes

_QUERIES = 50
# By then the queries have closed their producers.
_SETTLING_SECONDS = 30
_SECONDS = 60


def idle(options: Options) -> dict[str, object]:
    starts = [_start_seconds(options) for _ in range(options.runs)]
    with closing(Topics(options.brokers, "events")) as topics, Processes() as processes:
        node = Node(processes, topics)
        node.sql(jobs.EVENTS.format(prefix=topics.prefix, format="JSON"))
        for number in range(_QUERIES):
            sink = f"q{number} WITH (kafka_topic='{topics[f'q{number}']}')"
            node.sql(
                f"CREATE TABLE {sink} AS SELECT region, COUNT(*) FROM events GROUP BY region"
                if number % 2
                else f"CREATE STREAM {sink} AS SELECT * FROM events WHERE status > {number}"
            )
        topics.stage(data.events(1000, 100))()
        while not all(sum(topics.ends(f"q{number}")) for number in range(_QUERIES)):
            time.sleep(1)
        time.sleep(_SETTLING_SECONDS)
        processes.watch()
        cpu = processes.cpu_seconds()
        time.sleep(_SECONDS)
        share = (processes.cpu_seconds() - cpu) / _SECONDS
    details = {"start_seconds": round(statistics.median(starts), 2)}
    return {
        TAILRACE: round(100 * share, 1),
        "peers": {},
        "unit": "% of a core",
        "details": {TAILRACE: details | {"peak_mib": processes.peak_bytes >> 20}},
    }


def _start_seconds(options: Options) -> float:
    with closing(Topics(options.brokers, "events")) as topics, Processes() as processes:
        began = time.monotonic()
        Node(processes, topics)
        return time.monotonic() - began
