"""A feed is whatever carries topics into tables. This is its whole definition."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tailrace.delivery.definition.settings import Subscription
from tailrace.delivery.reading.reader import Reader
from tailrace.delivery.reading.streams import Shard
from tailrace.warehouse.names import TableName
from tailrace.warehouse.staging.graph import Graph


class FeedName(NamedTuple):
    id: str
    """Survives a rename, and is new when the table or view is made again."""
    name: TableName
    kind: Literal["table", "view", "internal"]
    """A HaKafka table, a view over `streams.<name>`, or the topic of queries' dead letters."""


@dataclass(frozen=True)
class FeedSpec:
    """Consumers restart when this changes."""

    feed: FeedName
    subscription: Subscription
    graph: Graph
    open_reader: Callable[[], Reader] = field(compare=False)
    details: object = field(repr=False, default=None)
    """Whatever else decides how a message becomes parts."""
    member: str = ""
    """Names its consumers in their group, where the feed's id does not tell nodes apart."""
    letter_owner: str = ""
    """Tells its dead letters from those of a feed of the same name on another replica."""
    open_shard_reader: Callable[[Shard], Reader] | None = field(compare=False, default=None)
    """For a view over a table, whose keys may move between the partitions of shards."""

    @property
    def has_targets(self) -> bool:
        return bool(self.graph.views or self.graph.stored)
