"""One feed through its life: its definitions come and go, and its counters and switch stay."""

import threading
from collections import deque

from tailrace.delivery.spec import FeedName
from tailrace.delivery.status import Event, FeedStatus, Report
from tailrace.delivery.supervisor import Watcher
from tailrace.delivery.writer import Route
from tailrace.errors import Rejected
from tailrace.status import State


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
        status = self.report.status()
        if watcher := self.watcher:
            spec = watcher.route.spec
            status.topics = spec.subscription.topics
            status.targets = tuple(str(table.name) for table in spec.graph.stored)
            status.is_leader, status.is_consuming = watcher.leads, watcher.consuming
            status.assigned_partitions = tuple(f"{p.topic}:{p.number}" for p in watcher.assigned)
            status.lag_messages, status.lag_seconds = watcher.lag()
        status.state = self._state(status)
        return status

    def _state(self, status: FeedStatus) -> State:
        if not self.on:
            return "STOPPED"
        if status.error:
            return "ERROR"
        if not status.targets:
            return "PAUSED"
        return "RUNNING" if status.is_consuming else "STARTING" if status.is_leader else "STANDBY"
