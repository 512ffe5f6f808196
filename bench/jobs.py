"""The streaming jobs: their input, their SQL, and how their output is read and checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from bench import data
from bench.broker import Topics
from bench.figures import Setup
from bench.node import Node
from bench.peers import flink, install
from bench.processes import Processes

WARM_UP = 300_000
COMMIT_MS = (2000, 100)
"""Tailrace commits at the first interval while it has a backlog, and otherwise at the second."""
QUIX = "quixstreams==3.28.1"

EVENTS = """CREATE STREAM events (k BIGINT KEY, id BIGINT, ts BIGINT, user_id INT, service STRING,
    region STRING, status INT, latency DOUBLE, `SIZE` BIGINT, path STRING)
    WITH (kafka_topic='{prefix}-events', value_format='{format}');"""
_SHOP = """CREATE TABLE orders (id INT PRIMARY KEY, user_id INT, amount INT, state STRING,
    region STRING, item STRING, placed BIGINT)
    WITH (kafka_topic='{prefix}-orders', value_format='JSON');
CREATE TABLE users (u_id INT PRIMARY KEY, name STRING, email STRING, region STRING, joined BIGINT)
    WITH (kafka_topic='{prefix}-users', value_format='JSON');"""

Results = dict[Any, Any]
_decode = msgspec.json.decode


@dataclass(frozen=True)
class Job:
    name: str
    topics: tuple[str, ...]
    sql: str
    messages: Callable[[int], list[data.Message]]
    """The warm-up, and then this many more."""
    recompute: Callable[[list[data.Message]], Results]
    collect: Callable[[Results, bytes, bytes | None], None]
    finish: Callable[[Results], Results] = lambda results: results
    """From what was collected to what is compared."""


def _events(count: int) -> list[data.Message]:
    return list(data.events(WARM_UP + count, count // data.RECORDS_A_KEY))


def _shop(count: int) -> list[data.Message]:
    return list(data.shop(WARM_UP + count, count // data.RECORDS_A_KEY))


def _collect_large(results: Results, key: bytes, value: bytes | None) -> None:
    row, id = _decode(value), int.from_bytes(key)
    results[id] = "doubled" if id in results else (row["USER_ID"], row["SERVICE"], row["SIZE"])


def _collect_totals(results: Results, key: bytes, value: bytes | None) -> None:
    row = _decode(value)
    results[row["WHO"], row["SINCE"]] = row["N"], row["TOTAL"]


def _collect_joined(results: Results, key: bytes, value: bytes | None) -> None:
    if value is None:
        results.pop(int.from_bytes(key), None)
    else:
        row = _decode(value)
        results[int.from_bytes(key)] = row["AMOUNT"], row["STATE"], row["NAME"]


FILTER = Job(
    "filter",
    ("events",),
    EVENTS
    + f"""CREATE STREAM result WITH (kafka_topic='{{prefix}}-out') AS
        SELECT k, user_id, service, `SIZE` FROM events WHERE `SIZE` >= {data.LARGE_RESPONSE};""",
    _events,
    data.large_responses,
    _collect_large,
)
WINDOW = Job(
    "window",
    ("events",),
    EVENTS
    + """CREATE TABLE result WITH (kafka_topic='{prefix}-out') AS
        SELECT user_id, AS_VALUE(user_id) AS who, WINDOWSTART AS since,
               COUNT(*) AS n, SUM(`SIZE`) AS total
        FROM events WINDOW TUMBLING (SIZE 1 MINUTE, GRACE PERIOD 1 HOUR) GROUP BY user_id;""",
    _events,
    data.window_totals,
    _collect_totals,
)
FK_JOIN = Job(
    "fk-join",
    ("orders", "users"),
    _SHOP
    + """CREATE TABLE result WITH (kafka_topic='{prefix}-out') AS
        SELECT id, amount, state, name FROM orders JOIN users ON user_id = u_id;""",
    _shop,
    data.joined_orders,
    _collect_joined,
)


def start_tailrace(
    job: Job,
    processes: Processes,
    topics: Topics,
    setup: Setup,
    format: str = "JSON",
    flags: Sequence[str] = (),
    commit: str | None = None,
) -> Node:
    node = Node(processes, topics, *flags, commit=commit)
    earliest = "SET 'auto.offset.reset' = 'earliest';"
    node.sql(earliest + job.sql.format(prefix=topics.prefix, format=format))
    return node


def start_kafka_streams(job: Job, processes: Processes, topics: Topics, setup: Setup) -> None:
    where = job.name, topics.brokers, topics.prefix
    processes.start([*install.kafka_streams(), *where, setup.threads, setup.commit_ms])


def start_flink(job: Job, processes: Processes, topics: Topics, setup: Setup) -> None:
    flink.start(job.name, processes, topics, setup)


def start_quix(job: Job, processes: Processes, topics: Topics, setup: Setup) -> None:
    script = [install.python_with(QUIX), install.HERE / "quix.py"]
    for number in range(setup.threads):
        processes.start([*script, job.name, topics.brokers, topics.prefix, number, setup.commit_ms])
