"""One feed through its life: its definitions come and go, and its counters and switch stay."""

import threading
from collections import deque

from tailrace.delivery.spec import FeedName
from tailrace.delivery.status import Event, FeedStatus, Report
from tailrace.delivery.supervisor import Watcher
from tailrace.delivery.writer import Route
from tailrace.errors import Rejected


class Feed:
    def __init__(self, name: FeedName, events: deque[Event], *, on: bool) -> None:
        self.report = Report(name, events)
        self.on = on
        self.watcher: Watcher | None = None
        """Halted, or None, while the definition cannot be used."""
        self.replaying = threading.Lock()

    @property
    def name(self) -> FeedName:
        return self.report.feed

    @property
    def route(self) -> Route | None:
        watcher = self.watcher
        return watcher.route if watcher and not watcher.halted.is_set() else None

    @property
    def shared_group(self) -> tuple[str, str | None] | None:
        """Its brokers and its group, if that group assigns its partitions."""
        subscription = route.spec.subscription if (route := self.route) else None
        if subscription and subscription.shard is None:
            return subscription.brokers, subscription.group
        return None

    def working_route(self) -> Route:
        if not (route := self.route):
            raise Rejected(f"{self.name.name} cannot consume: {self.report.error}")
        return route

    def halt(self) -> None:
        if self.watcher:
            self.watcher.halt()

    def status(self) -> FeedStatus:
        watcher = self.watcher
        details: dict[str, object] = dict(self.report.totals)
        if watcher:
            spec = watcher.route.spec
            details |= {
                "topics": spec.subscription.topics,
                "targets": tuple(str(table.name) for table in spec.graph.stored),
                "is_leader": watcher.leads,
                "is_consuming": watcher.consuming,
                "assigned_partitions": tuple(f"{p.topic}:{p.number}" for p in watcher.assigned),
            }
            details["lag_messages"], details["lag_seconds"] = watcher.lag()
        return FeedStatus(
            database=self.name.name.database,
            table=self.name.name.name,
            kind=self.name.kind,
            consumer_switch="ON" if self.on else "OFF",
            last_exception=self.report.error,
            **details,  # type: ignore[arg-type]
        )
