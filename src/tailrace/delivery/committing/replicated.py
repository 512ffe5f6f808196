"""Coordination among replicas: ZooKeeper says who consumes, and a Kafka transaction commits."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import gcd

from tailrace.cluster.membership.election import Elections, StaticAssignment
from tailrace.cluster.replication.positions import Positions, Reader
from tailrace.cluster.replication.replicas import Replicas, table_key
from tailrace.cluster.replication.restrictions import is_replicated
from tailrace.cluster.rpc.network import Network
from tailrace.cluster.stored import digest
from tailrace.delivery.committing.replicated_feed import (
    LeaderProducers,
    ReplicatedFeed,
    ReplicatedLeadership,
)
from tailrace.delivery.definition.settings import Subscription
from tailrace.delivery.definition.spec import FeedSpec
from tailrace.delivery.reading.streams import Shard
from tailrace.errors import Rejected, TailraceError
from tailrace.log import Log
from tailrace.warehouse.catalog.entries import HaEntry
from tailrace.warehouse.catalog.snapshot import Catalog
from tailrace.warehouse.names import TableName
from tailrace.warehouse.staging.graph import Graph, is_stored
from tailrace.warehouse.warehouse import Warehouse

logger = logging.getLogger(__name__)

_LETTERS_FEED = "dead-letters"
_SETTLE_SECONDS = 10.0


class Replicated:
    """`command` gives the last command that this node has begun."""

    def __init__(
        self,
        warehouse: Warehouse,
        log: Log,
        replicas: Replicas,
        positions: Positions,
        elections: Elections,
        peers: Network,
        command: Callable[[], int],
    ) -> None:
        self._warehouse = warehouse
        self._log = log
        self._replicas = replicas
        self._positions = positions
        self._elections = elections
        self._peers = peers
        self._command = command
        self._shard = warehouse.config.node.shard
        self._producers: dict[str, LeaderProducers] = {}
        self._subscriptions: dict[str, Subscription] = {}
        self._letters = replicas.dead_letters_id

    def follow(self) -> None:
        catalog = self._warehouse.catalog
        self._replicas.follow(self._keys(catalog), self._command())
        present = {_LETTERS_FEED, *(table.id for table in catalog.tables.values())}
        self._subscriptions = {id: s for id, s in self._subscriptions.items() if id in present}
        for id in self._producers.keys() - present:
            self._producers.pop(id).drop()

    def validate(self, subscription: Subscription, graph: Graph) -> None:
        self._check_group(subscription, graph.source.name)
        if subscription.shard is not None or len(self._peers.shards()) < 2:
            return
        for table in graph.stored:
            entry = self._warehouse.definitions.entries.by_id.get(table.id)
            if table.unique and isinstance(entry, HaEntry) and "{" in entry.path:
                raise Rejected(
                    f"{table.name} is a sharded unique table, so {graph.source.name} needs static "
                    "assignment: a partition that moved would leave its keys on two shards",
                    hint="set kafka_partition_num = '{shard}' and kafka_shard_count",
                )

    def placed(self, spec: FeedSpec) -> FeedSpec:
        memberships, subscription = self._replicas.memberships, spec.subscription
        self._subscriptions[spec.feed.id] = subscription
        if spec.feed.id not in memberships:
            # Each replica reads for itself, so it has letters of its own.
            owner = f"replica {self._peers.node.replica}"
            return replace(spec, member=spec.feed.id, letter_owner=owner)
        group = memberships.group_of(spec.feed.id)
        if spec.feed.kind == "view":
            subscription = _split(subscription, group.shards, self._shard)
        if spec.open_shard_reader and subscription.shard_count > 1:
            subscription = replace(subscription, reads_other_shards=True)
            shard = Shard(subscription.is_of_shard, partial(self._shares_target, spec.graph))
            spec = replace(spec, open_reader=partial(spec.open_shard_reader, shard))
        key = memberships.key_of(spec.feed.id) if spec.feed.kind == "table" else None
        return replace(spec, subscription=subscription, member=group.id, letter_owner=key or "")

    def committer(self, spec: FeedSpec) -> ReplicatedFeed:
        # The shards of a view share its offsets, but each elects a leader of its own.
        election = f"{spec.member}-{self._shard}" if spec.feed.kind == "view" else spec.member
        id = spec.feed.id
        if id not in self._producers or self._producers[id].election != election:
            prefix = self._warehouse.config.node.internal(f"feed-{election}")
            self._producers[id] = LeaderProducers(election, prefix, self._log, self._elections)
        return self._feed(spec)

    def leadership(self, spec: FeedSpec, changed: Callable[[], None]) -> ReplicatedLeadership:
        subscription, share = spec.subscription, None
        if subscription.shard is not None and subscription.shard_count > 1:
            source = digest(subscription.group or spec.member, sorted(subscription.topics))
            count = subscription.shard_count
            share = StaticAssignment(source, subscription.shard % count, count)
        return ReplicatedLeadership(self._feed(spec), self._elections, subscription, share, changed)

    def settle(self) -> None:
        """Waits for the tables with no replicas. The others order DDL in their own topics."""
        for id, replica in self._replicas.running.items():
            if id not in self._replicas.memberships:
                try:
                    replica.catch_up(_SETTLE_SECONDS)
                except TailraceError as error:
                    logger.warning("a committed block may not have landed yet: %s", error)

    def close(self) -> None:
        for producers in self._producers.values():
            producers.close()

    def _feed(self, spec: FeedSpec) -> ReplicatedFeed:
        producers = self._producers[spec.feed.id]
        return ReplicatedFeed(_reader(spec), spec.graph, producers, self._replicas, self._positions)

    def _shares_target(self, graph: Graph) -> bool:
        """Whether other shards have replicas of a view's target, as with a path that all use."""
        members = self._replicas.memberships.members(graph.stored[0].id)
        return any(node.shard != self._shard for node in members)

    def _check_group(self, subscription: Subscription, name: TableName) -> None:
        """Feeds that share partitions take one another's offsets, so each would miss messages."""
        for table in self._warehouse.catalog.kafka_tables:
            other = self._subscriptions.get(table.id)
            if other and table.name == name:
                self._check_same_group(other, subscription, name)
            elif other and _compete(subscription, other):
                raise Rejected(
                    f"{table.name} reads the same partitions in the group {other.group}",
                    hint="give each table a kafka_group_name of its own",
                )

    def _check_same_group(self, old: Subscription, new: Subscription, name: TableName) -> None:
        if old.group != new.group and _shares(old) and len(self._peers.shards()) > 1:
            raise Rejected(
                f"the shards of {name} share their offsets in the group {old.group}, "
                "so its kafka_group_name cannot change",
                hint="drop the table and create it again, to start from the new group's offsets",
            )

    def _keys(self, catalog: Catalog) -> dict[str, str]:
        """What each table and feed has in common with its replicas."""
        keys = {
            self._letters: f"the dead letters of shard {self._shard}",
            _LETTERS_FEED: f"the reader of queries' dead letters on shard {self._shard}",
        }
        for table in filter(is_replicated, catalog.tables.values()):
            keys[table.id] = table_key(table.path or "")
        for table in catalog.kafka_tables:
            keys[table.id] = f"the HaKafka table at {table.path}"
        for view in catalog.stream_views:
            target = catalog.tables.get(view.table)
            # Each node fills a table without replicas for itself, from all the partitions.
            is_own = not target or (is_stored(target) and not is_replicated(target))
            if view.stream and (view.id in self._replicas.memberships or not is_own):
                keys[view.id] = f"the view {view.name} over {view.stream.name}"
        return keys


def _reader(spec: FeedSpec) -> Reader:
    subscription, count = spec.subscription, spec.subscription.shard_count
    shard = ((subscription.shard or 0) % count, count) if subscription.reads_other_shards else None
    return Reader(spec.member, subscription.group or "", _shares(subscription), shard)


def _shares(subscription: Subscription) -> bool:
    return subscription.shard is None or subscription.shard_count > 1


def _compete(one: Subscription, other: Subscription) -> bool:
    if (one.brokers, one.group) != (other.brokers, other.group):
        return False
    if set(one.topics).isdisjoint(other.topics) or not (_shares(one) or _shares(other)):
        return False
    if one.shard is None or other.shard is None:
        return one.shard != other.shard
    return (one.shard - other.shard) % gcd(one.shard_count, other.shard_count) == 0


def _split(subscription: Subscription, shards: tuple[int, ...], own: int) -> Subscription:
    """Shards that are numbered in a row get the partitions that equal their number, modulo S."""
    if own not in shards:
        listed = ", ".join(map(str, shards))
        raise Rejected(
            f"its partitions belong to the shards that were there when it was created: {listed}",
            hint="to use this shard too, create the view and its target again",
        )
    return replace(subscription, shard=shards[0] + shards.index(own), shard_count=len(shards))
