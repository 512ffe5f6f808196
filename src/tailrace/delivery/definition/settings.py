"""A HaKafka table's settings, checked and with their defaults and macros filled in."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from tailrace.config import Config
from tailrace.days import DAY_MS
from tailrace.delivery.definition import connections
from tailrace.delivery.reading.opening import Encoding
from tailrace.errors import Rejected, did_you_mean
from tailrace.log import Partition
from tailrace.log.names import is_legal
from tailrace.warehouse.store import SettingValue

FORMAT_SETTING = "^(input_format_|format_|date_time_input_format|bool_.*_representation)"

_INT32_MAX = 2**31 - 1
_MAX_CONSUMERS = 64

_EARLIEST = ("earliest", "smallest", "beginning")
_LATEST = ("latest", "largest", "end")

_OWN = (
    *("kafka_broker_list", "kafka_cluster", "kafka_topic_list", "kafka_group_name"),
    *("kafka_format", "kafka_row_delimiter", "kafka_schema", "kafka_num_consumers"),
    *("kafka_max_block_size", "kafka_leader_priority", "kafka_partition_num", "kafka_shard_count"),
    *("kafka_auto_offset_reset", "extra_librdkafka_config", "stream_flush_interval_ms"),
    *("stream_poll_timeout_ms", "kafka_session_timeout_ms", "kafka_max_partition_fetch_bytes"),
)
_CLICKHOUSE_SPELLINGS = {
    "kafka_flush_interval_ms": "stream_flush_interval_ms",
    "kafka_poll_timeout_ms": "stream_poll_timeout_ms",
}
# ClickHouse's ways to tune what needs no tuning here, or to skip what becomes a dead letter.
_WITHOUT_EFFECT = (
    *("kafka_skip_broken_messages", "kafka_handle_error_mode", "kafka_commit_every_batch"),
    *("kafka_thread_per_consumer", "kafka_poll_max_batch_size", "kafka_max_rows_per_message"),
    *("kafka_commit_on_select", "kafka_consumer_reschedule_ms"),
)
_KNOWN = (*_OWN, *_CLICKHOUSE_SPELLINGS, *_WITHOUT_EFFECT, *connections.OPTION_SETTINGS)
_REFUSED_FORMAT_SETTINGS = {
    r"format_(\w+_)?schema(?!_registry_url)\w*|format_template_\w+|\w+_path": "it names a file",
    r"\w+_default_on_(bad_values|conversion_error)": "a value that does not fit is a dead letter",
}


@dataclass(frozen=True, kw_only=True)
class Subscription:
    """Which messages to read, and how to gather them into blocks."""

    topics: tuple[str, ...]
    brokers: str = ""
    """Empty means the node's own topics."""
    options: Mapping[str, str] = field(default_factory=dict, repr=False)
    group: str | None = None
    consumers: int = 1
    shard: int | None = 0
    """None leaves the assignment to the group."""
    shard_count: int = 1
    reads_other_shards: bool = False
    """Whether it also reads their partitions, to see which keys have left for them."""
    from_latest: bool = False
    leader_priority: int = 0
    block_size: int = 65536
    flush_interval_ms: int
    poll_timeout_ms: int = 500

    def owns(self, partition: Partition) -> bool:
        return self.shard is None or self.consumer_of(partition) is not None

    def consumer_of(self, partition: Partition) -> int | None:
        """Under static assignment: the consumer that reads it, or None if another shard does."""
        if self.reads_other_shards or self.is_of_shard(partition.number):
            return partition.number // self.shard_count % self.consumers
        return None

    def is_of_shard(self, partition: int) -> bool:
        return (partition - (self.shard or 0)) % self.shard_count == 0


def check_format_settings(names: Collection[str]) -> None:
    for name in names:
        if not re.match(FORMAT_SETTING, name):
            raise Rejected(f"{name} is not a format setting")
        for pattern, why in _REFUSED_FORMAT_SETTINGS.items():
            if re.fullmatch(pattern, name):
                raise Rejected(f"a HaKafka table cannot set {name}: {why}")


