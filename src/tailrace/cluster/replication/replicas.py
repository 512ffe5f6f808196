"""This node's replicas, kept in step with its catalog, and held at commands' barriers."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from tempfile import TemporaryFile
from threading import Event

from tailrace.cluster.membership.groups import Group, Groups, JoinRequest, Memberships
from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.progress import CommandProgress
from tailrace.cluster.replication import snapshots
from tailrace.cluster.replication.commits import Destination
from tailrace.cluster.replication.entries import Barrier, Restored
from tailrace.cluster.replication.remote import RemoteReplicas
from tailrace.cluster.replication.replica import Replica
from tailrace.cluster.replication.table import Applied, LocalTable, structure_of
from tailrace.cluster.replication.transactions import CLAIM_SECONDS, FencedProducer
from tailrace.cluster.rpc.network import Network
from tailrace.cluster.stored import LocalState, pack, unpack
from tailrace.config.node import NodeSettings
from tailrace.errors import NotFound, Rejected, TailraceError, Unavailable
from tailrace.log import Log
from tailrace.warehouse.staging.graph import Graph
from tailrace.warehouse.staging.landing import find_targets
from tailrace.warehouse.warehouse import Warehouse

logger = logging.getLogger(__name__)

# Blocks are purged by `trim`, since the broker would also delete those that no replica has.
_TOPIC_CONFIG = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "segment.bytes": str(128 << 20),
    "max.message.bytes": str(2 << 20),
}
RESTORED_OFFSET = 1
_PRODUCERS = 4
_PROBE = bytes(4096)
_TABLE = "the table at "

_CHECK_SECONDS = 1.0


def table_key(path: str) -> str:
    return _TABLE + path


def begin_restored_topic(log: Log, node: NodeSettings, id: str) -> None:
    """Makes a table's topic anew, so that only a replica at `RESTORED_OFFSET` need not copy it."""
    log.delete_topic(topic := node.internal(f"table-{id}"))
    log.create_topic(topic, 1, config=_TOPIC_CONFIG)
    with closing(log.producer()) as producer:
        producer.send(topic, [pack(Restored())], partition=0)
        producer.flush()


