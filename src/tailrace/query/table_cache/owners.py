"""Reads each of a table's keys on the node that keeps it, or here if that node does not answer.

Any node can build a table's cache from its topic, so nodes that disagree about the owner for a
moment still give the same rows.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from hashlib import sha256
from itertools import chain, groupby
from threading import Condition
from typing import NamedTuple

import msgspec

from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.rpc.network import Network
from tailrace.cluster.stored import digest, pack, unpack
from tailrace.errors import BadRecord, NotFound, TailraceError
from tailrace.formats import Registry
from tailrace.plan.lookup import Bounds
from tailrace.query.passed_over import PassedOver
from tailrace.query.table_cache.cache import Behind, Goal, TableCache
from tailrace.query.table_cache.key_range import EVERY_KEY, KeyRange
from tailrace.query.table_cache.placement import Placement, Share, covers, partition_of
from tailrace.runtime import values
from tailrace.schema import Row, Source
from tailrace.sources.reader import Change

logger = logging.getLogger(__name__)

ROUTE = "table"
_DEFINITION_SECONDS = 2
"""How long an owner waits for a definition that the asking node has applied first."""


class Wanted(NamedTuple):
    """Which of a table's rows."""

    keys: Sequence[Row] | None = None
    """None asks for all the keys in `key_range`."""
    window_start: Bounds = Bounds()
    """Of `keys`."""
    key_range: KeyRange = EVERY_KEY
    after: Row | None = None
    """The last key that a scan has already given."""
    partitions: Sequence[int] | None = None
    """Those in which the keys belong, where the table is spread."""

    @property
    def share(self) -> Share:
        return None if self.partitions is None else frozenset(self.partitions)

    def following(self, batch: Sequence[Change]) -> "Wanted":
        return self._replace(after=batch[-1].key) if batch else self


class _Read(msgspec.Struct, frozen=True):
    table: str
    definition: str
    wanted: bytes
    goal: Goal | None


@lru_cache(maxsize=1024)
def owners_among(nodes: frozenset[NodeName], table: str, partitions: int) -> list[NodeName]:
    """Nodes take a table's partitions in turn, in an order that rendezvous hashing gives."""
    ranked = sorted(nodes, key=lambda node: digest(table, *node), reverse=True)
    return [ranked[number % len(ranked)] for number in range(partitions)]


