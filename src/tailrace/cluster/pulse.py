"""Whether this node still reaches its own Kafka. One that does not must let another lead."""

import time

from tailrace.cluster.tail import Tail
from tailrace.log import Log

_PROBE_SECONDS = 1.0


class Pulse:
    def __init__(self, log: Log, topic: str, patience: float) -> None:
        self._log = log
        self._topic = topic
        self._patience = patience
        self._answered = time.monotonic()
        self._tail = Tail("reaching Kafka", self._probe)
        self._tail.start()

    def is_felt(self) -> bool:
        return time.monotonic() < self._answered + self._patience

    def close(self) -> None:
        self._tail.stop()

    def _probe(self) -> None:
        self._log.topic(self._topic)
        self._answered, self._tail.error = time.monotonic(), ""
        self._tail.closed.wait(_PROBE_SECONDS)
