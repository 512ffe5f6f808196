"""One feed among replicas: its commits, this node's leadership of it, and its replays."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from uuid import uuid4

from tailrace.cluster.membership.election import Candidacy, Elections, StaticAssignment
from tailrace.cluster.replication import commits
from tailrace.cluster.replication.commits import Destination, TableParts
from tailrace.cluster.replication.positions import Move, Positions, Reader
from tailrace.cluster.replication.replicas import Replicas
from tailrace.cluster.replication.transactions import CLAIM_SECONDS, FencedProducer
from tailrace.cluster.stored import digest
from tailrace.delivery.committing.coordination import Commit, Position
from tailrace.delivery.definition.settings import Subscription
from tailrace.errors import Fenced, Rejected, Unavailable
from tailrace.log import Log, Partition
from tailrace.warehouse.staging.graph import Graph

logger = logging.getLogger(__name__)

_CATCH_UP_SECONDS = 1.0
# Shards learn of a new table a moment apart, so an unowned partition is no error at first.
_UNOWNED_SECONDS = 2.0
_MAX_LISTED = 20

_REPLAYS = Partition("replays", 0)


class LeaderProducers:
    """Those with which a feed's leader commits. They outlive changes of its definition."""

    def __init__(self, election: str, id_prefix: str, log: Log, elections: Elections) -> None:
        self.election = election
        self.dropped = False
        self.fenced_term = ""
        """The term of leadership in which this node last fenced the other replicas."""
        self._prefix = id_prefix
        self._log = log
        self._elections = elections
        self._producers: dict[int, FencedProducer] = {}

    def of(self, consumer: int) -> FencedProducer:
        """Replicas share this id, so that taking it fences a deposed leader."""
        producer = FencedProducer(self._log, f"{self._prefix}-{consumer}", self._require_lead)
        return self._producers.setdefault(consumer, producer)

    @property
    def stands_by(self) -> bool:
        election = self._elections.find(self.election)
        return bool(election and election.stands and not election.leads)

    def fence(self, term: str, consumers: int) -> None:
        for index in range(consumers):
            self.of(index).fence()
        self.fenced_term = term

    def drop(self) -> None:
        self.dropped = True
        # The feed's last commit may still be waiting for a broker.
        threading.Thread(target=self.close, daemon=True).start()

    def close(self) -> None:
        for producer in list(self._producers.values()):
            producer.close()

    def _require_lead(self) -> None:
        election = self._elections.find(self.election)
        if not election or not self._elections.confirm(election):
            raise Fenced("another replica leads now")


class ReplicatedFeed:
    """The feed's `Committer`, for one definition."""

    def __init__(
        self,
        reader: Reader,
        graph: Graph,
        producers: LeaderProducers,
        replicas: Replicas,
        positions: Positions,
    ) -> None:
        self.producers = producers
        self.replicas = replicas
        self.positions = positions
        self._reader = reader
        self._graph = graph
        stored = graph.stored + graph.routed
        self._tables = [table.id or replicas.dead_letters_id for table in stored]

    @property
    def resets(self) -> int:
        return self.positions.resets(self._reader)

    def stored(self) -> dict[Partition, Position]:
        return {p: Position(*place) for p, place in self.positions.of(self._reader).items()}

    def shards(self) -> Sequence[int]:
        return self.replicas.shards(self._graph)

    def last_sequence(self) -> int | None:
        return self.replicas.last_sequence(self._graph)

    def commit(self, commit: Commit) -> None:
        if commit.consumer is not None:
            move = Move(self._reader, commit.after, commit.before)
            self._write(self.producers.of(commit.consumer), commit, move)
        elif commit.resets:
            self.write_as_any(commit, Move(self._reader, commit.after, None))
        else:
            assert not commit.parts, "a replay commits through `ReplicatedReplay`"
            self._store_starting_point(commit)

    def write_as_any(self, commit: Commit, move: Move) -> dict[Destination, int]:
        """Needs no leadership. Gives the offset that each replica must reach to show the parts."""
        with self.replicas.producer() as producer:
            return self._write(producer, commit, move)

    def settle(self) -> None:
        """Waits for earlier blocks to be visible, if the feed's views read their own targets."""
        if self._graph.reads_its_targets:
            self.catch_up()

    def catch_up(self) -> None:
        for id in self._tables:
            replica = self.replicas.of(id)
            # A change to the table is waiting for this call, and the commit will yield to it.
            replica.catch_up(CLAIM_SECONDS, or_until_changing=True)

    def require_replayable(self) -> None:
        # A view that reads its targets must not run beside the leader's blocks.
        if self.producers.stands_by:
            raise Rejected("replay dead letters on the replica that leads, where is_leader is 1")

    def unfit(self, *, strictly: bool) -> str:
        """Why this node should not lead, or empty. Only `strictly` is lag alone a reason."""
        running = self.replicas.running
        # Any block may hold a dead letter.
        for id in (*self._tables, self.replicas.dead_letters_id):
            if not (replica := running.get(id)):
                if id in self.replicas.memberships:
                    return "a table that it writes has not joined its replicas"
            elif replica.error or (strictly and not replica.is_current):
                return replica.unready().message
        return self.replicas.disk_error

    def _store_starting_point(self, commit: Commit) -> None:
        reader = self._reader._replace(group="")
        # The offsets in `before` may be the group's, and this write is checked against our own.
        before = dict(commit.before) | {
            partition: Position(identity, offset)
            for partition, (identity, offset) in self.positions.of(reader).items()
            if partition in commit.before and commit.before[partition].identity == identity
        }
        try:
            self.write_as_any(commit, Move(reader, commit.after, before))
        except Fenced:
            logger.debug("another replica has stored the starting point")

    def _write(
        self, producer: FencedProducer, commit: Commit, move: Move
    ) -> dict[Destination, int]:
        paths: defaultdict[tuple[str, int | None], list[Path]] = defaultdict(list)
        for part in commit.parts:
            paths[part.target.id, part.shard].append(part.path)
        replicas = self.replicas
        loads = [
            TableParts(
                replicas.destination(id, shard), replicas.of(id).structure, each, commit.sequence
            )
            for (id, shard), each in paths.items()
        ]
        return commits.commit(producer, loads, self.positions, move)


