"""Server defaults of HaKafka tables, and what their settings refer to."""

from dataclasses import dataclass
from pathlib import Path

from tailrace.config.setting import family, setting


@dataclass(frozen=True)
class IngestionSettings:
    flush_interval_ms: int = setting(
        "stream_flush_interval_ms", 7500, "Longest wait for a HaKafka table's block.", minimum=1
    )
    poll_timeout_ms: int = setting("stream_poll_timeout_ms", 500, "Wait of one poll.", minimum=1)
    session_timeout_ms: int = setting(
        "kafka_session_timeout_ms",
        180_000,
        "Session timeout of consumers with static assignment.",
        minimum=1,
    )
    max_partition_fetch_bytes: int = setting(
        "kafka_max_partition_fetch_bytes",
        1_048_576,
        "Most bytes that a fetch takes from a partition.",
        minimum=1,
    )
    dead_letter_days: int = setting(
        "dead_letters.retention.days",
        0,
        "How long `system.dead_letters` keeps a message. 0 means until it is replayed.",
        minimum=0,
    )
    connections: dict[str, str] = family(
        "kafka_cluster",
        "Named connections, as `<connection>.<librdkafka option>`. Each needs `bootstrap.servers`.",
        secret=True,
    )
    schema_folder: Path | None = setting(
        "format_schema_path",
        None,
        "The folder of the .proto files that `kafka_schema` names. Unset means `format_schemas` "
        "in the data directory.",
    )
