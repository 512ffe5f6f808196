"""`/metrics`: this node's figures for Prometheus, read at each scrape."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from tailrace.cluster.replication.status import ReplicaStatus
from tailrace.delivery.status import FeedStatus
from tailrace.monitoring.dead_letters import DeadLetters
from tailrace.monitoring.recent import Recent
from tailrace.monitoring.statuses import Statuses
from tailrace.query.queries import Queries
from tailrace.status import Status

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_WAIT_SECONDS = 2.0
_QUERY_STATES = ("RUNNING", "PAUSED", "RESTORING", "STARTING", "ERROR")


class Series(NamedTuple):
    name: str
    """One that ends in `_total` is a counter, and the rest are gauges."""
    help: str
    value: Callable[[Any], float]


_QUERY = (
    Series("records_in_total", "Records read.", lambda s: s.records_in),
    Series("records_out_total", "Records written.", lambda s: s.records_out),
    Series("dead_letters_total", "Records set aside.", lambda s: s.dead_letters),
    Series(
        "expression_failures_total",
        "Expressions that failed, and so gave NULL.",
        lambda s: s.expression_failures,
    ),
    Series("failures_total", "Failures that made it start again.", lambda s: s.failures),
    Series("lag_messages", "Messages not yet read.", lambda s: s.lag_messages),
    Series("lag_seconds", "While it lags, the age of the last record.", lambda s: s.lag_seconds),
    Series("state_bytes", "The size of its state.", lambda s: s.state_bytes),
)
_FEED = (
    Series("messages_total", "Messages consumed.", lambda s: s.records_in),
    Series("rows_total", "Rows read from them.", lambda s: s.records_out),
    Series("bytes_total", "Bytes consumed.", lambda s: s.bytes),
    Series("dead_letters_total", "Messages set aside.", lambda s: s.dead_letters),
    Series("lag_messages", "Messages that have not landed.", lambda s: s.lag_messages),
    Series("lag_seconds", "The age of the oldest of those.", lambda s: s.lag_seconds),
    Series("enabled", "0 after SYSTEM STOP CONSUME.", lambda s: s.state != "STOPPED"),
    Series("leader", "1 if this replica leads.", lambda s: s.is_leader),
    Series("consuming", "1 if this replica is consuming.", lambda s: s.is_consuming),
    Series("error", "1 while it shows an error.", lambda s: bool(s.error)),
)
_REPLICA = (
    Series("delay_seconds", "How far this replica is behind.", lambda s: s.lag_seconds),
    Series("queue_size", "Records that it has yet to apply.", lambda s: s.lag_messages),
    Series("readonly", "1 while it is too far behind to serve.", lambda s: s.state != "RUNNING"),
)


class Metrics(Collector):
    def __init__(
        self,
        statuses: Statuses,
        replicas: Callable[[], Sequence[ReplicaStatus]],
        dead_letters: DeadLetters,
        queries: Queries,
        health: Callable[[], dict[str, bool]],
    ) -> None:
        self._statuses = statuses
        self._queries = queries
        self._health = Recent(health, {"kafka": False})
        self._replicas = Recent[Sequence[ReplicaStatus]](replicas, ())
        self._dead = Recent[dict[str, int]](dead_letters.counts, {})
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def scrape(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        own = self._statuses.own()
        yield from _of_queries(own.queries)
        yield from _of_feeds(own.feeds.values())
        replicas = {status.table.name: status for status in self._replicas.get(_WAIT_SECONDS)}
        yield from _families("replica", _REPLICA, ("database", "table"), replicas)
        dead, health = self._dead.get(_WAIT_SECONDS), self._health.get(_WAIT_SECONDS)
        yield _gauge("dead_letters", "Dead letters that are stored.", ("source",), dead)
        yield _gauge("healthy", "1 if this check of /healthcheck passes.", ("check",), health)
        pushes = self._queries.running().values()
        counted = Counter("scalable" if push.scalable else "transient" for push in pushes)
        subscribers = {"scalable": 0, "transient": 0, **counted}
        yield _gauge("push_subscribers", "Open push queries.", ("kind",), subscribers)


def _of_queries(by_id: Mapping[str, Status]) -> Iterator[Metric]:
    statuses = {(id,): status for id, status in by_id.items()}
    yield from _families("query", _QUERY, ("query",), statuses)
    yield _commits("query", "Time to commit.", ("query",), statuses)
    states = {
        (id, state.lower()): status.state == state
        for id, status in by_id.items()
        for state in _QUERY_STATES
    }
    yield _gauge("query_state", "1 for the state that it is in.", ("query", "state"), states)
    marks = {id: s.watermark_ms / 1000 for id, s in by_id.items() if s.watermark_ms is not None}
    yield _gauge("query_watermark_seconds", "Its watermark, as a Unix time.", ("query",), marks)
    holders = {(id, s.watermark_held_by): 1 for id, s in by_id.items() if s.watermark_held_by}
    help = "1 for the partition that holds its watermark back."
    yield _gauge("query_watermark_held_by", help, ("query", "partition"), holders)


def _of_feeds(feeds: Iterable[FeedStatus]) -> Iterator[Metric]:
    labels = ("database", "table")
    statuses = {(feed.database, feed.table): feed for feed in feeds}
    yield from _families("ingest", _FEED, labels, statuses)
    yield _commits("ingest", "Time to write and commit a block.", labels, statuses)


def _families(
    prefix: str, table: Iterable[Series], labels: Sequence[str], subjects: Mapping[Any, Any]
) -> Iterator[Metric]:
    for series in table:
        kind = CounterMetricFamily if series.name.endswith("_total") else GaugeMetricFamily
        family = kind(f"tailrace_{prefix}_{series.name}", series.help, labels=labels)
        for values, subject in subjects.items():
            family.add_metric(values, series.value(subject))
        yield family


def _gauge(name: str, help: str, labels: Sequence[str], values: Mapping[Any, float]) -> Metric:
    """A key of `values` is a tuple of the labels' values, or the only one."""
    family = GaugeMetricFamily(f"tailrace_{name}", help, labels=labels)
    for key, value in values.items():
        family.add_metric(key if isinstance(key, tuple) else [key], value)
    return family


def _commits(
    prefix: str, help: str, labels: Sequence[str], statuses: Mapping[Any, Status]
) -> Metric:
    family = SummaryMetricFamily(f"tailrace_{prefix}_commit_seconds", help, labels=labels)
    for values, status in statuses.items():
        family.add_metric(values, status.commits, status.commit_seconds)
    return family
