"""What all librdkafka clients share: options, logging, a connection check and a timed close."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from tailrace.errors import ConfigError
from tailrace.log.kafka.errors import code_of

T = TypeVar("T")

REQUEST_SECONDS = 20.0
CLOSE_SECONDS = 3.0

logger = logging.getLogger("tailrace.kafka")

_DEFAULTS = {
    "client.id": "tailrace",
    "log_level": 4,
    "log.connection.close": False,
    "socket.nagle.disable": True,
    "socket.keepalive.enable": True,
    "reconnect.backoff.max.ms": 1000,
    # Back-to-back transactions are told to retry, and the default would add 100 ms to each.
    "retry.backoff.ms": 10,
    "topic.metadata.refresh.interval.ms": 30_000,
    "topic.metadata.propagation.max.ms": 5000,
    "allow.auto.create.topics": False,
    "enable.metrics.push": False,
}

QUIET_SECONDS = 10.0
_CONNECT_SECONDS = 2.0


class _WithoutNoise(logging.Filter):
    """One set of options serves both consumers and producers, and each ignores the other's."""

    def filter(self, record: logging.LogRecord) -> bool:
        return "CONFWARN" not in record.getMessage()


logger.addFilter(_WithoutNoise())


def make_client(kind: Callable[[dict[str, Any]], T], *layers: Mapping[str, Any]) -> T:
    """A client with these options, of which later layers win."""
    options: dict[str, Any] = {**_DEFAULTS, "logger": logger}
    for layer in layers:
        options.update(layer)
    try:
        return kind(options)
    except KafkaException as failure:
        raise ConfigError(f"Kafka options cannot be used: {failure.args[0].str()}") from None
    except (TypeError, ValueError) as failure:
        raise ConfigError(f"Kafka options cannot be used: {failure}") from None


def call_in_time(call: Callable[..., None], *arguments: object, seconds: float) -> None:
    """For a call that may ignore its own timeout. After `TimeoutError` it is still running."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            call(*arguments)
            outcome.set_result(None)
        except BaseException as failure:
            outcome.set_exception(failure)

    threading.Thread(target=run, name="kafka-call", daemon=True).start()
    outcome.result(seconds)


def close_in_time(close: Callable[[], object], seconds: float = CLOSE_SECONDS) -> None:
    """Waits a few seconds for `close`, and then leaves it to finish by itself."""

    def run() -> None:
        try:
            close()
        except (KafkaException, RuntimeError) as failure:
            logger.debug("while closing a client: %s", failure)
        except Exception:
            logger.exception("while closing a client")

    with suppress(TimeoutError):
        call_in_time(run, seconds=seconds)


class ConnectionCheck:
    """Notices a client that has lost its brokers for good.

    A cluster that is shutting down can answer with an empty list of brokers. librdkafka then
    forgets them all, and now and then fails to go back to its bootstrap servers. It reports
    nothing, and only a new client connects again.
    """

    def __init__(self) -> None:
        self.heard()

    def heard(self) -> None:
        self._last = time.monotonic()

    def is_lost(self, client: Any, topic: str | None) -> bool:
        """Looks only after a silence. A client whose brokers are down counts as lost too."""
        if time.monotonic() - self._last < QUIET_SECONDS:
            return False
        self.heard()
        return not is_connected(client, topic)


def is_connected(client: Any, topic: str | None) -> bool:
    """Asks about one topic, which the client should be allowed to see, and awaits no answer."""
    for seconds in (0, _CONNECT_SECONDS):
        try:
            client.list_topics(topic, seconds)
        except KafkaException as failure:
            if code_of(failure) == KafkaError._TRANSPORT:
                continue
        return True
    return False
