"""The status of each query and feed, on this node and on the others."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.rpc.network import Network
from tailrace.cluster.stored import pack, unpack
from tailrace.delivery.ingestion import Ingestion
from tailrace.delivery.status import FeedStatus
from tailrace.errors import TailraceError
from tailrace.monitoring.recent import Recent
from tailrace.runtime.supervisor import Supervisor
from tailrace.status import NOT_READING, Status, combine

_ROUTE = "statuses"


class NodeStatus(Struct):
    node: NodeName
    queries: dict[str, Status]
    feeds: dict[str, FeedStatus]
    """By `database.table`."""


class Statuses:
    def __init__(self, peers: Network, supervisor: Supervisor, ingestion: Ingestion) -> None:
        self._peers = peers
        self._supervisor = supervisor
        self._ingestion = ingestion
        self._others = Recent[list[NodeStatus]](self._ask_others, [])
        peers.serve(_ROUTE, self._answer)

    def own(self) -> NodeStatus:
        feeds = {f"{feed.database}.{feed.table}": feed for feed in self._ingestion.status()}
        return NodeStatus(self._peers.node, self._supervisor.statuses(), feeds)

    def all(self) -> list[NodeStatus]:
        """By shard and name. It waits a second at most, and leaves out nodes that do not answer."""
        return sorted([*self._others.get(), self.own()], key=lambda status: status.node)

    def of_query(self, id: str) -> Status:
        """Over all nodes."""
        parts = [self._supervisor.status(id), *(o.queries.get(id) for o in self._others.get())]
        return across_nodes([part for part in parts if part])

    def of_queries(self) -> dict[str, Status]:
        return {id: self.of_query(id) for id in self._supervisor.statuses()}

    def _answer(self, _: bytes) -> Iterator[bytes]:
        yield pack(self.own())

    def _ask_others(self) -> list[NodeStatus]:
        peers = self._peers
        answers: list[NodeStatus] = []
        for member in peers.members.known():
            if member.alive and member.node != peers.node:
                with suppress(TailraceError):
                    answer = b"".join(peers.fetch(member.node, _ROUTE, b""))
                    answers.append(unpack(answer, NodeStatus, "another node's status"))
        return answers


def across_nodes(parts: Sequence[Status]) -> Status:
    """Like `combine`, for nodes, of which some may only stand by."""
    # A feed's standbys see the same lag as their leader, so theirs counts only without one.
    active = [part for part in parts if part.state not in ("STANDBY", "STOPPED")]
    lag = combine(active or sorted(parts, key=lambda part: part.lag_messages)[-1:])
    # A node that is still starting does not hide that others are at work.
    working = [part for part in parts if part.state in ("RUNNING", "RESTORING", "ERROR")]
    # A node where a query has stopped already counts what the others have left.
    queries = [part for part in active if not isinstance(part, FeedStatus)]
    whole = [part.lag_messages for part in queries if part.state in NOT_READING]
    return replace(
        combine(parts),
        state=combine(working or parts).state,
        lag_messages=max(whole) if whole else lag.lag_messages,
        lag_seconds=combine(active or parts).lag_seconds,
    )


def query_lags(supervisor: Supervisor) -> dict[str, int]:
    """In messages, for the queries that are behind on this node."""
    statuses = supervisor.statuses().items()
    return {id: status.lag_messages for id, status in statuses if status.lag_messages}
