"""The status of this node's replicas, for `system.replicas` and metrics."""

from contextlib import suppress

from tailrace.cluster.membership.members import Members
from tailrace.cluster.replication.replicas import Replicas
from tailrace.cluster.replication.restrictions import is_replicated
from tailrace.errors import TailraceError
from tailrace.status import Status
from tailrace.warehouse.catalog.snapshot import Catalog, Table

REPLICA_COLUMNS = {
    **dict.fromkeys(("database", "table", "zookeeper_path", "replica_name", "topic"), "String"),
    **dict.fromkeys(("is_readonly", "needs_snapshot"), "UInt8"),
    **dict.fromkeys(("log_pointer", "log_max_index", "queue_size"), "UInt64"),
    "absolute_delay": "Float64",
    **dict.fromkeys(("total_replicas", "active_replicas"), "UInt32"),
    "last_exception": "String",
}


class ReplicaStatus(Status, kw_only=True):
    """Its lag is in records of the table's topic. It serves only while it is running."""

    table: Table
    topic: str = ""
    offset: int = 0
    needs_snapshot: bool = False
    total_replicas: int = 0
    active_replicas: int = 0

    def row(self) -> tuple[object, ...]:
        """Its row of `system.replicas`."""
        return (
            *(*self.table.name, self.table.path, self.table.replica, self.topic),
            *(int(self.state != "RUNNING"), int(self.needs_snapshot)),
            *(self.offset, self.offset + self.lag_messages, self.lag_messages, self.lag_seconds),
            *(self.total_replicas, self.active_replicas, self.error or ""),
        )


def replica_statuses(
    catalog: Catalog, replicas: Replicas | None, members: Members
) -> list[ReplicaStatus]:
    tables = filter(is_replicated, catalog.tables.values())
    if replicas is None:
        # Without ZooKeeper, each table is its own only replica.
        return [
            ReplicaStatus(state="RUNNING", table=table, total_replicas=1, active_replicas=1)
            for table in tables
        ]
    return [_status(table, replicas, members) for table in tables]


def _status(table: Table, replicas: Replicas, members: Members) -> ReplicaStatus:
    try:
        replica = replicas.of(table.id)
    except TailraceError as error:
        return ReplicaStatus(state="ERROR", error=error.message, table=table)
    holders = set()
    with suppress(TailraceError):
        holders = set(replicas.memberships.members(table.id))
    applied = replica.table.applied
    return ReplicaStatus(
        state="RUNNING" if replica.is_current else "RESTORING",
        error=replica.error or None,
        lag_messages=replica.behind,
        lag_seconds=replica.delay,
        table=table,
        topic=replica.partition.topic,
        offset=applied.offset,
        needs_snapshot=bool(applied.lost),
        total_replicas=len(holders),
        active_replicas=sum(m.alive and m.node in holders for m in members.known()),
    )
