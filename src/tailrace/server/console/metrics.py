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
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tailrace.engine.core import Engine
from tailrace.engine.monitoring import dead_letters
from tailrace.engine.monitoring.recent import Recent
from tailrace.server.streaming import in_thread
from tailrace.warehouse.hooks import LiveTable

_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PATIENCE_SECONDS = 2.0


class Series(NamedTuple):
    name: str
    """One that ends in `_total` is a counter, and the rest are gauges."""
    help: str
    value: Callable[[Any], float]


_QUERY = (
    Series("records_in_total", "Records read.", lambda s: s.records_in),
    Series("records_out_total", "Records written.", lambda s: s.records_out),
    Series("dead_letters_total", "Records set aside.", lambda s: s.dead_letters),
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
    Series("delay_seconds", "How far this replica is behind.", lambda r: r["absolute_delay"]),
    Series("queue_size", "Records that it has yet to apply.", lambda r: r["queue_size"]),
    Series("readonly", "1 while it is too far behind to serve.", lambda r: r["is_readonly"]),
)


class NodeCollector(Collector):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._health = Recent(engine.health, {"kafka": False})
        self._replicas = Recent[dict[tuple[str, str], dict[str, Any]]](self._read_replicas, {})
        self._dead = Recent[dict[str, int]](lambda: dead_letters.counts(engine), {})

    def collect(self) -> Iterator[Metric]:
        yield from self._queries()
        yield from self._feeds()
        replicas = self._replicas.get(_PATIENCE_SECONDS)
        yield from _families("replica", _REPLICA, ("database", "table"), replicas)
        dead, health = self._dead.get(_PATIENCE_SECONDS), self._health.get(_PATIENCE_SECONDS)
        yield _gauge("dead_letters", "Dead letters that are stored.", "source", dead)
        yield _gauge("healthy", "1 if this check of /healthcheck passes.", "check", health)
        pushes = self._engine.parts.queries.running().values()
        counted = Counter("scalable" if push.scalable else "transient" for push in pushes)
        subscribers = {"scalable": 0, "transient": 0, **counted}
        yield _gauge("push_subscribers", "Open push queries.", "kind", subscribers)

    def _queries(self) -> Iterator[Metric]:
        statuses = {(id,): s for id, s in self._engine.parts.supervisor.statuses().items()}
        yield from _families("query", _QUERY, ("query",), statuses)
        commits = {labels: (s.commits, s.commit_seconds) for labels, s in statuses.items()}
        yield _summary("query_commit_seconds", "Time to commit.", ("query",), commits)
        states = GaugeMetricFamily(
            "tailrace_query_state", "1 for the state that it is in.", labels=("query", "state")
        )
        for (id,), status in statuses.items():
            for state in ("RUNNING", "PAUSED", "RESTORING", "STARTING", "ERROR"):
                states.add_metric((id, state.lower()), status.state == state)
        yield states

    def _feeds(self) -> Iterator[Metric]:
        labels = ("database", "table")
        statuses = {(s.database, s.table): s for s in self._engine.ingestion.status()}
        yield from _families("ingest", _FEED, labels, statuses)
        blocks = {name: (s.commits, s.commit_seconds) for name, s in statuses.items()}
        yield _summary("ingest_commit_seconds", "Time to write and commit a block.", labels, blocks)

    def _read_replicas(self) -> dict[tuple[str, str], dict[str, Any]]:
        table = self._engine.warehouse.hooks.system_tables["replicas"]
        assert isinstance(table, LiveTable)
        rows: list[dict[str, Any]] = [
            dict(zip(table.columns, r, strict=True)) for r in table.rows()
        ]
        return {(row["database"], row["table"]): row for row in rows}


def route(engine: Engine) -> Route:
    registry = CollectorRegistry()
    registry.register(NodeCollector(engine))
    ProcessCollector(registry=registry)

    async def scrape(_: Request) -> Response:
        return Response(await in_thread(lambda: generate_latest(registry)), media_type=_MEDIA_TYPE)

    return Route("/metrics", scrape)


def _families(
    prefix: str, table: Iterable[Series], labels: Sequence[str], subjects: Mapping[Any, Any]
) -> Iterator[Metric]:
    for series in table:
        kind = CounterMetricFamily if series.name.endswith("_total") else GaugeMetricFamily
        family = kind(f"tailrace_{prefix}_{series.name}", series.help, labels=labels)
        for values, subject in subjects.items():
            family.add_metric(values, series.value(subject))
        yield family


def _gauge(name: str, help: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"tailrace_{name}", help, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _summary(
    name: str, help: str, labels: Sequence[str], totals: Mapping[Any, tuple[int, float]]
) -> Metric:
    family = SummaryMetricFamily(f"tailrace_{name}", help, labels=labels)
    for values, (count, seconds) in totals.items():
        family.add_metric(values, count, seconds)
    return family
