"""Settings of pull and push queries, and of the query log."""

from dataclasses import dataclass
from typing import Literal

from tailrace.config.setting import setting

_MIB = 1024 * 1024


@dataclass(frozen=True)
class QuerySettings:
    offset_reset: Literal["", "earliest", "latest"] = setting(
        "ksql.streams.auto.offset.reset",
        "",
        "Where new queries start. Empty reads tables from the beginning and streams from the end.",
    )
    max_push_queries: int = setting(
        "ksql.max.concurrent.push.queries",
        100,
        "Most push queries at once that read for themselves, and so take a thread each.",
        minimum=0,
    )
    max_push_state_bytes: int = setting(
        "ksql.query.push.max.state.bytes",
        256 * _MIB,
        "Most state that one push query's joins and aggregates may hold.",
        minimum=1,
    )
    scalable_push: bool = setting(
        "ksql.query.push.v2.enabled",
        True,
        "Lets push queries that only filter and project a query's output share one reader.",
    )
    max_subscribers: int = setting(
        "ksql.query.push.v2.max.subscribers",
        10_000,
        "Most scalable push queries at once.",
        minimum=0,
    )
    max_subscriber_backlog: int = setting(
        "ksql.query.push.v2.max.backlog.rows",
        100_000,
        "Rows that a scalable push query may fall behind before it is ended. "
        "A row of more than 1 KiB counts once for each KiB.",
        minimum=1,
    )
    pull_timeout_seconds: int = setting(
        "ksql.query.pull.timeout.seconds",
        600,
        "Seconds that a pull query may run, with the loading of its table.",
        minimum=1,
    )
    anonymize_log: bool = setting(
        "ksql.queryanonymizer.logs_enabled",
        True,
        "Whether the query log hides names and literals. If not, ksqlDB statements are logged as "
        "written; ClickHouse statements, which may hold secrets, still lose their strings.",
    )
    log_namespace: str = setting(
        "ksql.queryanonymizer.cluster_namespace",
        "",
        "The cluster and organisation that query ids derive from. Empty means the service id.",
    )
