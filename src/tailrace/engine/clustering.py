"""What a node on Kafka needs to share ClickHouse statements, and with ZooKeeper, replicas."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import groupby
from urllib.parse import urlsplit

from msgspec import Struct

from tailrace.cluster.commands.applying import Applier
from tailrace.cluster.commands.log import CommandLog
from tailrace.cluster.commands.reports import QUEUE_COLUMNS, Reports
from tailrace.cluster.commands.routing import Router
from tailrace.cluster.membership.copies import ZnodeCopies
from tailrace.cluster.membership.election import Elections
from tailrace.cluster.membership.groups import Groups, Membership
from tailrace.cluster.membership.zookeeper import ZooKeeper
from tailrace.cluster.progress import CommandProgress
from tailrace.cluster.replication.inserts import Inserts
from tailrace.cluster.replication.positions import Positions
from tailrace.cluster.replication.readiness import ReplicaReadiness
from tailrace.cluster.replication.replicas import Replicas
from tailrace.cluster.replication.restrictions import is_replicated
from tailrace.cluster.replication.status import REPLICA_COLUMNS, ReplicaStatus, replica_statuses
from tailrace.cluster.rpc.network import Network
from tailrace.cluster.stored import LocalState
from tailrace.delivery import dead_letters
from tailrace.delivery.committing.replicated import Replicated
from tailrace.delivery.ingestion import Ingestion
from tailrace.errors import ConfigError, TailraceError
from tailrace.log import Log
from tailrace.warehouse.executor import Executor
from tailrace.warehouse.external import ExternalTables, LiveTable
from tailrace.warehouse.names import TableName
from tailrace.warehouse.staging.landing import find_targets
from tailrace.warehouse.warehouse import Warehouse

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_TRIM_SECONDS = 60.0
_CATCH_UP_SECONDS = 5.0
_BACKUP_SECONDS = 30.0
_CLUSTER_COLUMNS = {
    "cluster": "String",
    "shard_num": "UInt32",
    "replica_num": "UInt32",
    "replica": "String",
    "host_name": "String",
    "port": "UInt16",
    "is_local": "UInt8",
    "is_active": "UInt8",
    "url": "String",
    "last_heartbeat": "DateTime",
}


class Mode(Struct, frozen=True):
    replicated: bool


class Clustering:
    """With embedded topics there are no other nodes, and it opens nothing.

    `command_topic` is that topic's identity. What it opens, `stack` closes.
    """

    def __init__(
        self, warehouse: Warehouse, log: Log, peers: Network, command_topic: str, stack: ExitStack
    ) -> None:
        self.coordination: Replicated | None = None
        self._warehouse = warehouse
        self._log = log
        self._peers = peers
        self._stopping = threading.Event()
        self._progress: CommandProgress | None = None
        self._replication: tuple[Replicas, Inserts] | None = None
        self._maintainer: threading.Thread | None = None
        node = warehouse.config.node
        self._reports = stack.enter_context(closing(Reports(log, node.internal("command-reports"))))
        if node.bootstrap_servers:
            state = stack.enter_context(closing(LocalState(node.data_dir / "cluster.sqlite")))
            self._keep_mode(state, Mode(replicated=bool(node.zookeeper)))
            self._progress = CommandProgress(state, command_topic)
            if node.zookeeper:
                self.coordination, self._replication = self._replicate(state, self._progress, stack)
        elif node.zookeeper:
            raise ConfigError("replicas need Kafka, so zookeeper needs bootstrap.servers")
        self.readiness = ReplicaReadiness(self._replicas, peers) if self._replicas else None

    @property
    def system_tables(self) -> ExternalTables:
        return {
            "clusters": LiveTable(_CLUSTER_COLUMNS, self._cluster_rows),
            "replicas": LiveTable(REPLICA_COLUMNS, lambda: [s.row() for s in self.status()]),
            "distributed_ddl_queue": LiveTable(
                QUEUE_COLUMNS, self._reports.queue if self._progress else list
            ),
        }

    @property
    def reports(self) -> Reports | None:
        return self._reports if self._progress else None

    def applier(self, executor: Executor) -> Applier | None:
        if self._progress is None:
            return None
        return Applier(executor, self._progress, self._reports, self._replicas, self._stopping)

    def router(self, executor: Executor, commands: CommandLog, applier: Applier) -> Router:
        reports, peers = self._reports, self._peers
        return Router(
            executor, commands, applier, reports, peers, self._replication, self._stopping
        )

    def start(self, ingestion: Ingestion) -> None:
        if self._replicas:
            self._copy_damaged(self._replicas)
            self._maintainer = threading.Thread(
                target=self._maintain,
                args=(self._replicas, ingestion),
                name="replicas",
                daemon=True,
            )
            self._maintainer.start()

    def _copy_damaged(self, replicas: Replicas) -> None:
        incomplete, shared = self._warehouse.incomplete, replicas.memberships
        for id in incomplete.damaged:
            if id in replicas.running and id in shared:
                replicas.of(id).require_snapshot("one of its parts is damaged")
                incomplete.discard_damage(id)

    def stop(self) -> None:
        """Ends whatever waits for other nodes, so that the rest of the node can close."""
        self._stopping.set()
        if self._maintainer:
            self._maintainer.join(_RETRY_SECONDS)

    def status(self) -> list[ReplicaStatus]:
        return replica_statuses(self._warehouse.catalog, self._replicas, self._peers.members)

    def catch_up(self) -> None:
        """Waits until every table holds all that has been committed to it."""
        for replica in self._replicas.running.values() if self._replicas else ():
            replica.catch_up(_BACKUP_SECONDS)

    def require_current(self, name: TableName) -> None:
        """Raises `Unavailable` while this node's replica of a table is far behind the others."""
        table = self._warehouse.catalog.tables.get(name)
        if self._replicas and table and is_replicated(table):
            replica = self._replicas.of(table.id)
            if not replica.follower.wait(lambda: replica.is_current, _RETRY_SECONDS):
                raise replica.unready()

    @property
    def _replicas(self) -> Replicas | None:
        return self._replication[0] if self._replication else None

    def _replicate(
        self, state: LocalState, progress: CommandProgress, stack: ExitStack
    ) -> tuple[Replicated, tuple[Replicas, Inserts]]:
        warehouse, log, peers = self._warehouse, self._log, self._peers
        config = warehouse.config
        positions = stack.enter_context(closing(Positions(log, config.node.internal("offsets"))))
        with warehouse.store.connect() as connection:
            dead_letters.create_tables(connection, config.ingestion.dead_letter_days)
            [letters] = [t.id for t in find_targets(connection) if t.name == dead_letters.STORED]
        # A node that has worked before can serve its tables while ZooKeeper is down.
        is_new = not state.all(Membership)
        copies = ZnodeCopies(log, config.node.internal("znodes"), progress.last.log)
        stack.callback(copies.close)
        with ExitStack() as session:
            zookeeper = session.enter_context(
                closing(ZooKeeper(config, progress.last.log, required=is_new))
            )
            groups = Groups(zookeeper, copies, peers.node, peers.members.retired)
            replicas = Replicas(warehouse, log, state, groups, peers, progress, letters)
            stack.callback(replicas.close)
            elections = Elections(zookeeper, peers.node, peers.in_touch, peers.has_crashed)
            session.callback(elections.close)
            coordination = Replicated(
                warehouse, log, replicas, positions, elections, peers, progress.begun
            )
            stack.callback(coordination.close)
            # The session ends first, so that a standby need not wait for the rest.
            stack.push(session.pop_all())
        coordination.follow()
        positions.catch_up(_CATCH_UP_SECONDS)
        return coordination, (replicas, Inserts(warehouse, replicas, positions))

    def _keep_mode(self, state: LocalState, mode: Mode) -> None:
        """Offsets are on the disk without ZooKeeper, and in Kafka with it."""
        catalog = self._warehouse.catalog
        in_use = catalog.stream_views or any(table.path for table in catalog.tables.values())
        if in_use and state.all(Mode).get("mode", mode) != mode:
            was = "without" if mode.replicated else "with"
            raise ConfigError(
                f"the tables in {self._warehouse.config.node.data_dir} were made {was} zookeeper",
                hint="start a node with a new data directory, and copy the rows to it",
            )
        state.put("mode", mode)

    def _maintain(self, replicas: Replicas, ingestion: Ingestion) -> None:
        """Starts tables that were defined while ZooKeeper or Kafka was down, and trims topics."""
        interval = min(_TRIM_SECONDS, self._warehouse.config.cluster.retention_ms / 1000)
        trimmed = -interval
        while not self._stopping.wait(_RETRY_SECONDS):
            try:
                self._warehouse.refreshes.update()
                replicas.check_disk()
                if replicas.settle():
                    with ingestion.changing():
                        pass
                if time.monotonic() > trimmed + interval:
                    trimmed = time.monotonic()
                    replicas.trim()
                    replicas.memberships.keep_copies()
            except Exception as error:
                # Without this thread, no topic would ever be trimmed again.
                unexpected = not isinstance(error, TailraceError)
                logger.warning("cannot maintain the replicas: %s", error, exc_info=unexpected)

    def _cluster_rows(self) -> Iterator[Sequence[object]]:
        cluster, members = self._warehouse.config.cluster.name, self._peers.members
        for shard, replicas in groupby(members.known(), lambda member: member.node.shard):
            for number, member in enumerate(replicas, 1):
                url, port = member.presence.url, member.presence.clickhouse_port
                name = cluster, shard, number, member.node.replica
                state = member.node == members.node, member.alive
                yield *name, urlsplit(url).hostname, port, *state, url, member.heard_ms // 1000
