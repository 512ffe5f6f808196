"""Copies a running node as of one moment, and on Kafka its whole service.

Topics are first copied while everything runs. Then every node holds its writes, the last records
are added, and one replica of each shard links its parts. The holds only make a still moment likely.
What proves it is that none of the service's own topics has moved meanwhile, and otherwise it is
tried again.
"""

import shutil
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.rpc.network import Network
from tailrace.cluster.stored import pack, unpack
from tailrace.engine.backup import archive, contents
from tailrace.engine.backup.contents import Role, SavedFeed, Service, TopicFile
from tailrace.engine.backup.holding import ROUTE, Answer, Holds, Order, Step, storing
from tailrace.engine.services import Services
from tailrace.errors import TailraceError, Unavailable
from tailrace.log import Offsets, Topic, partitions_of
from tailrace.plan import changes
from tailrace.plan.catalog import Catalog
from tailrace.runtime.queries import group_of
from tailrace.runtime.tasks.layout import first_offset, internal_name, is_note_of
from tailrace.runtime.tasks.positions import positions_topic, read_positions
from tailrace.sources.starts import Start

_COMMANDS = ("commands", "commands-snapshots")
_SHARED = (*_COMMANDS, "command-reports", "dead-letters", "offsets", "schemas")
_ATTEMPTS_SECONDS = 120.0
_PAUSE_SECONDS = 1.0


class _Moved(Exception):
    """Something was written while all should have been still."""


class Snapshots:
    def __init__(self, services: Services, holds: Holds, peers: Network) -> None:
        self._services = services
        self._holds = holds
        self._peers = peers
        self._taken = threading.Lock()

    @contextmanager
    def take(self, *, sources: bool = True) -> Iterator[Path]:
        """A data directory of its own, which is deleted when the block ends.

        Without `sources`, the records of Kafka topics that no query writes are left out.
        """
        if not self._taken.acquire(blocking=False):
            raise Unavailable("another backup of this node is under way")
        copy = self._holds.folder / "backup"
        try:
            with storing(copy):
                if self._services.config.node.bootstrap_servers:
                    folder = copy / contents.FOLDER
                    _ServiceCopy(self._services, self._holds, self._peers, folder).make(sources)
                else:
                    self._holds.copy_alone(copy)
            yield copy
        finally:
            shutil.rmtree(copy, ignore_errors=True)
            self._taken.release()


