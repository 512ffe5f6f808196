"""Decides the road of each ClickHouse statement that changes something."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from uuid import uuid4

from tailrace.cluster.commands import CommandLog
from tailrace.cluster.execution import ColumnarCommand, command_of
from tailrace.cluster.peering import Peers
from tailrace.cluster.replication import mutations, refusals
from tailrace.cluster.replication.inserts import Inserts
from tailrace.cluster.replication.replicas import Replicas
from tailrace.cluster.statements import Statements, subjects_of
from tailrace.cluster.stored import pack, unpack
from tailrace.errors import Rejected, Unavailable
from tailrace.warehouse import trees, writing
from tailrace.warehouse.catalog import Table
from tailrace.warehouse.context import Context
from tailrace.warehouse.names import decode
from tailrace.warehouse.results import Result
from tailrace.warehouse.trees import Tree
from tailrace.warehouse.warehouse import Warehouse

_DELETE_ROUTE = "delete"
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
        peers.serve(_DELETE_ROUTE, self._delete_here)

    def __call__(self, context: Context, tree: Tree) -> Result | None:
        if self._replication and (result := self._replicate(context, tree, *self._replication)):
            return result
        if not context.statement.on_cluster or _is_once_for_all(tree):
            return None
        if secret := _secret_in(context):
            if not self._replication and len(self._peers.alive()) == 1:
                return None
            raise Rejected(
                f"ON CLUSTER would leave {secret} in the command topic, for any reader to see",
                hint="put it in a named connection (kafka_cluster) in each node's configuration",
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
        if tree.get("query_type") == "SYNC_REPLICA" and not context.statement.on_cluster:
            for table in shared:
                self._commands.catch_up()
                replicas.of(table.id).catch_up(_SYNC_SECONDS)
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

    def _delete(self, context: Context, tree: Tree, table: Table, inserts: Inserts) -> Result:
        """A unique table's deletes are rows, so one replica of each shard writes them."""
        node, others = self._statements.node, {}
        if context.statement.on_cluster:
            others = {other.shard: other for other in self._peers.alive()}
            known = {report.node.shard for report in self._statements.reports.all()}
            if down := known - others.keys():
                raise Unavailable(f"nothing was deleted: shard {min(down)} has no live replica")
        result = inserts.delete(context, tree, table)
        for shard in others.keys() - {node.shard}:
            request = pack(command_of(context, node, uuid4().hex, None))
            b"".join(self._peers.fetch(others[shard], _DELETE_ROUTE, request))
        return result

    def _delete_here(self, request: bytes) -> Iterator[bytes]:
        command: ColumnarCommand = unpack(request, ColumnarCommand, "a delete from another node")
        with closing(command.session()) as session:
            statement = self._warehouse.prepare(decode(command.text), session)
            self._warehouse.run(replace(statement, on_cluster=False), session).close()
        yield b""


def _is_once_for_all(tree: Tree) -> bool:
    """Offsets and dead letters are shared, and a node that came later must not move them again."""
    return tree["type"] == "Control" and tree["action"] in ("reset", "replay")


def _secret_in(context: Context) -> str | None:
    consumption = context.hooks.consumer()
    for clause in trees.find(context.statement.tree, "SetQuery"):
        settings = trees.settings_of(clause)
        shown = consumption.masked(settings)
        for name, value in settings.items():
            if isinstance(value, str) and value and shown[name] != value:
                return f"the secret in {name}"
    return None
