"""Joins a node's ClickHouse side to the other nodes: ON CLUSTER, and with ZooKeeper, replicas."""

import logging
import threading
import time
from contextlib import ExitStack, closing
from functools import partial

from msgspec import Struct

from tailrace.cluster.commands.execution import Execution
from tailrace.cluster.commands.ledger import Ledger
from tailrace.cluster.commands.routing import Router
from tailrace.cluster.commands.statements import QUEUE_COLUMNS, Statements
from tailrace.cluster.membership.election import Elections
from tailrace.cluster.membership.groups import Groups
from tailrace.cluster.membership.memberships import Membership
from tailrace.cluster.membership.zookeeper import ZooKeeper
from tailrace.cluster.replication import status
from tailrace.cluster.replication.inserts import Inserts
from tailrace.cluster.replication.positions import Positions
from tailrace.cluster.replication.refusals import is_replicated
from tailrace.cluster.replication.replicas import Replicas
from tailrace.cluster.rpc.network import Network
from tailrace.cluster.rpc.peering import NodeName
from tailrace.delivery.ingestion import Ingestion
from tailrace.delivery.replicated import Replicated
from tailrace.engine.services import Parts
from tailrace.errors import ConfigError, TailraceError
from tailrace.warehouse.hooks import LiveTable
from tailrace.warehouse.syntax.names import TableName
from tailrace.warehouse.warehouse import Warehouse

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_TRIM_SECONDS = 60.0
_CATCH_UP_SECONDS = 5.0


class Mode(Struct, frozen=True):
    replicated: bool


class Clustering:
    """With embedded topics there are no other nodes, and every statement runs as it comes."""

    def __init__(
        self,
        parts: Parts,
        warehouse: Warehouse,
        ingestion: Ingestion,
        peers: Network,
        stack: ExitStack,
    ) -> None:
        self._parts = parts
        self._warehouse = warehouse
        self._ingestion = ingestion
        self._peers = peers
        self._stopping = threading.Event()
        self._replicas: Replicas | None = None
        self._tender: threading.Thread | None = None
        tables, node = warehouse.hooks.system_tables, parts.config.node
        tables["replicas"] = LiveTable(status.COLUMNS, partial(status.rows_alone, warehouse))
        tables["distributed_ddl_queue"] = LiveTable(QUEUE_COLUMNS, list)
        if node.bootstrap_servers:
            self._open(stack)
        elif node.zookeeper:
            raise ConfigError("replicas need Kafka, so zookeeper needs bootstrap.servers")

    def start(self) -> None:
        if self._replicas:
            tend = partial(self._tend, self._replicas)
            self._tender = threading.Thread(target=tend, name="replicas", daemon=True)
            self._tender.start()

    def stop(self) -> None:
        """Ends whatever waits for other nodes, so that the parts above can close."""
        self._stopping.set()
        if self._tender:
            self._tender.join(_RETRY_SECONDS)

    def require_current(self, name: TableName) -> None:
        """Raises `Unavailable` while this node's replica of a table is far behind the others."""
        table = self._warehouse.catalog.tables.get(name)
        if self._replicas and table and is_replicated(table):
            replica = self._replicas.of(table.id)
            if not replica.tail.wait(lambda: replica.is_current, _RETRY_SECONDS):
                raise replica.unready()

    def _open(self, stack: ExitStack) -> None:
        parts, warehouse, peers = self._parts, self._warehouse, self._peers
        node, commands = parts.config.node, parts.definitions.commands
        ledger = stack.enter_context(closing(Ledger(node.data_dir / "cluster.sqlite")))
        self._keep_mode(ledger, Mode(replicated=bool(node.zookeeper)))
        execution = Execution(warehouse, ledger, commands.identity)
        replication = self._replicate(ledger, execution, stack) if node.zookeeper else None
        statements = Statements(
            warehouse, parts.log, commands, execution, peers, self._replicas, self._stopping
        )
        stack.callback(statements.reports.close)
        parts.definitions.apply_columnar = statements.apply
        warehouse.hooks.reroute = Router(warehouse, commands, statements, peers, replication)
        queue = LiveTable(QUEUE_COLUMNS, statements.queue)
        warehouse.hooks.system_tables["distributed_ddl_queue"] = queue

    def _replicate(
        self, ledger: Ledger, execution: Execution, stack: ExitStack
    ) -> tuple[Replicas, Inserts]:
        config, log, warehouse = self._parts.config, self._parts.log, self._warehouse
        name, peers = NodeName(config.node.shard, config.node.replica), self._peers
        positions = stack.enter_context(closing(Positions(log, config.node.internal("offsets"))))
        # A node that has worked before can serve its tables while ZooKeeper is down.
        is_new = not ledger.all(Membership)
        with ExitStack() as session:
            zookeeper = session.enter_context(
                closing(ZooKeeper(config, execution.progress.log, required=is_new))
            )
            groups = Groups(zookeeper, name, peers.members.retired)
            replicas = Replicas(warehouse, log, ledger, groups, peers, execution)
            stack.callback(replicas.close)
            elections = session.enter_context(closing(Elections(zookeeper, name, peers.in_touch)))
            coordination = Replicated(
                warehouse, log, replicas, positions, elections, peers, execution.begun
            )
            stack.callback(coordination.close)
            # The session ends first, so that a standby need not wait for the rest.
            stack.push(session.pop_all())
        coordination.follow()
        positions.catch_up(_CATCH_UP_SECONDS)
        self._ingestion.coordination, self._replicas = coordination, replicas
        rows = partial(status.rows, warehouse, replicas, peers.members)
        warehouse.hooks.system_tables["replicas"] = LiveTable(status.COLUMNS, rows)
        return replicas, Inserts(warehouse, replicas, positions)

    def _keep_mode(self, ledger: Ledger, mode: Mode) -> None:
        """Offsets are on the disk without ZooKeeper, and in Kafka with it."""
        catalog = self._warehouse.catalog
        in_use = catalog.stream_views or any(table.path for table in catalog.tables.values())
        if in_use and ledger.all(Mode).get("mode", mode) != mode:
            was = "without" if mode.replicated else "with"
            raise ConfigError(
                f"the tables in {self._parts.config.node.data_dir} were made {was} zookeeper",
                hint="start a node with a new data directory, and copy the rows to it",
            )
        ledger.put("mode", mode)

    def _tend(self, replicas: Replicas) -> None:
        """Starts tables that were defined while ZooKeeper or Kafka was down, and trims topics."""
        interval = min(_TRIM_SECONDS, self._parts.config.cluster.retention_ms / 1000)
        trimmed = -interval
        while not self._stopping.wait(_RETRY_SECONDS):
            try:
                if replicas.settle():
                    with self._ingestion.changing():
                        pass
                if time.monotonic() > trimmed + interval:
                    trimmed = time.monotonic()
                    replicas.trim()
                    replicas.memberships.reaffirm()
            except Exception as error:
                # Without this thread, no topic would ever be trimmed again.
                unexpected = not isinstance(error, TailraceError)
                logger.warning("cannot tend the replicas: %s", error, exc_info=unexpected)
