"""Opens the log that the settings ask for."""

from collections.abc import Mapping

from tailrace.config.node import NodeSettings
from tailrace.log.embedded.log import EmbeddedLog
from tailrace.log.interface import Log
from tailrace.log.kafka import native
from tailrace.log.kafka.log import KafkaLog


def open_log(node: NodeSettings) -> Log:
    """The node's own topics. Several processes may open the same ones."""
    if node.bootstrap_servers:
        return KafkaLog(node.bootstrap_servers, node.kafka)
    return EmbeddedLog(node.data_dir / "topics")


def has_native_client() -> bool:
    """Whether Kafka's messages move in batches, through the C module."""
    return native.module is not None


def open_brokers(servers: str, options: Mapping[str, str] | None = None) -> Log:
    """Any Kafka cluster. Every client that it makes gets these librdkafka options."""
    return KafkaLog(servers, options or {})