class Replicas:
    """Thread-safe. Tables go by their ids on this node.

    A table with no replicas gets a topic of its own once it is written together with offsets or
    with a replicated table, since only Kafka can make that one commit.
    """

    def __init__(
        self,
        warehouse: Warehouse,
        log: Log,
        state: LocalState,
        groups: Groups,
        peers: Network,
        progress: CommandProgress,
        dead_letters: str,
    ) -> None:
        node = warehouse.config.node
        self.node = NodeName(node.shard, node.replica)
        self.memberships = Memberships(groups, state, peers.shards, self._ended)
        self.dead_letters_id = dead_letters
        """Every feed needs that table and no user can recreate it, so it never waits for a copy."""
        self.disk_error = ""
        self._warehouse = warehouse
        self._log = log
        self._state = state
        self._peers = peers
        self._progress = progress
        self._lock = threading.RLock()
        self._running: dict[str, Replica] = {}
        self._wanted: set[str] = set()
        self._producers: queue.LifoQueue[FencedProducer] = queue.LifoQueue()
        for index in range(_PRODUCERS):
            self._producers.put(
                FencedProducer(log, node.internal(f"write-{node.shard}-{node.replica}-{index}"))
            )
        self._remote = RemoteReplicas(peers, lambda name: self.of(warehouse.catalog.table(name).id))
        peers.serve(snapshots.ROUTE, self._send_snapshot)

    @property
    def running(self) -> Mapping[str, Replica]:
        return self._running

    def of(self, id: str) -> Replica:
        """Raises if the table has not joined its group."""
        if replica := self._running.get(id):
            return replica
        with self._lock:
            if id not in self._running:
                self._running = {**self._running, id: self._start(id)}
            return self._running[id]

    def shards(self, graph: Graph) -> list[int]:
        """Those among which the graph routes rows, if it does."""
        return self._peers.shards() if graph.routes else []

    def destination(self, id: str, shard: int | None) -> Destination:
        """For parts of this node's table, or of the table of its name on a shard."""
        replica = self.of(id)
        if shard is None or shard == self.node.shard:
            return replica
        for table in self._warehouse.catalog.tables.values():
            if table.id == id:
                return self._remote.open(shard, table.name)
        raise NotFound("the table has been dropped")

    def last_sequence(self, graph: Graph) -> int | None:
        """Of the writes to its unique tables that were committed before the call, if it has any.

        Dead letters count too, since a replay must see which rows came after its message failed.
        """
        own = [self.of(table.id) for table in graph.stored + graph.routed if table.unique]
        if not own:
            return None
        for replica in own:
            replica.read_to_end(CLAIM_SECONDS)
        others = [
            self._remote.open(shard, table.name, to_end=True).sequence
            for table in graph.routed
            if table.unique
            for shard in self.shards(graph)
            if shard != self.node.shard
        ]
        return max(*others, self.of(self.dead_letters_id).sequence, *(r.sequence for r in own))

    def follow(self, keys: Mapping[str, str], command: int) -> None:
        """Starts and stops replicas to match the catalog.

        `keys` has the group's key of each shared table and feed. `command` is the last one begun.
        """
        store = self._warehouse.store
        with self._lock:
            with store.connect() as connection:
                tables = {target.id for target in find_targets(connection)}
                # A detached table comes back as it was.
                kept = connection.rows("SELECT toString(uuid) FROM system.detached_tables")
            detached = {id for (id,) in kept}
            for id in self._running.keys() - tables:
                self._stop(id)
            new = {
                id: JoinRequest(key, structure_of(id, store) if id in tables else "")
                for id, key in keys.items()
                if id not in self.memberships
            }
            self.memberships.follow(keys.keys() | detached, new, command)
            private = {id for id in self._state.all(Applied) if id not in self.memberships}
            for id in private - tables - detached:
                self._delete_topic(id)
                self._state.forget(id)
            self._wanted = tables & (keys.keys() | private)
            self._start_wanted()

    def settle(self) -> bool:
        """Tries again what `follow` could not do, and says whether anything joined a group."""
        with self._lock:
            joined = self.memberships.settle()
            self._start_wanted()
            return joined

    def check_disk(self) -> None:
        """A leader whose disk is full would hold up its shard, and nothing else shows it."""
        try:
            with TemporaryFile(dir=self._warehouse.store.path, buffering=0) as probe:
                probe.write(_PROBE)
        except OSError as error:
            self.disk_error = f"this node cannot write to its disk: {error.strerror}"
        else:
            self.disk_error = ""

    def trim(self) -> None:
        """Purges the blocks that have landed here, once other replicas have had time for them."""
        retention = self._warehouse.config.cluster.retention_ms
        landed = {
            replica.partition: replica.table.applied.offset
            for replica in self._running.values()
            if replica.is_current
        }
        old = self._log.offsets_at(landed, time.time_ns() // 1_000_000 - retention)
        self._log.purge({partition: min(landed[partition], old[partition]) for partition in old})

    def unless_obsolete(self, id: str) -> Replica | None:
        """None for a table that will never follow a topic. Raises for one that does not yet."""
        try:
            return self.of(id)
        except Rejected:
            return None

    def pass_command(
        self, replica: Replica, command: int, repeat: Callable[[str], None] | None
    ) -> None:
        """Lets a replica continue past a barrier, once its command has run.

        `repeat` runs the command again, on a copy from before it of the table with that id.
        """
        with replica.table.lock:
            table = replica.table
            again = partial(repeat, table.id) if repeat and table.applied.lost else None
            replica.missed.add(command, again)
            replica.structure = structure_of(replica.table.id, self._warehouse.store)
            replica.table.record(command=max(command, replica.table.applied.command))
        replica.follower.notify()

    def skip_command(self, replica: Replica, command: int) -> None:
        """As `pass_command`, for one that was refused. The replica may be anywhere before it."""
        with replica.table.lock:
            applied = replica.table.applied
            if applied.lost or replica.missed.last > applied.command:
                replica.missed.skip(command)
            else:
                replica.table.record(command=max(command, applied.command))
        replica.follower.notify()

    def force_restore(self, id: str) -> None:
        """SYSTEM RESTORE REPLICA: the last resort when no replica can give a snapshot."""
        replica, letters = self.of(id), self.of(self.dead_letters_id)
        if not replica.table.applied.lost and not letters.table.applied.lost:
            raise Rejected(f"this replica of {replica} follows its topic, and needs no restoring")
        self._resume_as_is(replica)
        self._resume_as_is(letters)

    @contextmanager
    def producer(self) -> Iterator[FencedProducer]:
        """For a write that needs no leader."""
        producer = self._producers.get()
        try:
            yield producer
        finally:
            self._producers.put(producer)

    def close(self) -> None:
        for replica in self._running.values():
            replica.follower.stop()
        for replica in self._running.values():
            replica.follower.join()
        while not self._producers.empty():
            self._producers.get().close()

    def _start_wanted(self) -> None:
        for id in self._wanted:
            # Whatever needs the replica is told why there is none.
            with suppress(TailraceError):
                self.of(id)

    def _start(self, id: str) -> Replica:
        store = self._warehouse.store
        found = [table for table in self._warehouse.catalog.tables.values() if table.id == id]
        if not found and id != self.dead_letters_id:
            raise NotFound("the table has been dropped")
        if found and found[0].path and id not in self.memberships:
            raise Unavailable(f"{found[0].name} is still being created")
        group = self.memberships.group_of(id) if id in self.memberships else None
        topic = self._topic(group.id if group else id)
        structure = structure_of(id, store) if group else ""
        if not (applied := self._state.all(Applied).get(id)):
            self._log.create_topic(topic, 1, config=_TOPIC_CONFIG)
            alike = not group or group.structure == structure
            applied = Applied(lost="" if alike else "it was not made like the first replica")
            self._state.put(id, applied)
        table = LocalTable(id, store, self._state, applied, self._warehouse.refreshes.reload_from)
        replica = Replica(table, structure, self._log, topic, self._progress.done, self._restore)
        replica.follower.start()
        return replica

    def _stop(self, id: str) -> None:
        replica = self._running[id]
        self._running = {other: kept for other, kept in self._running.items() if other != id}
        replica.follower.stop()
        replica.follower.join()

    def _topic(self, id: str) -> str:
        return self._warehouse.config.node.internal(f"table-{id}")

    def _ended(self, group: Group) -> None:
        if group.structure:
            self._delete_topic(group.id)

    def _delete_topic(self, id: str) -> None:
        try:
            self._log.delete_topic(self._topic(id))
        except TailraceError as error:
            logger.warning("the topic %s is left behind: %s", self._topic(id), error)

    def _resume_as_is(self, replica: Replica) -> None:
        with replica.table.lock:
            if why := replica.table.applied.lost:
                logger.warning("%s goes on with the rows that it has, though %s", replica, why)
                replica.table.record(offset=replica.append(Restored()), lost="")

    def _restore(self, replica: Replica) -> None:
        members = set(self.memberships.members(replica.table.id)) - {self.node}
        if not members and replica.table.id == self.dead_letters_id:
            self._resume_as_is(replica)
            return
        sources = sorted(members.intersection(self._peers.alive()))
        snapshots.restore(replica, self._peers, sources, self._progress)
        logger.info("%s was copied from another replica", replica)

    def _send_snapshot(self, request: bytes) -> Iterator[bytes]:
        wanted: snapshots.Wanted = unpack(request, snapshots.Wanted, "a request for a snapshot")
        for replica in self._running.values():
            if replica.partition.topic == wanted.topic:
                return snapshots.send(replica, wanted, self._progress)
        raise NotFound("it does not have the table")


@contextmanager
def held_at(
    replica: Replica, command: int, memberships: Memberships, stopping: Event
) -> Iterator[None]:
    """Locks a table once it waits at the command's barrier, or has stopped following its topic."""
    while True:
        _stop_at(replica, command, memberships, stopping)
        with replica.table.lock:
            # A snapshot may have made it follow its topic again meanwhile.
            if _has_stopped(replica, command):
                replica.table.land()
                yield
                return


def _has_stopped(replica: Replica, command: int) -> bool:
    applied = replica.table.applied
    return bool(applied.lost) or max(replica.stopped_at, applied.command) >= command


def _stop_at(replica: Replica, command: int, memberships: Memberships, stopping: Event) -> None:
    def check_group() -> None:
        with suppress(Unavailable):
            if not memberships.members(replica.table.id):
                replica.require_snapshot("it has been dropped from the cluster")

    def wait(condition: Callable[[], object]) -> None:
        while not replica.follower.wait(
            lambda: condition() or _has_stopped(replica, command), _CHECK_SECONDS
        ):
            if stopping.is_set() or replica.follower.stopping.is_set():
                raise replica.unready()
            check_group()

    check_group()
    # A node that comes late finds the barrier there already.
    wait(lambda: replica.end is not None)
    end = replica.end or 0
    wait(lambda: replica.read >= end)
    if replica.barrier < command and not _has_stopped(replica, command):
        replica.append(Barrier(command))
    wait(lambda: False)
