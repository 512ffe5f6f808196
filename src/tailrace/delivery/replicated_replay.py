"""Commits one replay of dead letters, so that no letter lands twice, whichever replicas replay it.

Each of its commits moves a position that all replays of the source share. That position is read
before the letters are, so a replay whose letters are out of date cannot commit.
"""

from uuid import uuid4

from tailrace.cluster.replication.positions import Move, Reader
from tailrace.cluster.replication.transactions import CLAIM_SECONDS
from tailrace.cluster.stored import digest
from tailrace.delivery.coordination import Commit
from tailrace.delivery.journal import Position
from tailrace.delivery.replicated_feed import ReplicatedFeed
from tailrace.delivery.spec import FeedSpec
from tailrace.errors import Fenced, Rejected, Unavailable
from tailrace.log import Partition

_TURN = Partition("replays", 0)


class ReplicatedReplay:
    """A `Committer`. It must be made before the letters are read."""

    def __init__(self, feed: ReplicatedFeed, spec: FeedSpec) -> None:
        self._feed = feed
        self._positions = feed.positions
        self._name = str(spec.feed.name)
        self._refuse_what_is_unsafe(spec)
        letters = feed.replicas.of(feed.replicas.dead_letters_id)
        self._reader = Reader(digest(letters.partition.topic, self._name))
        self._positions.catch_up(CLAIM_SECONDS)
        self._turn = self._positions.of(self._reader)
        letters.catch_up(CLAIM_SECONDS)

    def stored(self) -> dict[Partition, Position]:
        return self._feed.stored()

    def settle(self) -> None:
        self._feed.settle()

    def commit(self, commit: Commit) -> None:
        turn = {_TURN: (uuid4().hex, 0)}
        try:
            written = self._feed.write_as_any(commit.parts, Move(self._reader, turn, self._turn))
        except Fenced:
            if self._positions.of(self._reader) == self._turn:
                raise
            raise Unavailable(
                f"another replay of {self._name} has overtaken this one",
                hint="run it again for the letters that are left",
            ) from None
        self._turn = turn
        for replica, offset in written.items():
            replica.reach(offset, CLAIM_SECONDS)

    def _refuse_what_is_unsafe(self, spec: FeedSpec) -> None:
        election, replicas = self._feed.election, self._feed.replicas
        # A view that reads its targets must not run beside the leader's blocks.
        if election and election.stands and not election.leads:
            raise Rejected("replay dead letters on the replica that leads, where is_leader is 1")
        memberships = replicas.memberships
        if (
            spec.feed.id not in memberships
            and len(memberships.members(replicas.dead_letters_id)) > 1
        ):
            raise Rejected(
                f"{self._name} fills a table of this node alone, "
                "so its dead letters cannot be told from those of other replicas",
                hint="produce the messages again, or give the view a HaMergeTree as its target",
            )