class Owners:
    """`cache` is `Queries.cache`. `release` hears which share of a table this node now keeps."""

    def __init__(
        self,
        cache: Callable[[Source, Goal | None, Share, Share], TableCache],
        release: Callable[[Source, Share], None],
        registry: Registry,
        network: Network | None,
        forward: bool,
    ) -> None:
        self._cache = cache
        self._release = release
        self._placement = lru_cache(maxsize=1024)(lambda table: Placement(table, registry))
        self._network = network if forward else None
        self._sources: Mapping[str, Source] = {}
        self._defined = Condition()
        if network:
            network.serve(ROUTE, self._answer)

    def define(self, sources: Mapping[str, Source]) -> None:
        with self._defined:
            self._sources = sources
            self._defined.notify_all()

    def share(self, table: Source) -> Share:
        """The partitions whose keys this node keeps."""
        if not self._network or not (owners := self._owners(table)):
            return None
        return frozenset(at for at, owner in enumerate(owners) if owner == self._network.node)

    def remote_owner(self, table: Source, key: Row) -> NodeName | None:
        """None if the key is this node's, or one that the table cannot have. It does not block."""
        if self._network and (owners := self._owners(table)):
            with suppress(BadRecord):
                owner = owners[partition_of(self._placement(table).prefix(key))]
                return None if owner == self._network.node else owner
        return None

    def _owners(self, table: Source) -> list[NodeName] | None:
        """Of each partition. None if this node has them all."""
        if not (network := self._network) or len(known := network.members.known()) == 1:
            return None
        serving = (member.node for member in known if member.alive and member.presence.url)
        owners = owners_among(frozenset({network.node, *serving}), table.name, table.partitions)
        return None if set(owners) == {network.node} else owners

    def read(
        self, table: Source, wanted: Wanted, goal: Goal | None, passed_over: PassedOver
    ) -> Iterator[list[Change]]:
        """Raises `Behind` if a cache is loading, which may be midway through a scan.

        `passed_over` is filled in before the first batch. A lookup has only one.
        """
        if not (owners := self._owners(table)):
            yield from self._read_from(None, table, wanted, goal, passed_over)
        elif wanted.keys is None:
            for owner, numbers in groupby(range(len(owners)), owners.__getitem__):
                part = wanted._replace(partitions=list(numbers))
                yield from self._read_from(owner, table, part, goal, passed_over)
        else:
            yield self._look_up(owners, table, wanted, goal, passed_over)
        self._release(table, self.share(table))

    def _look_up(
        self,
        owners: list[NodeName],
        table: Source,
        wanted: Wanted,
        goal: Goal | None,
        passed_over: PassedOver,
    ) -> list[Change]:
        """With no keys it asks every owner, which shows whether all have loaded."""
        placement, places = self._placement(table), dict[bytes, int]()
        keys_of: defaultdict[NodeName, list[Row]] = defaultdict(list)
        for key in wanted.keys or ():
            with suppress(BadRecord):
                places[prefix := placement.prefix(key)] = len(places)
                keys_of[owners[partition_of(prefix)]].append(key)
        found: list[Change] = []
        for owner in list(keys_of) or set(owners):
            owned = [number for number, each in enumerate(owners) if each == owner]
            part = wanted._replace(keys=keys_of[owner], partitions=owned)
            found += chain.from_iterable(self._read_from(owner, table, part, goal, passed_over))
        if len(keys_of) > 1:
            width = len(table.key_fields)
            found.sort(key=lambda change: places[placement.prefix(change.key[:width])])
        return found

    def _read_from(
        self,
        owner: NodeName | None,
        table: Source,
        wanted: Wanted,
        goal: Goal | None,
        passed_over: PassedOver,
    ) -> Iterator[list[Change]]:
        network = self._network
        if network and owner and owner != network.node and not network.failed_lately(owner):
            try:
                for batch in self._ask(owner, table, wanted, goal, passed_over):
                    # Every cache has the same order, so no key is repeated or left out.
                    wanted = wanted.following(batch)
                    yield batch
                return
            except TailraceError as error:
                logger.warning(
                    "%s is read here, and not from %s: %s", table.name, owner, error.message
                )
        cache = self._own_cache(table, wanted, goal)
        passed_over.become(cache.passed_over)
        yield from _rows_of(cache, wanted)

    def _own_cache(self, table: Source, wanted: Wanted, goal: Goal | None) -> TableCache:
        """Standing in for another node, it keeps the whole table for a while."""
        share = self.share(table)
        return self._cache(
            table, goal, share if covers(share, wanted.share) else None, wanted.share
        )

    def _ask(
        self,
        owner: NodeName,
        table: Source,
        wanted: Wanted,
        goal: Goal | None,
        passed_over: PassedOver,
    ) -> Iterator[list[Change]]:
        assert self._network
        read = _Read(table.name, _definition(table), values.encode(wanted), goal)
        pieces: Iterable[bytes] = self._network.fetch(owner, ROUTE, pack(read))
        if wanted.keys is not None:
            pieces = list(filter(None, pieces))  # A lookup is answered whole, or not at all.
        unreached = None
        for piece in pieces:
            answer = values.decode(piece) if piece else ()
            if isinstance(answer, dict) and "count" in answer:
                passed_over.become(PassedOver(**answer))
            elif isinstance(answer, dict):
                unreached = msgspec.convert(answer, Goal)
            else:
                yield [Change(tuple(key), tuple(row), *rest) for key, row, *rest in answer]
        if unreached:
            raise Behind(unreached)

    def _answer(self, request: bytes) -> Iterator[bytes]:
        read: _Read = unpack(request, _Read, "a read of a table")
        with self._defined:
            table = self._defined.wait_for(lambda: self._table(read), _DEFINITION_SECONDS)
        if table is None:
            raise NotFound(f"it has no such definition of {read.table}")
        wanted = _wanted(read.wanted)
        try:
            cache = self._own_cache(table, wanted, read.goal)
        except Behind as behind:
            yield values.encode(behind.goal)
        else:
            if cache.passed_over.count:
                yield values.encode(asdict(cache.passed_over))
            yield from map(values.encode, _rows_of(cache, wanted))
            self._release(table, self.share(table))

    def _table(self, read: _Read) -> Source | None:
        table = self._sources.get(read.table)
        return table if table and _definition(table) == read.definition else None


def _rows_of(cache: TableCache, wanted: Wanted) -> Iterator[list[Change]]:
    if wanted.keys is None:
        # The empty batch lets a query begin, and fix what it will see, before it reads any row.
        return chain([[]], cache.snapshot(wanted.key_range, wanted.after, wanted.share)[1])
    return iter([[c for key in wanted.keys for c in cache.get(key, *wanted.window_start)]])


def _wanted(data: bytes) -> Wanted:
    keys, window_start, key_range, after, partitions = values.decode(data)
    return Wanted(
        keys and list(map(tuple, keys)),
        Bounds(*window_start),
        KeyRange(*key_range),
        after and tuple(after),
        partitions,
    )


@lru_cache(maxsize=1024)
def _definition(table: Source) -> str:
    return sha256(msgspec.json.encode(table, order="deterministic")).hexdigest()
