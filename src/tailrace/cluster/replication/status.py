"""The rows of `system.replicas`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from tailrace.cluster.membership.members import Members
from tailrace.cluster.replication.refusals import is_replicated
from tailrace.cluster.replication.replicas import Replicas
from tailrace.errors import TailraceError
from tailrace.warehouse.warehouse import Warehouse

COLUMNS = {
    **dict.fromkeys(("database", "table", "zookeeper_path", "replica_name", "topic"), "String"),
    **dict.fromkeys(("is_readonly", "needs_snapshot"), "UInt8"),
    **dict.fromkeys(("log_pointer", "log_max_index", "queue_size"), "UInt64"),
    "absolute_delay": "Float64",
    **dict.fromkeys(("total_replicas", "active_replicas"), "UInt32"),
    "last_exception": "String",
}


def rows_alone(warehouse: Warehouse) -> Iterator[Sequence[object]]:
    """Without ZooKeeper, each table is its own only replica."""
    for table in filter(is_replicated, warehouse.catalog.tables.values()):
        yield *table.name, table.path, table.replica, "", 0, 0, 0, 0, 0, 0.0, 1, 1, ""


def rows(warehouse: Warehouse, replicas: Replicas, members: Members) -> Iterator[Sequence[object]]:
    alive = {member.node for member in members.known() if member.alive}
    for table in filter(is_replicated, warehouse.catalog.tables.values()):
        named = (*table.name, table.path, table.replica)
        try:
            replica = replicas.of(table.id)
        except TailraceError as error:
            yield *named, "", 1, 0, 0, 0, 0, 0.0, 0, 0, error.message
            continue
        holders = set()
        with suppress(TailraceError):
            holders = set(replicas.memberships.members(table.id))
        applied = replica.table.applied
        yield (
            *(
                *named,
                replica.partition.topic,
                int(not replica.is_current),
                int(bool(applied.lost)),
            ),
            *(applied.offset, applied.offset + replica.behind, replica.behind, replica.delay),
            *(len(holders), len(holders & alive), replica.trouble),
        )
