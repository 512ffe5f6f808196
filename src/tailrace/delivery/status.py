"""What feeds are doing, for `system.kafka_tables`, `system.kafka_log`, metrics and the console."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Hashable
from datetime import UTC, datetime
from typing import NamedTuple

from tailrace.delivery.definition.spec import FeedName
from tailrace.errors import TailraceError
from tailrace.status import Status

logger = logging.getLogger("tailrace.delivery")

MAX_EVENTS = 10_000
_MAX_ERROR = 2000

KAFKA_TABLES = {
    "database": "String",
    "table": "String",
    "kind": "String",
    "topics": "Array(String)",
    "targets": "Array(String)",
    "consumer_switch": "String",
    "is_leader": "UInt8",
    "is_consuming": "UInt8",
    "assigned_partitions": "Array(String)",
    "last_exception": "String",
    "lag_messages": "UInt64",
    "lag_seconds": "Float64",
    **dict.fromkeys(("messages", "rows", "bytes", "blocks", "dead_letters"), "UInt64"),
}
KAFKA_CONSUMERS = {
    "database": "String",
    "table": "String",
    "assignments.topic": "Array(String)",
    "assignments.partition_id": "Array(Int32)",
    "exceptions.time": "Array(DateTime)",
    "exceptions.text": "Array(String)",
    "num_messages_read": "UInt64",
    "num_commits": "UInt64",
    "is_currently_used": "UInt8",
}
KAFKA_LOG = {
    "event_time": "DateTime64(3)",
    **dict.fromkeys(("database", "table", "event_type"), "String"),
    **dict.fromkeys(("consumer", "messages", "rows", "bytes", "dead_letters"), "UInt64"),
    "duration_ms": "UInt64",
    "error": "String",
}


class FeedStatus(Status, kw_only=True):
    """Records in are messages, records out are rows, and each commit is of one block."""

    database: str
    table: str
    kind: str
    topics: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    is_leader: bool = False
    is_consuming: bool = False
    assigned_partitions: tuple[str, ...] = ()
    """Each as `topic:partition`."""
    bytes: int = 0

    def row(self) -> tuple[object, ...]:
        """Its row of `system.kafka_tables`."""
        switch = "OFF" if self.state == "STOPPED" else "ON"
        return (
            *(self.database, self.table, self.kind, self.topics, self.targets, switch),
            *(self.is_leader, self.is_consuming, self.assigned_partitions, self.error or ""),
            *(self.lag_messages, self.lag_seconds, self.records_in, self.records_out),
            *(self.bytes, self.commits, self.dead_letters),
        )

    def consumers_row(self) -> tuple[object, ...]:
        """Its row of `system.kafka_consumers`."""
        assigned = [each.rpartition(":") for each in self.assigned_partitions]
        errors = ([self.error_time_ms // 1000], [self.error]) if self.error else ([], [])
        return (
            *(self.database, self.table, [topic for topic, _, _ in assigned]),
            *([int(number) for _, _, number in assigned], *errors),
            *(self.records_in, self.commits, self.is_consuming),
        )


class Amounts(NamedTuple):
    messages: int
    rows: int
    bytes: int
    dead_letters: int


class Event(NamedTuple):
    """A row of `system.kafka_log`."""

    event_time: datetime
    database: str
    table: str
    event_type: str
    consumer: int = 0
    messages: int = 0
    rows: int = 0
    bytes: int = 0
    dead_letters: int = 0
    duration_ms: int = 0
    error: str = ""


class Report:
    """One feed's counters and errors. Thread-safe."""

    def __init__(self, feed: FeedName, events: deque[Event]) -> None:
        self.feed = feed
        self._events = events
        self._lock = threading.Lock()
        self._totals: Counter[str] = Counter()
        self._errors: dict[Hashable, str] = {}
        self._block_ms = 0
        self._loss = ""

    def block(self, consumer: int | None, started: float, amounts: Amounts) -> None:
        elapsed = round((time.monotonic() - started) * 1000)
        with self._lock:
            self._totals.update(amounts._asdict(), blocks=1)
            self._block_ms += elapsed
        kind = "REPLAY" if consumer is None else "BLOCK"
        now, name = datetime.now(UTC), self.feed.name
        self._events.append(Event(now, *name, kind, consumer or 0, *amounts, elapsed))

    def failed(self, who: Hashable, error: Exception) -> None:
        """Shows an error until `recovered` is called with the same `who`."""
        expected = isinstance(error, TailraceError | OSError)
        text = (str(error) if expected else repr(error))[:_MAX_ERROR]
        with self._lock:
            if self._errors.get(who) == text:
                return
            self._errors[who] = text
        logger.warning("%s: %r", self.feed.name, text, exc_info=None if expected else error)
        self._events.append(self._event("ERROR")._replace(error=text))

    def recovered(self, who: Hashable) -> None:
        with self._lock:
            self._errors.pop(who, None)

    def lost(self, text: str) -> None:
        """Reports messages that are gone for good. It stays visible, though the feed goes on."""
        self._loss = text
        logger.warning("%s: %s", self.feed.name, text)
        self._events.append(self._event("GAP")._replace(error=text))

    def clear(self) -> None:
        with self._lock:
            self._errors.clear()
            self._loss = ""

    @property
    def error(self) -> str:
        with self._lock:
            return next(reversed(self._errors.values()), self._loss)

    def status(self) -> FeedStatus:
        """The counters and the error, to which the feed adds its consumers' state."""
        (database, table), error = self.feed.name, self.error
        with self._lock:
            return FeedStatus(
                database=database,
                table=table,
                kind=self.feed.kind,
                error=error or None,
                records_in=self._totals["messages"],
                records_out=self._totals["rows"],
                bytes=self._totals["bytes"],
                dead_letters=self._totals["dead_letters"],
                commits=self._totals["blocks"],
                commit_seconds=self._block_ms / 1000,
            )

    def _event(self, kind: str) -> Event:
        return Event(datetime.now(UTC), *self.feed.name, kind)
