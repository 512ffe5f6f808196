"""Reads a table on the one node that keeps its cache, or here if that node does not answer.

Any node can build a table's cache from its topic, so nodes that disagree about the owner for a
moment still give the same rows.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from hashlib import sha256
from itertools import chain
from threading import Condition
from typing import NamedTuple

import msgspec

from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.rpc.network import Network
from tailrace.cluster.stored import digest, pack, unpack
from tailrace.errors import NotFound, TailraceError
from tailrace.plan.lookup import Bounds
from tailrace.query.passed_over import PassedOver
from tailrace.query.table_cache.cache import Behind, Goal, TableCache
from tailrace.query.table_cache.key_range import EVERY_KEY, KeyRange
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

    def following(self, batch: Sequence[Change]) -> "Wanted":
        return self._replace(after=batch[-1].key) if batch else self


class _Read(msgspec.Struct, frozen=True):
    table: str
    definition: str
    wanted: bytes
    goal: Goal | None


def owner_among(nodes: Iterable[NodeName], table: str) -> NodeName:
    """By rendezvous hashing: a node that comes or goes moves only the tables that it owns."""
    return max(nodes, key=lambda node: digest(table, *node))


class Owners:
    """`cache` gives this node's own cache, at a goal. `unneeded` hears that another's was used."""

    def __init__(
        self,
        cache: Callable[[Source, Goal | None], TableCache],
        unneeded: Callable[[Source], None],
        network: Network | None,
        forward: bool,
    ) -> None:
        self._cache = cache
        self._unneeded = unneeded
        self._network = network if forward else None
        self._sources: Mapping[str, Source] = {}
        self._defined = Condition()
        if network:
            network.serve(ROUTE, self._answer)

    def define(self, sources: Mapping[str, Source]) -> None:
        with self._defined:
            self._sources = sources
            self._defined.notify_all()

    def other_owner(self, table: Source) -> NodeName | None:
        """None if this node answers by itself."""
        if not (network := self._network) or len(known := network.members.known()) == 1:
            return None
        serving = (member.node for member in known if member.alive and member.presence.url)
        owner = owner_among({network.node, *serving}, table.name)
        return None if owner == network.node or network.failed_lately(owner) else owner

    def read(
        self, table: Source, wanted: Wanted, goal: Goal | None, passed_over: PassedOver
    ) -> Iterator[list[Change]]:
        """Raises `Behind` if the cache is loading, which after a failover may be midway.

        `passed_over` is filled in before the first batch.
        """
        if owner := self.other_owner(table):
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
        cache = self._cache(table, goal)
        passed_over.become(cache.passed_over)
        yield from _rows_of(cache, wanted)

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
        self._unneeded(table)

    def _answer(self, request: bytes) -> Iterator[bytes]:
        read: _Read = unpack(request, _Read, "a read of a table")
        with self._defined:
            table = self._defined.wait_for(lambda: self._table(read), _DEFINITION_SECONDS)
        if table is None:
            raise NotFound(f"it has no such definition of {read.table}")
        try:
            cache = self._cache(table, read.goal)
        except Behind as behind:
            yield values.encode(behind.goal)
        else:
            if cache.passed_over.count:
                yield values.encode(asdict(cache.passed_over))
            yield from map(values.encode, _rows_of(cache, _wanted(read.wanted)))

    def _table(self, read: _Read) -> Source | None:
        table = self._sources.get(read.table)
        return table if table and _definition(table) == read.definition else None


def _rows_of(cache: TableCache, wanted: Wanted) -> Iterator[list[Change]]:
    if wanted.keys is None:
        # The empty batch lets a query begin, and fix what it will see, before it reads any row.
        return chain([[]], cache.snapshot(wanted.key_range, wanted.after)[1])
    return iter([[c for key in wanted.keys for c in cache.get(key, *wanted.window_start)]])


def _wanted(data: bytes) -> Wanted:
    keys, window_start, key_range, after = values.decode(data)
    return Wanted(
        keys and list(map(tuple, keys)),
        Bounds(*window_start),
        KeyRange(*key_range),
        after and tuple(after),
    )


def _definition(table: Source) -> str:
    return sha256(msgspec.json.encode(table, order="deterministic")).hexdigest()
