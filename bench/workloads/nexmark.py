"""`nexmark-q0` to `nexmark-q22`, and `nexmark`: their geometric mean over what both can run."""

import json
import re
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, partial
from operator import itemgetter
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import msgspec

from bench import data, jobs, report
from bench.broker import Topics
from bench.data import Message
from bench.figures import TAILRACE, Contender, Options, Run, Setup, WrongResult, compare
from bench.jobs import Job, Results
from bench.peers import flink
from bench.processes import Processes
from bench.workloads.streaming import Input, flink_contender, measure
from examples.nexmark.generate import Event, events
from examples.nexmark.recompute import DELAY_MS, LABELS, Recomputation

QUERIES = range(23)

_FOLDER = Path(__file__).parents[2] / "examples" / "nexmark"
_TOPICS = "person", "auction", "bid", "side_input"
_COLUMNAR = 10
_WINDOWED = 5, 7, 8, 11, 12
_CLOSER = -1
"""The id in a few last events, which close Flink's windows. Their own windows are not compared."""
_CLOSERS_A_TOPIC = 32

_read_key = json.JSONDecoder().raw_decode


def nexmark(options: Options) -> dict[str, object]:
    queries = {}
    for number in QUERIES:
        queries[f"q{number}"] = figures = nexmark_query(number, options)
        print(report.summary({"workload": f"nexmark-q{number}", **figures}), flush=True)
    shared = [figures for name, figures in queries.items() if f"nexmark-{name}" in flink.KEYS]
    peers = {n: geometric_mean(each["peers"][n] for each in shared) for n in shared[0]["peers"]}
    return {
        TAILRACE: round(geometric_mean(figures[TAILRACE] for figures in shared), 1),
        "peers": {name: round(rate, 1) for name, rate in peers.items()},
        "unit": "records/s",
        "queries": queries,
    }


def nexmark_query(number: int, options: Options) -> dict[str, Any]:
    """The rate counts all the events, whichever of the three topics the query reads."""
    messages, recomputation = _site(options.records)
    query = (_FOLDER / f"q{number}.sql").read_text()
    name, (columns, rows) = f"nexmark-q{number}", recomputation.rows(number)
    job = Job(
        name,
        _TOPICS,
        _on_our_topics((_FOLDER / "sources.sql").read_text() + query),
        lambda count: messages,
        lambda messages: _counted(number, rows.elements()),
        _Collector([name.upper() for name in columns], "CREATE TABLE" in query),
        lambda results: _counted(number, results.values()),
    )
    given = Input(job, messages, options.records + 3 * _CLOSERS_A_TOPIC)
    if number == _COLUMNAR:
        return compare({TAILRACE: Contender(partial(_land, job, options, given), (2,))}, options)
    theirs = replace(job, collect=_Collector(columns, bool(flink.KEYS[name])))
    contenders = {
        TAILRACE: Contender(partial(measure, job, options, given, jobs.start_tailrace), (2,)),
        "flink": flink_contender(partial(measure, theirs, options, given)),
    }
    return compare(contenders, options)


@lru_cache(maxsize=1)
def _site(count: int) -> tuple[list[Message], Recomputation]:
    site = list(events(jobs.WARM_UP + count))
    site += _closers(site)
    labels = [
        Message("side_input", id.to_bytes(8), data.encode({"label": label}), 1)
        for id, label in LABELS
    ]
    messages = [
        Message(topic, number.to_bytes(8), data.encode(event), event["date_time"] + DELAY_MS)
        for number, (topic, event) in enumerate(site)
    ]
    return labels + messages, Recomputation(site)


def _closers(site: list[tuple[str, Event]]) -> list[tuple[str, Event]]:
    last, end = dict(site[-100:]), site[-1][1]["date_time"]
    changes = {
        "person": {"id": _CLOSER},
        "auction": {"id": 2 * _CLOSER, "seller": 2 * _CLOSER},
        "bid": {"auction": _CLOSER, "bidder": _CLOSER},
    }
    return [
        (topic, last[topic] | changed | {"date_time": end + 60_000 + number})
        for number in range(_CLOSERS_A_TOPIC)
        for topic, changed in changes.items()
    ]


def _on_our_topics(sql: str) -> str:
    sql = re.sub(r"KAFKA_TOPIC='(\w+)'", r"KAFKA_TOPIC='{prefix}-\1'", sql)
    sql = sql.replace(", PARTITIONS=2", "")
    sql = sql.replace("-side_input', FORMAT=", "-side_input', KEY_FORMAT='KAFKA', VALUE_FORMAT=")
    return re.sub(
        r"(CREATE (?:STREAM|TABLE) q\d+) AS", r"\1 WITH (KAFKA_TOPIC='{prefix}-out') AS", sql
    )


class _Collector:
    """Takes a result's records. A column that a value lacks is in the key, before any window."""

    def __init__(self, columns: list[str], is_table: bool) -> None:
        self._columns = columns
        self._pick = itemgetter(*columns)
        self._is_table = is_table

    def __call__(self, results: Results, key: bytes, value: bytes | None) -> None:
        if value is None:
            results.pop(key, None)
            return
        row = msgspec.json.decode(value)
        if missing := [name for name in self._columns if name not in row]:
            parts = _read_key(key.decode("latin-1"))[0]
            row |= parts if isinstance(parts, dict) else {missing[0]: parts}
        results[key if self._is_table else len(results)] = self._pick(row)


def _counted(number: int, rows: Iterable[tuple[Any, ...]]) -> Results:
    return Counter((row for row in rows if row[0] != _CLOSER) if number in _WINDOWED else rows)


def _land(job: Job, options: Options, given: Input, setup: Setup) -> Run:
    """Into a columnar table, which is checked by its count and a sum."""
    with closing(Topics(options.brokers, *job.topics)) as topics, Processes() as processes:
        node = jobs.start_tailrace(job, processes, topics, setup)
        processes.watch()
        bids = 0
        for messages in given.warm_up, given.timed:
            bids += sum(message.topic == "bid" for message in messages)
            reveal = topics.stage(messages)
            cpu, began = processes.cpu_seconds(), time.monotonic()
            reveal()
            while node.sql("SELECT count() FROM q10")[0][0] < bids:
                processes.cpu_seconds()
                time.sleep(0.1)
        rate, cpu = len(given.timed) / (time.monotonic() - began), processes.cpu_seconds() - cpu
        expected = [(bids, sum(row[2] for row in given.expected))]
        if (found := node.sql("SELECT count(), sum(price) FROM q10")) != expected:
            raise WrongResult(f"the table's totals are {found}, not {expected}")
        return Run(rate, cpu, processes.peak_bytes, len(given.timed))