class _ServiceCopy:
    def __init__(self, services: Services, holds: Holds, peers: Network, folder: Path) -> None:
        self._services = services
        self._node, self._log = services.config.node, services.log
        self._holds = holds
        self._peers = peers
        self._folder = folder
        self._files: dict[str, TopicFile] = {}
        self._id = ""
        folder.mkdir(parents=True)

    def make(self, with_sources: bool) -> None:
        self._services.commands.catch_up()
        self._copy_written(self._services.catalog, uncommitted=False)
        service = self._persist()
        # No query has read past what these hold by now, so they need no still moment.
        for file in self._files.values():
            if file.topic.role == "source":
                file.topic.has_records = with_sources
                if with_sources:
                    file.extend(self._log)
        service.save(self._folder)

    def _persist(self) -> Service:
        deadline = time.monotonic() + _ATTEMPTS_SECONDS
        while True:
            try:
                return self._attempt()
            except _Moved as moved:
                if time.monotonic() > deadline:
                    hint = "look for a node that is cut off from the others"
                    message = f"the cluster did not come to rest for a backup: {moved}"
                    raise Unavailable(message, hint=hint) from None
            time.sleep(_PAUSE_SECONDS)

    def _attempt(self) -> Service:
        self._id, nodes = uuid4().hex, self._peers.alive()
        givers = self._one_of_each_shard(nodes)
        try:
            self._ask(nodes, "writes")
            accepted = {answer.commands for answer in self._ask(nodes, "work")}
            before, catalog = self._own_ends(), self._services.catalog
            if len(accepted) > 1 or self._services.commands.is_behind:
                raise _Moved("a definition was changed")
            self._copy_written(catalog, uncommitted=True)
            starts = {query.id: self._positions(query) for query in catalog.queries.values()}
            feeds = [feed for answer in self._ask(givers, "copy") for feed in answer.feeds]
            if moved := {p.topic for p, _ in before.items() ^ self._own_ends().items()}:
                raise _Moved(f"{min(moved)} was written")
            self._ask(nodes, "release")
            for node in givers:
                self._fetch_shard(node)
        finally:
            for node in nodes:
                # A node that does not hear this lets go by itself.
                with suppress(TailraceError):
                    self._ask([node], "end")
        return self._service(givers, accepted.pop(), catalog, starts, feeds)

    def _one_of_each_shard(self, alive: Sequence[NodeName]) -> list[NodeName]:
        chosen = {node.shard: node for node in [*reversed(alive), self._peers.node]}
        if down := set(self._peers.shards()) - chosen.keys():
            hint = "start one, or retire the shard's nodes"
            raise Unavailable(f"shard {min(down)} has no live replica to back up", hint=hint)
        return sorted(chosen.values())

    def _call(self, node: NodeName, step: Step) -> Iterator[bytes]:
        own = next(m for m in self._peers.members.known() if m.node == self._peers.node)
        order = Order(step, self._id, own.presence.token_hash)
        try:
            yield from self._peers.fetch(node, ROUTE, pack(order))
        except Unavailable as error:
            raise Unavailable(f"cannot back up {node}: {error.message}", hint=error.hint) from None

    def _ask(self, nodes: Sequence[NodeName], step: Step) -> list[Answer]:
        with ThreadPoolExecutor(len(nodes)) as pool:
            answers = list(pool.map(lambda node: b"".join(self._call(node, step)), nodes))
        return [unpack(answer, Answer, "another node's answer") for answer in answers]

    def _fetch_shard(self, node: NodeName) -> None:
        folder = contents.shard_folder(self._folder, node.shard)
        if node == self._peers.node:
            (self._holds.folder / self._id).rename(folder)
            return
        received = self._folder / "received"
        archive.save(self._call(node, "send"), received)
        archive.restore(received, folder)
        shutil.rmtree(received)

    def _own_ends(self) -> Offsets:
        """Of the topics of which each commit of a query, a feed or a replica writes one."""
        internal = self._node.internal
        names, prefixes = (internal("commands"), internal("offsets")), ("query-", "table-")
        partitions = [
            partition
            for topic in self._log.topics()
            if topic.name in names or topic.name.startswith(tuple(map(internal, prefixes)))
            for partition in partitions_of(topic)
        ]
        deadline = time.monotonic() + _PAUSE_SECONDS
        # The markers of the last commits follow a moment later.
        while (ends := self._log.ends(partitions)) != self._log.ends(partitions, uncommitted=True):
            if time.monotonic() > deadline:
                raise _Moved("a transaction is open")
        return ends

    def _copy_written(self, catalog: Catalog, *, uncommitted: bool) -> None:
        """Brings the copies of all but source topics up to date."""
        known, self._files = self._files, {}
        for topic, role in self._topics(catalog):
            file = known.pop(topic.name, None)
            is_same = file and (file.topic.identity, file.topic.role) == (topic.identity, role)
            # The command log may have been shortened, and a copy with a gap could not be replayed.
            if not file or not is_same or topic.name in map(self._node.internal, _COMMANDS):
                file = TopicFile(self._folder, contents.describe(self._log, topic, role))
                file.discard()
            self._files[topic.name] = file
            if role != "source":
                file.extend(self._log, uncommitted=uncommitted)
        for file in known.values():
            file.discard()

    def _topics(self, catalog: Catalog) -> Iterable[tuple[Topic, Role]]:
        sources, queries = catalog.sources.values(), catalog.queries.values()
        roles: dict[str, Role] = {source.topic: "source" for source in sources}
        roles |= {source.envelope.topic: "source" for source in sources if source.envelope}
        roles |= {query.sink.topic: "result" for query in queries}
        roles |= {self._node.internal(name): "internal" for name in _SHARED}
        groups = [group_of(self._node, query.id) for query in queries]
        of_queries = tuple(f"{group}-" for group in groups)
        positions = set(map(positions_topic, groups))
        for topic in self._log.topics():
            if topic.name.startswith(of_queries) and topic.name not in positions:
                yield topic, "internal"
            elif topic.name in roles:
                yield topic, roles[topic.name]

    def _positions(self, query: changes.Query) -> tuple[Start, ...]:
        """In its sources. Those in its inboxes are noted with the copies of these."""
        group = group_of(self._node, query.id)
        inboxes = [internal_name(group, stage, "inbox") for stage in query.physical.stages]
        names = {*inboxes, *(source.topic for source in query.physical.sources)}
        topics = [t for name in names & self._files.keys() if (t := self._log.topic(name))]
        began = {start.topic: start for start in self._services.definitions.starts_of(query.id)}
        oldest = self._log.starts(p for topic in topics for p in partitions_of(topic))
        # As for the query itself, an offset that was set by hand stands in for a missing position.
        stored = self._log.committed(group, oldest) | read_positions(self._log, group, oldest)
        starts = []
        for topic in topics:
            reached = tuple(
                stored[p].offset
                if p in stored and is_note_of(stored[p].note, topic)
                else first_offset(began.get(topic.name), topic, p.number, oldest[p])
                for p in partitions_of(topic)
            )
            if topic.name in inboxes:
                self._files[topic.name].topic.unread_from = reached
            else:
                starts.append(Start(topic.name, topic.identity, reached))
        return tuple(starts)

    def _service(
        self,
        nodes: list[NodeName],
        commands: int,
        catalog: Catalog,
        starts: dict[str, tuple[Start, ...]],
        feeds: list[SavedFeed],
    ) -> Service:
        edits: list[changes.Edit] = [
            *map(changes.PutSource, catalog.sources.values()),
            *map(changes.PutQuery, catalog.queries.values()),
        ]
        return Service(
            id=self._id,
            service_id=self._node.service_id,
            replicated=bool(self._node.zookeeper),
            nodes=nodes,
            commands=commands,
            catalog=changes.Change(statement="", edits=tuple(edits), sequence=catalog.sequence),
            starts=starts,
            feeds=feeds,
            topics=[file.topic for file in self._files.values()],
        )
