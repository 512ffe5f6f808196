"""Decides where each ClickHouse statement runs: here, on a table's replicas, or on every node."""

import re
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from uuid import uuid4

import msgspec

from tailrace.cluster.commands.applying import Applier, subjects_of
from tailrace.cluster.commands.execution import ColumnarCommand, command_of
from tailrace.cluster.commands.log import CommandLog
from tailrace.cluster.commands.reports import Reports
from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.replication import mutations, restrictions
from tailrace.cluster.replication.inserts import Inserts
from tailrace.cluster.replication.replicas import Replicas
from tailrace.cluster.rpc.network import Network
from tailrace.cluster.stored import pack, unpack
from tailrace.config import Config
from tailrace.errors import Rejected, Unavailable
from tailrace.warehouse.catalog.snapshot import Table
from tailrace.warehouse.ddl.tables import engine_of
from tailrace.warehouse.execute import writing
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.execute.results import Result
from tailrace.warehouse.executor import Executor
from tailrace.warehouse.guard.allowed import KAFKA_ENGINES
from tailrace.warehouse.names import STREAMS, decode, quote
from tailrace.warehouse.session import Request, Session
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.statements import Statement
from tailrace.warehouse.syntax.trees import Tree

_ROUTE = "statement"
_PASSWORD_IN_URL = re.compile(r"://[^/@\s']*:[^/@\s']+@")
_SYNC_SECONDS = 120.0
_OTHERS_SECONDS = 60.0
_POLL_SECONDS = 0.05


def on_cluster(config: Config) -> str:
    """The clause, with a space before it, that takes a statement to every replica, if any."""
    return f" ON CLUSTER {quote(config.cluster.name)}" if config.node.zookeeper else ""


