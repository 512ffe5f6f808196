"""Kafka transactions that write only if what they assume still holds.

A transaction's first record in a partition is its claim. Readers cannot pass an open transaction,
so once our own reader has reached the claim, every earlier transaction has ended and been seen,
and every later one must wait for ours. What the reader knows then is still true at the commit.
Claims are made in one order, tables by topic and then offsets, so no two wait for each other.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from tailrace.errors import TailraceError, Unavailable
from tailrace.log import Log, Partition, Producer

CLAIM_SECONDS = 8.0
"""How long a claim waits its turn. It is shorter than a transaction's timeout."""

_TIMEOUT_MS = 10_000
_LONGEST_TIMEOUT_MS = 900_000
# Brokers forget an idle transactional id, so it is taken again after a pause.
_IDLE_SECONDS = 600
_MIN_BYTES_PER_MS = 4096
# Parts are compressed already.
_OPTIONS = {"compression.type": "none", "linger.ms": "1"}


class Contended(Unavailable):
    """Nothing was written, and the same write may work in a moment."""


class InDoubt(Unavailable):
    """The commit may or may not have happened."""


class Transaction:
    def __init__(self, producer: Producer) -> None:
        self._producer = producer

    def claim(self, partition: Partition, value: bytes, key: bytes | None = None) -> int:
        """Writes a record and gives its offset. It must hold all that a later claim checks."""
        earlier = self._producer.flush().get(partition)
        self._producer.send(partition.topic, [value], [key], partition=partition.number)
        end = self._producer.flush().get(partition)
        if end is None or end == earlier:
            raise Contended(f"Kafka did not say where in {partition.topic} it put a record")
        return end - 1

    def send(self, partition: Partition, value: bytes) -> None:
        self._producer.send(partition.topic, [value], partition=partition.number)


class FencedProducer:
    """Writes under one transactional id, one transaction at a time.

    Using the id fences its last holder, so `check_allowed` is called first, and may raise.
    """

    def __init__(self, log: Log, id: str, check_allowed: Callable[[], None] = lambda: None) -> None:
        self._log = log
        self._id = id
        self._check_allowed = check_allowed
        self._lock = threading.RLock()
        self._producer: Producer | None = None
        self._last_used = time.monotonic()

    def fence(self) -> None:
        """Fences the id's last holder, and ends any transaction that it left open."""
        with self._lock:
            self.close()
            self._producer = self._open(_TIMEOUT_MS)

    @contextmanager
    def transaction(self, size: int) -> Iterator[Transaction]:
        """`size` is about how many bytes it will write."""
        upload_ms = size // _MIN_BYTES_PER_MS
        with self._lock:
            if upload_ms > _TIMEOUT_MS // 2:
                # Others wait out a dead writer's timeout, so only a large write gets a long one.
                self.close()
                timeout = min(_TIMEOUT_MS + upload_ms, _LONGEST_TIMEOUT_MS)
                with closing(self._open(timeout)) as producer:
                    yield from self._write(producer)
            else:
                if time.monotonic() - self._last_used > _IDLE_SECONDS:
                    self.close()
                self._last_used = time.monotonic()
                self._producer = self._producer or self._open(_TIMEOUT_MS)
                yield from self._write(self._producer)

    def close(self) -> None:
        with self._lock:
            producer, self._producer = self._producer, None
            if producer:
                producer.close()

    def _open(self, timeout_ms: int) -> Producer:
        self._check_allowed()
        options = {**_OPTIONS, "transaction.timeout.ms": str(timeout_ms)}
        return self._log.producer(self._id, options=options)

    def _write(self, producer: Producer) -> Iterator[Transaction]:
        try:
            producer.begin()
            yield Transaction(producer)
        except BaseException:
            self._abort(producer)
            raise
        try:
            producer.commit()
        except TailraceError as error:
            with suppress(TailraceError):
                self.fence()
            raise InDoubt(error.message) if isinstance(error, Unavailable) else error from None

    def _abort(self, producer: Producer) -> None:
        try:
            producer.abort()
        except TailraceError:
            self.close()
