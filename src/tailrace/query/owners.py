"""Reads a table on the one node that keeps its view, or here if that node does not answer.

Any node can build a table's view from its topic, so nodes that disagree about the owner for a
moment still give the same rows.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from threading import Condition

import msgspec

from tailrace.cluster.network import Network
from tailrace.cluster.peering import NodeName
from tailrace.cluster.stored import digest, pack, unpack
from tailrace.errors import LimitExceeded, NotFound, TailraceError
from tailrace.query.changes import Change
from tailrace.query.table_view import TableView
from tailrace.runtime import values
from tailrace.schema import Row, Source

logger = logging.getLogger(__name__)

ROUTE = "table"
_DEFINITION_SECONDS = 2
"""How long an owner waits for a definition that the asking node has applied first."""


class _Read(msgspec.Struct, frozen=True):
    table: str
    definition: str
    keys: bytes | None = None
    """None asks for all rows."""
    low: int | None = None
    high: int | None = None


def owner_among(nodes: Iterable[NodeName], table: str) -> NodeName:
    """By rendezvous hashing: a node that comes or goes moves only the tables that it owns."""
    return max(nodes, key=lambda node: digest(table, *node))


class Owners:
    """`view` gives this node's own view, up to date. `unneeded` hears that another's was used."""

    def __init__(
        self, view: Callable[[Source], TableView], unneeded: Callable[[Source], None]
    ) -> None:
        self._view = view
        self._unneeded = unneeded
        self._network: Network | None = None
        self._sources: Mapping[str, Source] = {}
        self._defined = Condition()

    def join(self, network: Network, *, forward: bool) -> None:
        network.serve(ROUTE, self._answer)
        self._network = network if forward else None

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

    def get(
        self, table: Source, keys: Sequence[Row], low: int | None, high: int | None
    ) -> list[Change]:
        """The rows of these keys, in the windows that start from `low` to `high`."""
        if owner := self.other_owner(table):
            read = _Read(table.name, _definition(table), values.encode(keys), low, high)
            try:
                return [change for batch in self._ask(owner, table, read) for change in batch]
            except TailraceError as error:
                _give_up(owner, table, error)
        return _rows_of(self._view(table), keys, low, high)

    def scan(self, table: Source) -> Iterator[list[Change]]:
        if owner := self.other_owner(table):
            return self._scan_at(owner, table)
        return self._view(table).snapshot()[1]

    def _scan_at(self, owner: NodeName, table: Source) -> Iterator[list[Change]]:
        last = None
        try:
            for batch in self._ask(owner, table, _Read(table.name, _definition(table))):
                last = batch[-1].key if batch else last
                yield batch
        except TailraceError as error:
            _give_up(owner, table, error)
            # Every view has the same order, so no key is repeated or left out.
            yield from self._view(table).snapshot(after=last)[1]

    def _ask(self, owner: NodeName, table: Source, read: _Read) -> Iterator[list[Change]]:
        assert self._network
        for piece in self._network.fetch(owner, ROUTE, pack(read)):
            changes = values.decode(piece) if piece else ()
            yield [Change(tuple(key), tuple(row), *rest) for key, row, *rest in changes]
        self._unneeded(table)

    def _answer(self, request: bytes) -> Iterator[bytes]:
        read: _Read = unpack(request, _Read, "a read of a table")
        with self._defined:
            table = self._defined.wait_for(lambda: self._table(read), _DEFINITION_SECONDS)
        if table is None:
            raise NotFound(f"it has no such definition of {read.table}")
        view = self._view(table)
        if read.keys is None:
            yield from map(values.encode, view.snapshot()[1])
        else:
            keys = map(tuple, values.decode(read.keys))
            yield values.encode(_rows_of(view, keys, read.low, read.high))

    def _table(self, read: _Read) -> Source | None:
        table = self._sources.get(read.table)
        return table if table and _definition(table) == read.definition else None


def _rows_of(
    view: TableView, keys: Iterable[Row], low: int | None, high: int | None
) -> list[Change]:
    return [change for key in keys for change in view.get(key, low, high)]


def _definition(table: Source) -> str:
    return sha256(msgspec.json.encode(table, order="deterministic")).hexdigest()


def _give_up(owner: NodeName, table: Source, error: TailraceError) -> None:
    if isinstance(error, LimitExceeded):
        raise error  # The table is still loading there, and would be no quicker here.
    logger.warning("%s is read here, and not from %s: %s", table.name, owner, error.message)