class ReplicatedLeadership:
    """The feed's `Leadership`, for one definition."""

    def __init__(
        self,
        feed: ReplicatedFeed,
        elections: Elections,
        subscription: Subscription,
        share: StaticAssignment | None,
        changed: Callable[[], None],
    ) -> None:
        self._feed = feed
        self._producers = feed.producers
        self._elections = elections
        self._consumers = subscription.consumers
        self._share = share
        self._since = time.monotonic()
        self._terms = 0
        self._candidacy = Candidacy(subscription.leader_priority, share, self._is_fit, changed)
        self._election = elections.stand(feed.producers.election, self._candidacy)

    def leads(self) -> bool:
        return self._election.leads and self._producers.fenced_term == self._election.term

    def term(self) -> int:
        """It is asked before any consumer starts, so this is where a winner takes over."""
        if self._election.leads and self._producers.fenced_term != (term := self._election.term):
            try:
                self._producers.fence(term, self._consumers)
            except Fenced:
                return -1
            # Were the positions still old, the first commit would be refused and read again.
            self._feed.positions.catch_up(_CATCH_UP_SECONDS)
            self._terms += 1
        return self._terms + self._feed.resets

    def has_standby(self) -> bool:
        return not self._producers.dropped and self._elections.has_rival(self._election)

    def check(self, partitions: Sequence[Partition]) -> None:
        if (error := self._elections.error) and not self._election.leads:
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
        self._elections.withdraw(self._election, self._candidacy)

    def _is_fit(self, stands: bool) -> bool:
        return not self._feed.unfit(strictly=not stands)

    def _unowned(self, own: StaticAssignment, partitions: Sequence[Partition]) -> list[Partition]:
        shares = self._elections.shares(own.source) or {own}
        return [p for p in partitions if all(p.number % s.count != s.index for s in shares)]


class ReplicatedReplay:
    """Commits one replay of dead letters, so that none lands twice, whichever replicas replay it.

    Each commit moves a position that all replays of the source share. Make it before reading the
    letters: a replay whose letters are out of date then holds an old position, and cannot commit.
    """

    def __init__(self, feed: ReplicatedFeed, name: str) -> None:
        self._feed = feed
        self._positions = feed.positions
        self._name = name
        letters = feed.replicas.of(feed.replicas.dead_letters_id)
        self._reader = Reader(digest(letters.partition.topic, self._name))
        self._positions.catch_up(CLAIM_SECONDS)
        self._token = self._positions.of(self._reader)
        letters.catch_up(CLAIM_SECONDS)

    def stored(self) -> dict[Partition, Position]:
        return self._feed.stored()

    def shards(self) -> Sequence[int]:
        return self._feed.shards()

    def last_sequence(self) -> int | None:
        return self._feed.last_sequence()

    def settle(self) -> None:
        self._feed.catch_up()

    def commit(self, commit: Commit) -> None:
        token = {_REPLAYS: (uuid4().hex, 0)}
        try:
            written = self._feed.write_as_any(commit, Move(self._reader, token, self._token))
        except Fenced:
            if self._positions.of(self._reader) == self._token:
                raise
            raise Unavailable(
                f"another replay of {self._name} has overtaken this one",
                hint="run it again for the letters that are left",
            ) from None
        self._token = token
        for replica, offset in written.items():
            replica.reach(offset, CLAIM_SECONDS)
