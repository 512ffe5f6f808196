"""Runs one definition of a feed: follows its topics and its leadership, and keeps pumps running."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from tailrace.delivery import offsets
from tailrace.delivery.consumer import Pump
from tailrace.delivery.coordination import Commit, Coordination, Leadership
from tailrace.delivery.ddl_lock import Halted
from tailrace.delivery.journal import Positions
from tailrace.delivery.offsets import Topics
from tailrace.delivery.settings import Subscription
from tailrace.delivery.writer import Route
from tailrace.log import Follower, Log, OffsetOutOfRange, Offsets, Partition, open_brokers

_TICK_SECONDS = 1.0
STOP_SECONDS = 5.0


@contextmanager
def source_log(subscription: Subscription, own: Log) -> Iterator[Log]:
    if not subscription.brokers:
        yield own
        return
    with closing(open_brokers(subscription.brokers, subscription.options)) as log:
        yield log


class Watcher:
    """A feed that is OFF or has no view is watched too, for its starting point and its lag."""

    def __init__(
        self,
        route: Route,
        log: Log,
        coordination: Coordination,
        of_siblings: Callable[[], Positions],
        *,
        on: bool,
        after: "Watcher | None",
    ) -> None:
        self.route = route
        self.halted = threading.Event()
        self.anchored = threading.Event()
        """Set once the starting point is stored."""
        self._subscription = route.spec.subscription
        self._own_log = log
        self._coordination = coordination
        self._of_siblings = of_siblings
        self._consumes = on and route.spec.has_targets
        self._after = after
        self._wake = threading.Event()
        self._leadership: Leadership | None = None
        self._term = 0
        self._topics: Topics = {}
        self._pumps: list[Pump] = []
        self._ends: Offsets = {}
        self._first_unread: tuple[Offsets, int | None] = ({}, None)
        self._thread = threading.Thread(
            target=self._run, name=f"watch {route.spec.feed.name}", daemon=True
        )
        self._thread.start()

    def halt(self) -> None:
        """Called with the gate closed, it ensures that nothing more is committed."""
        self.halted.set()
        self._wake.set()
        for pump in self._pumps:
            pump.halt()

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    @property
    def leads(self) -> bool:
        leadership = self._leadership
        return leadership is not None and leadership.leads()

    @property
    def consuming(self) -> bool:
        return any(pump.running for pump in self._pumps)

    @property
    def assigned(self) -> list[Partition]:
        return sorted(partition for pump in self._pumps for partition in pump.assigned)

    def lag(self) -> tuple[int, float]:
        """In messages and in seconds."""
        unread = self._unread()
        messages = sum(self._ends.get(p, offset) - offset for p, offset in unread.items())
        times = [pump.oldest_unlanded for pump in self._pumps if pump.running]
        if self._first_unread[0] == unread:
            times.append(self._first_unread[1])
        oldest = min((at for at in times if at and at > 0), default=None)
        return messages, max(0.0, time.time() - oldest / 1000) if messages and oldest else 0.0

    def _unread(self) -> Offsets:
        """The stored offsets of the partitions that have more to read."""
        ends, stored = self._ends, offsets.plain(self.route.committer.stored())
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
                    self.route.report.recovered("watch")
                except Halted:
                    break
                except Exception as error:
                    if not self.halted.is_set():
                        self.route.report.failed("watch", error)
                self._wake.wait(_TICK_SECONDS)
                self._wake.clear()
            self._stop_pumps()
            if self._leadership:
                self._leadership.close()
        self.anchored.set()

    def _tick(self, log: Log) -> None:
        if self._consumes and not self._leadership:
            self._leadership = self._coordination.leadership(self.route.spec, self._wake.set)
        term = self._leadership.term() if self._leadership else 0
        if not self.leads or term != self._term:
            self._stop_pumps()
        self._term = term
        topics = offsets.look_up(log, self._subscription)
        if topics != self._topics or not all(pump.running for pump in self._pumps):
            self._stop_pumps()
        if not self._pumps:
            self._anchor(log, topics)
            if self.leads and any(topics.values()):
                self._start_pumps(log, topics)
        self._measure(log, topics)
        offsets.require(topics)
        if self._leadership:
            self._leadership.check(offsets.all_partitions(topics))

    def _anchor(self, log: Log, topics: Topics) -> None:
        committer = self.route.committer
        stored = committer.stored()
        found, losses = offsets.starting_points(log, self._subscription, topics, stored)
        if found:
            before = {partition: stored[partition] for partition in found if partition in stored}
            with self.route.gate.landing(self.halted):
                committer.commit(Commit(before=before, after=found))
        for loss in losses:
            self.route.report.lost(loss)
        self._topics = topics
        self.anchored.set()

    def _start_pumps(self, log: Log, topics: Topics) -> None:
        # Inside the gate, `halt` cannot come between the check and the start.
        with self.route.gate.landing(self.halted):
            self._pumps = [
                Pump(self.route, log, topics, index, self._of_siblings, self._hands_over)
                for index in range(self._subscription.consumers)
            ]

    def _hands_over(self) -> bool:
        leadership = self._leadership
        is_leaving = self.halted.is_set() or not self.leads
        return leadership is not None and is_leaving and leadership.has_standby()

    def _stop_pumps(self) -> None:
        for pump in self._pumps:
            pump.halt()
        for pump in self._pumps:
            pump.join(STOP_SECONDS)
        self._pumps = []

    def _measure(self, log: Log, topics: Topics) -> None:
        self._ends = log.ends(filter(self._subscription.owns, offsets.all_partitions(topics)))
        unread = self._unread()
        if unread and not self._pumps and unread != self._first_unread[0]:
            self._first_unread = unread, self._timestamp_at(log, unread)

    def _timestamp_at(self, log: Log, unread: Offsets) -> int | None:
        with closing(Follower(log, unread, options=self._subscription.options)) as follower:
            try:
                return min(follower.poll(1000, _TICK_SECONDS).timestamps(), default=None)
            except OffsetOutOfRange:
                return None
