"""Gives a command the same place among a table's blocks on every replica."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event

from tailrace.cluster.membership.memberships import Memberships
from tailrace.cluster.replication.entries import Barrier
from tailrace.cluster.replication.replica import Replica
from tailrace.errors import Unavailable

_CHECK_SECONDS = 1.0


@contextmanager
def held_at(
    replica: Replica, command: int, memberships: Memberships, stopping: Event
) -> Iterator[None]:
    """Locks a table once it waits at the command's barrier, or has no place to keep."""
    while True:
        _stop_at(replica, command, memberships, stopping)
        with replica.table.lock:
            # A snapshot may have given it a place again meanwhile.
            if _is_still(replica, command):
                replica.table.land()
                yield
                return


def _is_still(replica: Replica, command: int) -> bool:
    applied = replica.table.applied
    return bool(applied.lost) or max(replica.stopped_at, applied.command) >= command


def _stop_at(replica: Replica, command: int, memberships: Memberships, stopping: Event) -> None:
    def check_group() -> None:
        with suppress(Unavailable):
            if not memberships.members(replica.table.id):
                replica.lose("it has been dropped from the cluster")

    def wait(condition: Callable[[], object]) -> None:
        while not replica.tail.wait(
            lambda: condition() or _is_still(replica, command), _CHECK_SECONDS
        ):
            if stopping.is_set() or replica.tail.stopping.is_set():
                raise replica.unready()
            check_group()

    check_group()
    # A node that comes late finds the barrier there already.
    wait(lambda: replica.end is not None)
    end = replica.end or 0
    wait(lambda: replica.read >= end)
    if replica.barrier < command and not _is_still(replica, command):
        replica.append(Barrier(command))
    wait(lambda: False)
