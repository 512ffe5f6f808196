"""The two questions that a cluster answers differently: who may consume, and how to commit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from tailrace.delivery.definition.settings import Subscription
from tailrace.delivery.definition.spec import FeedSpec
from tailrace.log import Partition
from tailrace.warehouse.staging.graph import Graph
from tailrace.warehouse.staging.landing import StagedPart


class Position(NamedTuple):
    identity: str
    """The topic's. An offset means nothing in another topic of the same name."""
    offset: int


Positions = Mapping[Partition, Position]


@dataclass(frozen=True)
class Commit:
    """Parts, and how far the messages in them took each partition."""

    parts: Sequence[StagedPart] = ()
    before: Positions = field(default_factory=dict)
    after: Positions = field(default_factory=dict)
    consumer: int | None = None
    """None for a starting point, a reset or a replay."""
    resets: bool = False
    """The user has set the positions, so what they were does not matter."""
    sequence: int = 0
    """At least the greatest write sequence among its rows for unique tables."""


class Committer(Protocol):
    """The durable state of one feed. Its consumers share it, so it is thread-safe."""

    def stored(self) -> Positions: ...

    def shards(self) -> Sequence[int]:
        """Those among which the feed's Distributed tables route rows, if it has any."""

    def last_sequence(self) -> int | None:
        """What the next rows for unique tables must outrank. None if only this node writes them."""

    def commit(self, commit: Commit) -> None:
        """All or nothing. The staged parts may be deleted once it returns.

        Raises `Fenced` if the stored positions are not `before`. Any other error is retried.
        """

    def settle(self) -> None:
        """Makes whatever is committed visible. Safe to repeat, and cheap when there is nothing."""


class Leadership(Protocol):
    """Held for as long as a feed is ON, has a view and keeps its definition."""

    def leads(self) -> bool:
        """Whether this node may consume now."""

    def term(self) -> int:
        """Changes when the lead is won anew. Consumers then start again from what is stored."""

    def has_standby(self) -> bool:
        """Whether another node would go on if this one stopped."""

    def check(self, partitions: Sequence[Partition]) -> None:
        """Raises if no leader can be elected, or if no live shard reads some partition."""

    def close(self) -> None: ...


class Coordination(Protocol):
    def validate(self, subscription: Subscription, graph: Graph) -> None:
        """Raises if a HaKafka table cannot feed this graph here. Called before DDL takes effect."""

    def follow(self) -> None:
        """Called after each change of definitions, even before the start, under the DDL lock."""

    def placed(self, spec: FeedSpec) -> FeedSpec:
        """The feed as this node runs it. Raises if it cannot yet."""

    def committer(self, spec: FeedSpec) -> Committer:
        """Must not block. The same feed is asked for again whenever its definition changes."""

    def leadership(self, spec: FeedSpec, changed: Callable[[], None]) -> Leadership:
        """Stands for election. `changed` may be called from any thread."""

    def settle(self) -> None:
        """Lands every feed's committed parts. Called at the start and before each DDL statement."""
