"""`ingest` and `upsert`: JSON from a topic into a columnar table."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from confluent_kafka import IsolationLevel

from bench import data
from bench.broker import Topics
from bench.figures import TAILRACE, Contender, Options, Run, Setup, WrongResult, compare
from bench.node import Node
from bench.peers import install
from bench.processes import Processes

WARM_UP = 200_000
_PATIENCE_SECONDS = 1800
COLUMNS = """(id Int64, ts Int64, user_id Int32, service LowCardinality(String),
    region LowCardinality(String), status UInt16, latency Float64, size Int64, path String)"""
APPENDING = "ORDER BY (service, ts)"
SOURCE = """kafka_broker_list = '{brokers}', kafka_topic_list = '{topic}',
    kafka_group_name = '{group}', kafka_format = 'JSONEachRow', kafka_num_consumers = {threads},
    kafka_max_block_size = 65536"""
_VIEW = "CREATE MATERIALIZED VIEW load TO events AS SELECT * FROM source"
TOTALS = "SELECT count(), sum(id), sum(size), sum(length(path)) FROM events"

Sql = Callable[[str], list[Any]]
Start = Callable[[Processes, Topics, str, bool], Sql]


def ingest(options: Options) -> dict[str, object]:
    messages = _messages(options, upsert=False)
    contenders = _contenders(options, messages, upsert=False)
    contenders["memory_insert"] = Contender(partial(_insert_from_memory, messages[WARM_UP:]))
    return compare(contenders, options)


def upsert(options: Options) -> dict[str, object]:
    return compare(_contenders(options, _messages(options, upsert=True), upsert=True), options)


def _messages(options: Options, upsert: bool) -> list[data.Message]:
    count = options.records
    messages = list(data.events(WARM_UP + count, count // data.RECORDS_A_KEY))
    if not upsert:
        return messages
    pairs = zip(messages, data.decoded_events(messages), strict=True)
    return [message._replace(key=event.user_id.to_bytes(4)) for message, event in pairs]


def _contenders(
    options: Options, messages: list[data.Message], upsert: bool
) -> dict[str, Contender]:
    events = data.decoded_events(messages)
    rows = list({event.user_id: event for event in events}.values() if upsert else events)
    sums = sum(r.id for r in rows), sum(r.size for r in rows), sum(len(r.path) for r in rows)
    run = partial(_run, options, messages, [len(rows), *sums], upsert)
    starts = {TAILRACE: partial(_tailrace, None), "clickhouse_kafka": _clickhouse}
    if options.release:
        starts["release"] = partial(_tailrace, options.release)
    return {name: Contender(partial(run, start)) for name, start in starts.items()}


def _tailrace(
    commit: str | None, processes: Processes, topics: Topics, source: str, upsert: bool
) -> Sql:
    node = Node(processes, topics, commit=commit)
    target = "HaUniqueMergeTree ORDER BY user_id UNIQUE KEY user_id"
    node.sql(
        f"""CREATE TABLE source {COLUMNS} ENGINE = HaKafka
            SETTINGS {source}, stream_flush_interval_ms = 500;
        CREATE TABLE events {COLUMNS} ENGINE = {target if upsert else f"HaMergeTree {APPENDING}"};
        {_VIEW}"""
    )
    return node.sql


def _clickhouse(processes: Processes, topics: Topics, source: str, upsert: bool) -> Sql:
    python = install.python_with("chdb==3.7.2")
    child = processes.start([python, install.HERE / "clickhouse_kafka.py"])

    def sql(statement: str) -> list[Any]:
        final = " FINAL" if upsert and statement == TOTALS else ""
        print(" ".join(statement.split()) + final, file=child.stdin, flush=True)
        return json.loads(child.stdout.readline() or sys.exit(processes.log))

    target = "ReplacingMergeTree ORDER BY user_id" if upsert else f"MergeTree {APPENDING}"
    tuning = "kafka_thread_per_consumer = 1, kafka_flush_interval_ms = 500"
    sql(f"CREATE TABLE source {COLUMNS} ENGINE = Kafka SETTINGS {source}, {tuning}")
    sql(f"CREATE TABLE events {COLUMNS} ENGINE = {target}")
    sql(_VIEW)
    return sql


def _run(
    options: Options,
    messages: list[data.Message],
    expected: list[int],
    upsert: bool,
    start: Start,
    setup: Setup,
) -> Run:
    with closing(Topics(options.brokers, "events")) as topics, Processes() as processes:
        names = {"brokers": topics.brokers, "topic": topics["events"], "group": topics["group"]}
        sql = start(processes, topics, SOURCE.format(threads=setup.threads, **names), upsert)
        processes.watch()
        feed(topics, processes, messages[:WARM_UP])
        run = feed(topics, processes, messages[WARM_UP:])
        if (found := list(map(int, sql(TOTALS)[0]))) != expected:
            raise WrongResult(f"the table's totals are {found}, not {expected}")
        return run


def feed(topics: Topics, processes: Processes, messages: list[data.Message]) -> Run:
    """Both contenders store offsets in their group only after the rows are visible."""
    reveal = topics.stage(messages)
    end = sum(topics.ends("events", IsolationLevel.READ_UNCOMMITTED))
    with topics.group_offsets("events", "group") as committed:
        committed()
        cpu, began = processes.cpu_seconds(), time.monotonic()
        reveal()
        while committed() < end:
            if time.monotonic() - began > _PATIENCE_SECONDS:
                raise TimeoutError(f"the topic was not read:\n{processes.log}")
            processes.cpu_seconds()
            time.sleep(0.05)
        rate = len(messages) / (time.monotonic() - began)
    return Run(rate, processes.cpu_seconds() - cpu, processes.peak_bytes, len(messages))


def _insert_from_memory(messages: list[data.Message], setup: Setup) -> Run:
    with Processes() as processes:
        path = processes.folder / "rows.jsonl"
        path.write_bytes(b"\n".join(message.value or b"" for message in messages))
        table = f"CREATE TABLE events {COLUMNS} ENGINE = MergeTree {APPENDING}"
        script = install.HERE / "memory_insert.py"
        child = processes.start([sys.executable, script, path, setup.threads, table])
        child.stdout.readline()
        processes.watch()
        cpu, began = processes.cpu_seconds(), time.monotonic()
        print(file=child.stdin, flush=True)
        totals = child.stdout.readline().split()
        rate = len(messages) / (time.monotonic() - began)
        cpu = processes.cpu_seconds() - cpu
        expected = [len(messages), sum(event.size for event in data.decoded_events(messages))]
        if list(map(int, totals)) != expected:
            raise WrongResult(f"the table's totals are {totals}, not {expected}")
        return Run(rate, cpu, processes.peak_bytes, len(messages))
