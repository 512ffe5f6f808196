"""Settings of persistent queries and their workers."""

from dataclasses import dataclass

from tailrace.config.setting import setting


@dataclass(frozen=True)
class StreamingSettings:
    workers: int = setting("workers", 0, "Worker processes. 0 means one a core.", minimum=0)
    commit_interval_ms: int = setting(
        "ksql.streams.commit.interval.ms", 100, "How often a query commits.", minimum=1
    )