class Router:
    """Runs statements as an `Executor` does, but on every node or replica that they concern."""

    def __init__(
        self,
        executor: Executor,
        commands: CommandLog,
        applier: Applier,
        reports: Reports,
        peers: Network,
        replication: tuple[Replicas, Inserts] | None,
        stopping: threading.Event,
    ) -> None:
        self._executor = executor
        self._commands = commands
        self._applier = applier
        self._reports = reports
        self._peers = peers
        self._replication = replication
        self._stopping = stopping
        peers.serve(_ROUTE, self._run_forwarded)

    def run(self, statement: Statement, session: Session, request: Request) -> Result:
        with self._executor.begin(statement, session, request) as (context, tree):
            changes = statement.effect in ("write", "define", "control")
            if changes and not context.is_about_temporary and (done := self._route(context, tree)):
                return done
            return self._executor.dispatch(context, tree)

    def _route(self, context: Context, tree: Tree) -> Result | None:
        """None if the statement has yet to run on this node."""
        if self._replication and (result := self._replicate(context, tree, *self._replication)):
            return result
        if not context.statement.on_cluster or _is_once_for_all(tree):
            return None
        if _is_transient(tree):
            self._forward(context, set(self._peers.alive()) - {self._peers.node})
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
        self._submit(context)
        return Result()

    def _replicate(
        self, context: Context, tree: Tree, replicas: Replicas, inserts: Inserts
    ) -> Result | None:
        if tree["type"] == "InsertQuery":
            table = writing.target_of(context)
            reaches = table and restrictions.reaches_replicas(table, context.catalog)
            return inserts.insert(context, tree, table) if table and reaches else None
        if tree["type"] == "CreateQuery" or mutations.changes_table(tree):
            # A table must not be mistaken for an earlier one that commands have yet to change.
            self._commands.catch_up()
        subjects = subjects_of(context.statement, context.catalog)
        shared = list(filter(restrictions.is_replicated, subjects))
        restrictions.check(context, tree, shared)
        if tree["type"] == "SystemQuery" and (table := context.table):
            self._system_command(context, tree["query_type"], table, replicas)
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
        self._submit(context, only=shared[0])
        return Result()

    def _system_command(
        self, context: Context, command: str, table: Table, replicas: Replicas
    ) -> None:
        if not restrictions.is_replicated(table) and table.id not in replicas.running:
            return
        if command == "SYNC_REPLICA":
            self._commands.catch_up()
            replicas.of(table.id).catch_up(_SYNC_SECONDS)
        elif command == "RESTORE_REPLICA":
            if context.statement.on_cluster:
                raise Rejected("restore only the replica that the others should copy")
            replicas.force_restore(table.id)

    def _delete(self, context: Context, tree: Tree, table: Table, inserts: Inserts) -> Result:
        """A unique table's deletes are rows, so one replica of each shard writes them."""
        others = {}
        if context.statement.on_cluster:
            others = {other.shard: other for other in self._peers.alive()}
            if down := set(self._peers.shards()) - others.keys():
                raise Unavailable(f"nothing was deleted: shard {min(down)} has no live replica")
            del others[self._peers.node.shard]
        result = inserts.delete(context, tree, table)
        self._forward(context, others.values())
        return result

    def _submit(self, context: Context, only: Table | None = None) -> None:
        """Runs a statement through the command log: on every node, or on one table's replicas."""
        key, members = None, None
        if self._replication and only:
            memberships = self._replication[0].memberships
            key, members = memberships.key_of(only.id), list[NodeName]()
            with suppress(Unavailable):
                members += memberships.members(only.id)
        command = command_of(context, self._peers.node, uuid4().hex, key)
        with self._applier.awaiting(command):
            try:
                index = self._commands.submit(lambda: msgspec.json.encode(command))
            except Unavailable as error:
                hint = "it may still take effect: see system.distributed_ddl_queue"
                raise Unavailable(error.message, hint=hint) from None
        assert index is not None
        self._await_others(index + 1, members, context.run.check)

    def _await_others(
        self, number: int, among: Collection[NodeName] | None, check: Callable[[], None]
    ) -> None:
        deadline = time.monotonic() + _OTHERS_SECONDS
        while True:
            wanted = {node for node in self._peers.alive() if among is None or node in among}
            reports = self._reports.of(number) if wanted - {self._peers.node} else []
            late = sorted(wanted - {self._peers.node} - {report.node for report in reports})
            if not late or time.monotonic() > deadline or self._stopping.wait(_POLL_SECONDS):
                break
            check()
        hint = f"system.distributed_ddl_queue shows it as entry {number}"
        if failures := [f"{report.node}: {report.error}" for report in reports if report.error]:
            raise Rejected(
                f"it has run on this node, but failed on {'; '.join(failures)}", hint=hint
            )
        if late:
            message = f"it has run on this node, and {', '.join(map(str, late))} will run it later"
            raise Unavailable(message, hint=hint)

    def _forward(self, context: Context, nodes: Iterable[NodeName]) -> None:
        request = pack(command_of(context, self._peers.node, uuid4().hex, None))
        for node in nodes:
            for _ in self._peers.fetch(node, _ROUTE, request):
                context.run.check()

    def _run_forwarded(self, request: bytes) -> Iterator[bytes]:
        command: ColumnarCommand = unpack(request, ColumnarCommand, "another node's statement")
        with closing(command.session()) as session:
            statement = self._executor.prepare(decode(command.text), session)
            self.run(replace(statement, on_cluster=False), session, Request()).close()
        yield b""


def _is_transient(tree: Tree) -> bool:
    """It leaves nothing behind, so a node that is down need not run it later."""
    kinds = ("KillQueryQuery", "SystemQuery", "OptimizeQuery")
    return tree["type"] in kinds and not mutations.changes_table(tree)


def _is_once_for_all(tree: Tree) -> bool:
    """Offsets and dead letters are shared, and a node that came later must not move them again."""
    return tree["type"] == "Control" and tree["action"] in ("reset", "replay", "discard")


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
    target = restrictions.target_of_view(context, tree)
    if target and restrictions.is_replicated(target) and any(n.database == STREAMS for n in read):
        return "a stream"
    return None


def _secret_in(context: Context) -> str | None:
    tree = context.statement.tree
    clauses = list(map(trees.settings_of, trees.find(tree, "SetQuery")))
    if tree["type"] == "NamedCollection":
        clauses.append({name: value for name, value, _ in tree["settings"]})
    for call in trees.arguments(tree.get("storage", {}).get("engine", {})):
        if call.get("name") == "equals":
            setting, given = trees.arguments(call)
            clauses.append({setting.get("name", ""): trees.text_of(given)})
    for settings in clauses:
        shown = context.consumption.masked(settings)
        for name, value in settings.items():
            if isinstance(value, str) and value and shown[name] != value:
                return f"the secret in {name}"
    return "the password in a URL" if _PASSWORD_IN_URL.search(context.statement.text) else None
