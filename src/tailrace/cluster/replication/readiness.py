"""Which of this node's replicas are too far behind to be read."""

from collections import defaultdict

from tailrace.cluster.replication.replica import Replica
from tailrace.cluster.replication.replicas import Replicas
from tailrace.cluster.rpc.network import Network

_WAIT_SECONDS = 5.0


class ReplicaReadiness:
    """The warehouse's `Readiness`."""

    def __init__(self, replicas: Replicas, peers: Network) -> None:
        self._replicas = replicas
        self._peers = peers
        self._members = peers.members
        self._caught_up: defaultdict[str, int] = defaultdict(int)
        """For each table, after which of this node's long absences."""

    def behind(self) -> list[str]:
        running, shared = self._replicas.running, self._replicas.memberships
        return [id for id in running if id in shared and self._is_behind(id, running[id])]

    def wait_for(self, id: str) -> None:
        replica, returns = self._replicas.of(id), self._members.returns
        self._peers.require_fresh()
        if self._caught_up[id] != returns and self._members.in_touch:
            replica.catch_up(_WAIT_SECONDS)
            self._caught_up[id] = returns
        replica.follower.notify()
        if not replica.follower.wait(lambda: not replica.is_rebuilding, _WAIT_SECONDS):
            raise replica.unready()

    def lacks_rows(self, id: str) -> bool:
        replica = self._replicas.running.get(id)
        return id in self._replicas.memberships and (replica is None or replica.is_rebuilding)

    def _is_behind(self, id: str, replica: Replica) -> bool:
        members = self._members
        return replica.is_rebuilding or members.is_stale or self._caught_up[id] != members.returns
