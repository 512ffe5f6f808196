"""Coordination on one node: it always leads, and commits to its own disk."""

import logging
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence

from tailrace.delivery.coordination import Commit
from tailrace.delivery.journal import Journal, Positions
from tailrace.delivery.settings import Subscription
from tailrace.delivery.spec import FeedSpec
from tailrace.errors import TailraceError
from tailrace.log import Partition
from tailrace.warehouse.staging import landing
from tailrace.warehouse.staging.graph import Graph
from tailrace.warehouse.staging.landing import LinkedPart
from tailrace.warehouse.store import Store

logger = logging.getLogger(__name__)


class LocalCommitter:
    def __init__(
        self, feed: str, journal: Journal, store: Store, pending: list[LinkedPart]
    ) -> None:
        self._feed = feed
        self._journal = journal
        self._store = store
        self._lock = threading.Lock()
        self._pending = deque(pending)
        self._landed: list[str] = []
        """The next commit forgets these, which saves a write. Attaching again does no harm."""

    def stored(self) -> Positions:
        return self._journal.positions(self._feed)

    def commit(self, commit: Commit) -> None:
        linked = landing.link(commit.parts)
        parts = [(part.target.id, part.name) for part in linked]
        with self._lock:
            try:
                self._journal.commit(self._feed, commit.before, commit.after, parts, self._landed)
            except TailraceError:
                landing.discard(linked)
                raise
            self._landed = []
            self._pending += linked

    def settle(self) -> None:
        with self._lock:
            if not self._pending:
                return
            with self._store.connect() as connection:
                try:
                    while self._pending:
                        landing.attach(self._pending[0], connection)
                        self._landed.append(self._pending.popleft().name)
                except TailraceError:
                    # The table may be renamed or dropped before the next attempt.
                    targets = {target.id: target for target in landing.find_targets(connection)}
                    self._pending = deque(
                        LinkedPart(targets[part.target.id], part.name)
                        for part in self._pending
                        if part.target.id in targets
                    )
                    raise


class _AlwaysLeading:
    def leads(self) -> bool:
        return True

    def term(self) -> int:
        return 0

    def has_standby(self) -> bool:
        return False

    def check(self, partitions: Sequence[Partition]) -> None:
        """Other shards may be other nodes', which this one knows nothing of."""

    def close(self) -> None:
        """There is no election to leave."""


class SingleNode:
    """Making one recovers from a crash: what was committed is kept, and the rest is discarded."""

    def __init__(self, journal: Journal, store: Store) -> None:
        self._journal = journal
        self._store = store
        with store.connect() as connection:
            targets = {target.id: target for target in landing.find_targets(connection)}
        parts = journal.parts()
        landing.discard_uncommitted(targets.values(), {name for _, _, name in parts})
        pending: defaultdict[str, list[LinkedPart]] = defaultdict(list)
        for feed, target, name in parts:
            if target in targets:
                pending[feed].append(LinkedPart(targets[target], name))
        self._committers = {
            feed: LocalCommitter(feed, journal, store, linked) for feed, linked in pending.items()
        }

    def validate(self, subscription: Subscription, graph: Graph) -> None:
        """One node can run any graph."""

    def follow(self) -> None:
        pass

    def placed(self, spec: FeedSpec) -> FeedSpec:
        return spec

    def committer(self, spec: FeedSpec) -> LocalCommitter:
        feed = spec.feed.id
        return self._committers.setdefault(
            feed, LocalCommitter(feed, self._journal, self._store, [])
        )

    def leadership(self, spec: FeedSpec, changed: Callable[[], None]) -> _AlwaysLeading:
        return _AlwaysLeading()

    def settle(self) -> None:
        for committer in list(self._committers.values()):
            try:
                committer.settle()
            except (TailraceError, OSError) as error:
                # Its feed shows the error and tries again. DROP must still work on a full disk.
                logger.warning("a committed block has not landed yet: %s", error)
