"""Decides the road of each ClickHouse statement that changes something."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from uuid import uuid4

from tailrace.cluster.commands.execution import ColumnarCommand, command_of
from tailrace.cluster.commands.log import CommandLog
from tailrace.cluster.commands.statements import Statements, subjects_of
from tailrace.cluster.replication import mutations, refusals
from tailrace.cluster.replication.inserts import Inserts
from tailrace.cluster.replication.replicas import Replicas
from tailrace.cluster.rpc.peering import NodeName, Peers
from tailrace.cluster.stored import pack, unpack
from tailrace.errors import Rejected, Unavailable
from tailrace.warehouse.catalog.snapshot import Table
from tailrace.warehouse.ddl.tables import engine_of
from tailrace.warehouse.execute import writing
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.execute.results import Result
from tailrace.warehouse.guard.allowed import KAFKA_ENGINES
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.names import STREAMS, decode
from tailrace.warehouse.syntax.trees import Tree
from tailrace.warehouse.warehouse import Warehouse

_ROUTE = "statement"
_PASSWORD_IN_URL = re.compile(r"://[^/@\s']*:[^/@\s']+@")
_SYNC_SECONDS = 120.0


class Router:
    """The warehouse's `reroute` hook. A statement for which it gives None runs here as it is."""

    def __init__(
        self,
        warehouse: Warehouse,
        commands: CommandLog,
        statements: Statements,
        peers: Peers,
        replication: tuple[Replicas, Inserts] | None,
    ) -> None:
        self._warehouse = warehouse
        self._commands = commands
        self._statements = statements
        self._peers = peers
        self._replication = replication
        peers.serve(_ROUTE, self._run_forwarded)

    def __call__(self, context: Context, tree: Tree) -> Result | None:
        if self._replication and (result := self._replicate(context, tree, *self._replication)):
            return result
        if not context.statement.on_cluster or _is_once_for_all(tree):
            return None
        if _is_momentary(tree):
            self._forward(context, set(self._peers.alive()) - {self._statements.node})
            return None
        if secret := _secret_in(context):
            if not self._replication and len(self._peers.alive()) == 1:
                return None
            raise Rejected(
                f"ON CLUSTER would leave {secret} in the command topic, for any reader to see",
                hint="put it in a named connection (kafka_cluster) in each node's configuration",
            )
        if (
            not self._replication
            and (what := _needs_zookeeper(context, tree))
            and len(self._peers.shards()) > 1
        ):
            raise Rejected(
                f"shards cannot share {what} exactly once without ZooKeeper",
                hint="start the nodes with --zookeeper, or set a HaKafka's kafka_partition_num",
            )
        self._statements.submit(context)
        return Result()

    def _replicate(
        self, context: Context, tree: Tree, replicas: Replicas, inserts: Inserts
    ) -> Result | None:
        if tree["type"] == "InsertQuery":
            table = writing.target_of(context)
            reaches = table and refusals.reaches_replicas(table, context.catalog)
            return inserts.insert(context, tree, table) if table and reaches else None
        if tree["type"] == "CreateQuery" or mutations.changes_table(tree):
            # A table must not be mistaken for an earlier one that commands have yet to change.
            self._commands.catch_up()
        subjects = subjects_of(context.statement, context.catalog)
        shared = list(filter(refusals.is_replicated, subjects))
        refusals.check(context, tree, shared)
        if tree["type"] == "SystemQuery" and (table := context.table):
            self._steer(context, tree["query_type"], table, replicas)
        if not shared or not mutations.changes_table(tree):
            return None
        if shared[0].unique and tree["type"] == "DeleteQuery":
            return self._delete(context, tree, shared[0], inserts)
        for table in shared:
            mutations.check(tree, table, context.run.connection, context.parser)
            replicas.of(table.id).catch_up(_SYNC_SECONDS / 4)
        if context.statement.on_cluster:
            return None
        if context.statement.tables != (shared[0].name,):
            raise Rejected(f"{shared[0].name} has replicas, so name it alone, or say ON CLUSTER")
        self._statements.submit(context, only=shared[0])
        return Result()

    def _steer(self, context: Context, command: str, table: Table, replicas: Replicas) -> None:
        if not refusals.is_replicated(table) and table.id not in replicas.running:
            return
        if command == "SYNC_REPLICA":
            self._commands.catch_up()
            replicas.of(table.id).catch_up(_SYNC_SECONDS)
        elif command == "RESTORE_REPLICA":
            if context.statement.on_cluster:
                raise Rejected("restore only the replica that the others should copy")
            replicas.declare_right(table.id)

    def _delete(self, context: Context, tree: Tree, table: Table, inserts: Inserts) -> Result:
        """A unique table's deletes are rows, so one replica of each shard writes them."""
        others = {}
        if context.statement.on_cluster:
            others = {other.shard: other for other in self._peers.alive()}
            if down := set(self._peers.shards()) - others.keys():
                raise Unavailable(f"nothing was deleted: shard {min(down)} has no live replica")
            del others[self._statements.node.shard]
        result = inserts.delete(context, tree, table)
        self._forward(context, others.values())
        return result

    def _forward(self, context: Context, nodes: Iterable[NodeName]) -> None:
        request = pack(command_of(context, self._statements.node, uuid4().hex, None))
        for node in nodes:
            for _ in self._peers.fetch(node, _ROUTE, request):
                context.run.check()

    def _run_forwarded(self, request: bytes) -> Iterator[bytes]:
        command: ColumnarCommand = unpack(request, ColumnarCommand, "another node's statement")
        with closing(command.session()) as session:
            statement = self._warehouse.prepare(decode(command.text), session)
            self._warehouse.run(replace(statement, on_cluster=False), session).close()
        yield b""


def _is_momentary(tree: Tree) -> bool:
    """It leaves nothing behind, so a node that is down need not run it later."""
    kinds = ("KillQueryQuery", "SystemQuery", "OptimizeQuery")
    return tree["type"] in kinds and not mutations.changes_table(tree)


def _is_once_for_all(tree: Tree) -> bool:
    """Offsets and dead letters are shared, and a node that came later must not move them again."""
    return tree["type"] == "Control" and tree["action"] in ("reset", "replay")


def _needs_zookeeper(context: Context, tree: Tree) -> str | None:
    """What the statement would have shards split, which they cannot with offsets on their disks."""
    settings = {
        name: str(value)
        for clause in trees.find(tree, "SetQuery")
        for name, value in trees.settings_of(clause).items()
    }
    is_new = tree["type"] == "CreateQuery" and engine_of(tree) in KAFKA_ENGINES
    is_dynamic = settings.get("kafka_partition_num", "-1" if is_new else "0").startswith("-")
    if is_dynamic and "{" not in settings.get("kafka_group_name", ""):
        return "a consumer group"
    read = {trees.table_of(name, context.database) for name in trees.find(tree, "TableIdentifier")}
    target = refusals.target_of_view(context, tree)
    if target and refusals.is_replicated(target) and any(n.database == STREAMS for n in read):
        return "a stream"
    return None


def _secret_in(context: Context) -> str | None:
    consumption = context.hooks.consumer()
    for clause in trees.find(context.statement.tree, "SetQuery"):
        settings = trees.settings_of(clause)
        shown = consumption.masked(settings)
        for name, value in settings.items():
            if isinstance(value, str) and value and shown[name] != value:
                return f"the secret in {name}"
    return "the password in a URL" if _PASSWORD_IN_URL.search(context.statement.text) else None
