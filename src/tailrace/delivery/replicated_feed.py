"""One feed among replicas: its commits, and this node's claim to lead it."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from tailrace.cluster.membership.election import Candidacy, Election, Elections, StaticAssignment
from tailrace.cluster.replication import commits
from tailrace.cluster.replication.commits import TableParts
from tailrace.cluster.replication.positions import Move, Positions, Reader
from tailrace.cluster.replication.replica import Replica
from tailrace.cluster.replication.replicas import Replicas
from tailrace.cluster.replication.transactions import CLAIM_SECONDS, FencedProducer
from tailrace.delivery.coordination import Commit
from tailrace.delivery.journal import Position
from tailrace.delivery.settings import Subscription
from tailrace.errors import Fenced, Unavailable
from tailrace.log import Log, Partition
from tailrace.warehouse.staging.landing import StagedPart

logger = logging.getLogger(__name__)

_CATCH_UP_SECONDS = 1.0
# Shards hear of a new table a moment apart.
_UNOWNED_SECONDS = 2.0
_MAX_LISTED = 20


class ReplicatedFeed:
    """The feed's `Committer`. It outlives changes of definition."""

    def __init__(
        self,
        election: str,
        transactional_prefix: str,
        log: Log,
        replicas: Replicas,
        positions: Positions,
        elections: Elections,
    ) -> None:
        self.replicas = replicas
        self.positions = positions
        self.elections = elections
        self.election_name = election
        self.election: Election | None = None
        self.dropped = False
        self.taken_in = ""
        """The term in which this node last fenced the others."""
        self._prefix = transactional_prefix
        self._log = log
        self._producers: dict[int, FencedProducer] = {}
        self._reader = Reader("")
        self._tables: Sequence[str] = ()
        self._reads_targets = False

    def define(self, reader: Reader, tables: Sequence[str], *, reads_targets: bool) -> None:
        self._reader, self._tables, self._reads_targets = reader, tables, reads_targets

    @property
    def resets(self) -> int:
        return self.positions.resets(self._reader)

    def stored(self) -> dict[Partition, Position]:
        return {p: Position(*place) for p, place in self.positions.of(self._reader).items()}

    def commit(self, commit: Commit) -> None:
        if commit.consumer is not None:
            move = Move(self._reader, commit.after, commit.before)
            self._write(self._producer(commit.consumer), commit.parts, move)
        elif commit.resets:
            self.write_as_any((), Move(self._reader, commit.after, None))
        else:
            assert not commit.parts, "a replay commits through `ReplicatedReplay`"
            self._anchor(commit)

    def write_as_any(self, parts: Sequence[StagedPart], move: Move) -> dict[Replica, int]:
        """Needs no lead. Gives the offset that each replica must reach to show the parts."""
        with self.replicas.producer() as producer:
            return self._write(producer, parts, move)

    def settle(self) -> None:
        """Only a block that is computed from the tables needs them to be complete."""
        for id in self._tables if self._reads_targets else ():
            replica = self.replicas.of(id)
            # A change to the table is waiting for this call, and the commit will yield to it.
            replica.catch_up(CLAIM_SECONDS, or_until_changing=True)

    def unfit(self, *, strictly: bool) -> str:
        """Why this node should not lead. A leader may fall behind, but not be stuck."""
        running = self.replicas.running
        for id in self._tables:
            if not (replica := running.get(id)):
                if id in self.replicas.memberships:
                    return "a table that it writes has not joined its replicas"
            elif replica.error or (strictly and not replica.is_current):
                return replica.unready().message
        return ""

    def take_over(self, consumers: int) -> None:
        """Fences the last leader, and learns how far it got."""
        for index in range(consumers):
            self._producer(index).fence()
        # Were the positions still old, the first commit would be refused and read again.
        self.positions.catch_up(_CATCH_UP_SECONDS)

    def close(self) -> None:
        for producer in list(self._producers.values()):
            producer.close()

    def _producer(self, consumer: int) -> FencedProducer:
        """Replicas share this id, so that taking it fences a deposed leader."""
        producer = FencedProducer(self._log, f"{self._prefix}-{consumer}", self._require_lead)
        return self._producers.setdefault(consumer, producer)

    def _require_lead(self) -> None:
        if not self.election or not self.elections.confirm(self.election):
            raise Fenced("another replica leads now")

    def _anchor(self, commit: Commit) -> None:
        reader = self._reader._replace(group="")
        # The offsets in `before` may be the group's, and this write is checked against our own.
        before = dict(commit.before) | {
            partition: Position(identity, offset)
            for partition, (identity, offset) in self.positions.of(reader).items()
            if partition in commit.before and commit.before[partition].identity == identity
        }
        try:
            self.write_as_any((), Move(reader, commit.after, before))
        except Fenced:
            logger.debug("another replica has stored the starting point")

    def _write(
        self, producer: FencedProducer, parts: Sequence[StagedPart], move: Move
    ) -> dict[Replica, int]:
        paths: defaultdict[Replica, list[Path]] = defaultdict(list)
        for part in parts:
            paths[self.replicas.of(part.target.id)].append(part.path)
        loads = [TableParts(replica, replica.structure, each) for replica, each in paths.items()]
        return commits.commit(producer, loads, self.positions, move)


class Lead:
    """The feed's `Leadership`, for one definition."""

    def __init__(
        self,
        feed: ReplicatedFeed,
        subscription: Subscription,
        share: StaticAssignment | None,
        changed: Callable[[], None],
    ) -> None:
        self._feed = feed
        self._consumers = subscription.consumers
        self._share = share
        self._since = time.monotonic()
        self._terms = 0
        self._candidacy = Candidacy(subscription.leader_priority, share, self._is_fit, changed)
        self._election = feed.election = feed.elections.stand(feed.election_name, self._candidacy)

    def leads(self) -> bool:
        return self._election.leads and self._feed.taken_in == self._election.term

    def term(self) -> int:
        """The watcher asks before it starts any consumer, so this is where a winner takes over."""
        if self._election.leads and self._feed.taken_in != (term := self._election.term):
            try:
                self._feed.take_over(self._consumers)
            except Fenced:
                return -1
            self._feed.taken_in = term
            self._terms += 1
        return self._terms + self._feed.resets

    def has_standby(self) -> bool:
        return not self._feed.dropped and self._feed.elections.has_rival(self._election)

    def check(self, partitions: Sequence[Partition]) -> None:
        if (error := self._feed.elections.error) and not self._election.leads:
            raise Unavailable(f"no leader can be elected: {error}")
        if time.monotonic() < self._since + _UNOWNED_SECONDS:
            return
        if not self._election.stands and (why := self._feed.unfit(strictly=True)):
            raise Unavailable(why)
        if self._share and (unowned := self._unowned(self._share, partitions)):
            listed = ", ".join(f"{p.topic}:{p.number}" for p in unowned[:_MAX_LISTED])
            more = ", ..." * (len(unowned) > _MAX_LISTED)
            raise Unavailable(f"no live shard owns the partitions {listed}{more}")

    def close(self) -> None:
        self._feed.elections.withdraw(self._election, self._candidacy)

    def _is_fit(self, stands: bool) -> bool:
        return not self._feed.unfit(strictly=not stands)

    def _unowned(self, own: StaticAssignment, partitions: Sequence[Partition]) -> list[Partition]:
        shares = self._feed.elections.shares(own.source) or {own}
        return [p for p in partitions if all(p.number % s.count != s.index for s in shares)]