class TableSettings:
    """Every method raises `Rejected` for a setting that cannot be used, and names it."""

    def __init__(self, written: Mapping[str, SettingValue], config: Config) -> None:
        self._values = {_CLICKHOUSE_SPELLINGS.get(name, name): v for name, v in written.items()}
        self._config = config

    def check_names(self, format_settings: Collection[str]) -> None:
        for name in self._values:
            if name not in _KNOWN and name not in format_settings:
                hint = did_you_mean(name, _KNOWN) if name.startswith("kafka") else None
                hint = hint or did_you_mean(name, [*_KNOWN, *format_settings])
                raise Rejected(f"HaKafka has no setting {name}", hint=hint)
        check_format_settings(self.encoding().settings)
        if self._text("kafka_handle_error_mode").lower() == "stream":
            raise Rejected(
                "kafka_handle_error_mode cannot be 'stream'",
                hint="messages that cannot be read are in system.dead_letters",
            )

    def encoding(self) -> Encoding:
        delimiter = self._text("kafka_row_delimiter")
        if len(delimiter) > 1 and delimiter != "\r\n":
            raise Rejected(f"kafka_row_delimiter must be one character, not {delimiter!r}")
        return Encoding(
            self._required("kafka_format"),
            delimiter.strip("\0"),
            self._text("kafka_schema"),
            {name: value for name, value in self._values.items() if name not in _KNOWN},
        )

    def subscription(self) -> Subscription:
        server = self._config.ingestion
        shard = self._number("kafka_partition_num", -1, low=-1)
        brokers, options = self._connection(static=shard >= 0)
        flush, poll = server.flush_interval_ms, server.poll_timeout_ms
        return Subscription(
            topics=self._topics(),
            brokers=brokers,
            options=options,
            group=self._required("kafka_group_name"),
            consumers=self._number("kafka_num_consumers", 1, high=_MAX_CONSUMERS),
            shard=shard if shard >= 0 else None,
            shard_count=self._number("kafka_shard_count", 1),
            from_latest=self._from_latest(),
            leader_priority=self._number("kafka_leader_priority", 0, low=-_INT32_MAX),
            block_size=self._number("kafka_max_block_size", 65536),
            flush_interval_ms=self._number("stream_flush_interval_ms", flush, high=DAY_MS),
            poll_timeout_ms=self._number("stream_poll_timeout_ms", poll, high=DAY_MS),
        )

    def _connection(self, *, static: bool) -> tuple[str, dict[str, str]]:
        server = self._config.ingestion
        fetch = self._number(
            "kafka_max_partition_fetch_bytes", server.max_partition_fetch_bytes, high=10**9
        )
        session = self._number(
            "kafka_session_timeout_ms", server.session_timeout_ms, high=3_600_000
        )
        options = {"max.partition.fetch.bytes": str(fetch)}
        if static:
            options["session.timeout.ms"] = str(session)
            options["max.poll.interval.ms"] = str(max(session, 300_000))
        brokers = connections.broker_list(self._text("kafka_broker_list"))
        extra = connections.extra_options(self._text("extra_librdkafka_config"))
        if name := self._text("kafka_cluster"):
            if brokers:
                raise Rejected("give kafka_broker_list or kafka_cluster, not both")
            brokers, named = connections.named(name, server.connections)
            connections.keep_secret_at_home(named, extra)
            options |= named
        for setting, option in connections.OPTION_SETTINGS.items():
            if value := self._text(setting):
                options[option] = value
        return brokers, options | extra

    def _topics(self) -> tuple[str, ...]:
        names = [name.strip() for name in self._required("kafka_topic_list").split(",")]
        topics = tuple(dict.fromkeys(filter(None, names)))
        for name in topics or [""]:
            if not is_legal(name):
                raise Rejected(f"kafka_topic_list: {name[:300]!r} cannot be the name of a topic")
        return topics

    def _from_latest(self) -> bool:
        policy = self._text("kafka_auto_offset_reset").lower()
        if policy not in ("", *_EARLIEST, *_LATEST):
            raise Rejected(f"kafka_auto_offset_reset must be earliest or latest, not {policy!r}")
        return policy in _LATEST

    def _text(self, name: str) -> str:
        return str(self._values.get(name, ""))

    def _required(self, name: str) -> str:
        if not (text := self._expanded(name).strip()):
            raise Rejected(f"a HaKafka table needs the setting {name}")
        return text

    def _number(self, name: str, default: int, low: int = 1, high: int = _INT32_MAX) -> int:
        if name not in self._values:
            return default
        text = self._expanded(name).strip()
        if not re.fullmatch("[-+]?[0-9]{1,19}", text) or not low <= int(text) <= high:
            raise Rejected(f"{name} must be a whole number from {low} to {high}, not {text!r}")
        return int(text)

    def _expanded(self, name: str) -> str:
        macros = self._config.node.all_macros

        def expand(found: re.Match[str]) -> str:
            if found[1] not in macros:
                hint = did_you_mean(found[1], macros) or f"set macros.{found[1]} on the server"
                raise Rejected(f"{name} uses the macro {found[0]}, which is not defined", hint=hint)
            return macros[found[1]]

        return re.sub(r"\{([^{}]*)\}", expand, self._text(name))
