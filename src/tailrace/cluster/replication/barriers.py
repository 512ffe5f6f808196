"""Gives a command the same place among a table's blocks on every replica."""

from collections.abc import Callable
from contextlib import closing
from threading import Event

from tailrace.cluster.memberships import Memberships
from tailrace.cluster.replication.entries import Barrier
from tailrace.cluster.replication.replica import Replica
from tailrace.cluster.stored import pack
from tailrace.log import Log

_CHECK_SECONDS = 1.0


def stop_at(
    replica: Replica, command: int, log: Log, memberships: Memberships, closing_down: Event
) -> None:
    """Returns once the replica waits at the command's barrier, or has no place to keep."""
    table, partition = replica.table, replica.partition

    def is_placed() -> object:
        return replica.stopped_at == command or table.applied.command >= command

    def wait(condition: Callable[[], object]) -> bool:
        while not replica.tail.wait(
            lambda: condition() or is_placed() or table.applied.lost, _CHECK_SECONDS
        ):
            if closing_down.is_set() or replica.tail.closed.is_set():
                raise replica.unready()
            if replica.tail.error and not memberships.members(table.id):
                replica.lose("it has been dropped from the cluster")
        return bool(is_placed() or table.applied.lost)

    # A node that comes late finds the barrier there already.
    if wait(lambda: replica.end is not None and replica.read >= replica.end):
        return
    if replica.barrier < command:
        with closing(log.producer()) as producer:
            producer.send(partition.topic, [pack(Barrier(command))], partition=0)
            producer.flush()
    wait(lambda: False)
