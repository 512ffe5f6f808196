"""A feed while the node runs, and the thread that keeps its consumers running."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack

from tailrace.delivery.committing.coordination import Commit, Coordination, Leadership, Positions
from tailrace.delivery.consuming import offsets
from tailrace.delivery.consuming.consumer import FeedConsumer
from tailrace.delivery.consuming.ddl_lock import Halted
from tailrace.delivery.consuming.offsets import Topics, source_log
from tailrace.delivery.consuming.writer import FeedContext
from tailrace.delivery.definition.spec import FeedName
from tailrace.delivery.status import Event, FeedStatus, Report
from tailrace.errors import Rejected
from tailrace.log import Consumer, Log, OffsetOutOfRange, Offsets, Partition
from tailrace.status import State

_TICK_SECONDS = 1.0
STOP_SECONDS = 5.0


class Supervisor:
    """Runs one definition of a feed: follows its topics and its leadership, and runs consumers.

    A feed that is OFF or has no view has one too, for its starting point and its lag. It waits for
    the supervisor that it comes `after` to end.
    """

    def __init__(
        self,
        context: FeedContext,
        log: Log,
        coordination: Coordination,
        sibling_positions: Callable[[], Positions],
        *,
        on: bool,
        after: "Supervisor | None",
    ) -> None:
        self.context = context
        self.halted = threading.Event()
        self.has_starting_point = threading.Event()
        """Set once the starting point is stored."""
        self._subscription = context.spec.subscription
        self._own_log = log
        self._coordination = coordination
        self._sibling_positions = sibling_positions
        self._consumes = on and context.spec.has_targets
        self._after = after
        self._wake = threading.Event()
        self._leadership: Leadership | None = None
        self._term = 0
        self._stood_by = False
        self._topics: Topics = {}
        self._consumers: list[FeedConsumer] = []
        self._ends: Offsets = {}
        self._first_unread: tuple[Offsets, int | None] = ({}, None)
        self._lag_reader: Consumer | None = None
        self._thread = threading.Thread(
            target=self._run, name=f"supervise {context.spec.feed.name}", daemon=True
        )
        self._thread.start()

    def halt(self) -> None:
        """Called with the DDL lock held exclusively, it ensures that nothing more is committed."""
        self.halted.set()
        self._wake.set()
        for consumer in self._consumers:
            consumer.halt()

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    @property
    def leads(self) -> bool:
        leadership = self._leadership
        return leadership is not None and leadership.leads()

    @property
    def consuming(self) -> bool:
        return any(consumer.running for consumer in self._consumers)

    @property
    def assigned(self) -> list[Partition]:
        return sorted(partition for consumer in self._consumers for partition in consumer.assigned)

    def lag(self) -> tuple[int, float]:
        """In messages and in seconds."""
        unread = self._unread()
        messages = sum(self._ends.get(p, offset) - offset for p, offset in unread.items())
        times = [consumer.oldest_unlanded for consumer in self._consumers if consumer.running]
        if self._first_unread[0] == unread:
            times.append(self._first_unread[1])
        oldest = min((at for at in times if at and at > 0), default=None)
        return messages, max(0.0, time.time() - oldest / 1000) if messages and oldest else 0.0

    def _unread(self) -> Offsets:
        """The stored offsets of the partitions that have more to read."""
        ends, stored = self._ends, offsets.plain(self.context.committer.stored())
        shared = self._subscription.shard is None and self.assigned
        return {p: stored[p] for p in shared or ends if stored.get(p, 1 << 63) < ends.get(p, 0)}

    def _run(self) -> None:
        if self._after:
            self._after.join(STOP_SECONDS)
            self._after = None
        with ExitStack() as stack:
            log = None
            while not self.halted.is_set():
                try:
                    log = log or stack.enter_context(source_log(self._subscription, self._own_log))
                    self._tick(log)
                    self.context.report.recovered("supervise")
                except Halted:
                    break
                except Exception as error:
                    if not self.halted.is_set():
                        self.context.report.failed("supervise", error)
                self._wake.wait(_TICK_SECONDS)
                self._wake.clear()
            self._stop_consumers()
            if self._leadership:
                self._leadership.close()
            if self._lag_reader:
                self._lag_reader.close()
        self.has_starting_point.set()

    def _tick(self, log: Log) -> None:
        if self._consumes and not self._leadership:
            self._leadership = self._coordination.leadership(self.context.spec, self._wake.set)
        term = self._leadership.term() if self._leadership else 0
        if not self.leads or term != self._term:
            self._stop_consumers()
        self._term = term
        if self._leadership and not self.leads:
            self._stood_by |= self._leadership.has_standby()
        topics = offsets.look_up(log, self._subscription)
        if topics != self._topics or not all(consumer.running for consumer in self._consumers):
            self._stop_consumers()
        if not self._consumers:
            self._store_starting_points(log, topics)
            if self.leads and any(topics.values()):
                self._start_consumers(log, topics)
        self._measure(log, topics)
        offsets.require(topics)
        if self._leadership:
            self._leadership.check(offsets.all_partitions(topics))

    def _store_starting_points(self, log: Log, topics: Topics) -> None:
        committer = self.context.committer
        stored = committer.stored()
        found, losses = offsets.starting_points(log, self._subscription, topics, stored)
        if found:
            before = {partition: stored[partition] for partition in found if partition in stored}
            with self.context.ddl_lock.shared(self.halted):
                committer.commit(Commit(before=before, after=found))
        for loss in losses:
            self.context.report.lost(loss)
        self._topics = topics
        self.has_starting_point.set()

    def _start_consumers(self, log: Log, topics: Topics) -> None:
        # Under the DDL lock, `halt` cannot come between the check and the start.
        with self.context.ddl_lock.shared(self.halted):
            self._consumers = [
                FeedConsumer(
                    self.context,
                    log,
                    topics,
                    index,
                    self._sibling_positions,
                    self._has_successor,
                    takes_over=self._stood_by,
                )
                for index in range(self._subscription.consumers)
            ]
        self._stood_by = False

    def _has_successor(self) -> bool:
        leadership = self._leadership
        is_leaving = self.halted.is_set() or not self.leads
        return leadership is not None and is_leaving and leadership.has_standby()

    def _stop_consumers(self) -> None:
        for consumer in self._consumers:
            consumer.halt()
        for consumer in self._consumers:
            consumer.join(STOP_SECONDS)
        self._consumers = []

    def _measure(self, log: Log, topics: Topics) -> None:
        self._ends = log.ends(filter(self._subscription.owns, offsets.all_partitions(topics)))
        unread = self._unread()
        if unread and not self._consumers and unread != self._first_unread[0]:
            self._first_unread = unread, self._timestamp_at(log, unread)

    def _timestamp_at(self, log: Log, unread: Offsets) -> int | None:
        # A standby looks after each of its leader's blocks, which is too often to connect anew.
        reader = self._lag_reader or log.consumer(options=self._subscription.options)
        self._lag_reader = reader
        reader.assign(unread)
        try:
            return min(reader.poll(1000, _TICK_SECONDS).timestamps(), default=None)
        except OffsetOutOfRange:
            return None
        finally:
            reader.assign({})


class Feed:
    """Its counters and its ON/OFF switch stay, while each new definition gets a new supervisor."""

    def __init__(self, name: FeedName, events: deque[Event], *, on: bool) -> None:
        self.report = Report(name, events)
        self.on = on
        self.supervisor: Supervisor | None = None
        """Halted, or None, while the definition cannot be used."""
        self.replaying = threading.Lock()

    @property
    def name(self) -> FeedName:
        return self.report.feed

    @property
    def context(self) -> FeedContext | None:
        supervisor = self.supervisor
        return supervisor.context if supervisor and not supervisor.halted.is_set() else None

    @property
    def shared_group(self) -> tuple[str, str | None] | None:
        """Its brokers and its group, if that group assigns its partitions."""
        subscription = context.spec.subscription if (context := self.context) else None
        if subscription and subscription.shard is None:
            return subscription.brokers, subscription.group
        return None

    def working_context(self) -> FeedContext:
        if not (context := self.context):
            raise Rejected(f"{self.name.name} cannot consume: {self.report.error}")
        return context

    def halt(self) -> None:
        if self.supervisor:
            self.supervisor.halt()

    def status(self) -> FeedStatus:
        status = self.report.status()
        if supervisor := self.supervisor:
            spec = supervisor.context.spec
            status.topics = spec.subscription.topics
            status.targets = tuple(str(table.name) for table in spec.graph.stored)
            status.is_leader, status.is_consuming = supervisor.leads, supervisor.consuming
            status.assigned_partitions = tuple(f"{p.topic}:{p.number}" for p in supervisor.assigned)
            status.lag_messages, status.lag_seconds = supervisor.lag()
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
