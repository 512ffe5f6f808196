"""Notices a client that has lost its brokers for good.

A cluster that is shutting down can answer with an empty list of brokers. librdkafka then forgets
them all, and now and then fails to go back to its bootstrap servers. It reports nothing, and only a
new client connects again.
"""

import time
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from tailrace.log.kafka.errors import code_of

QUIET_SECONDS = 10.0
_CONNECT_SECONDS = 2.0


class Contact:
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
