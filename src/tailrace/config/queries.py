"""Settings of pull and push queries."""

from dataclasses import dataclass

from tailrace.config.setting import setting


@dataclass(frozen=True)
class QuerySettings:
    max_push_queries: int = setting(
        "ksql.max.concurrent.push.queries",
        100,
        "Most push queries at once, besides scalable ones.",
        minimum=0,
    )
