"""Server defaults of HaKafka tables."""

from dataclasses import dataclass

from tailrace.config.setting import setting


@dataclass(frozen=True)
class IngestionSettings:
    flush_interval_ms: int = setting(
        "stream_flush_interval_ms", 7500, "Longest wait for a block.", minimum=1
    )
