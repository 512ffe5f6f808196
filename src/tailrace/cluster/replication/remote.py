"""Writes to another shard's table. One of its replicas checks the claim for the writer."""

from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct

from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.replication.replica import Replica
from tailrace.cluster.replication.transactions import CLAIM_SECONDS, Contended
from tailrace.cluster.rpc.network import Network
from tailrace.cluster.stored import pack, unpack
from tailrace.errors import TailraceError, Unavailable
from tailrace.log import Partition
from tailrace.warehouse.names import TableName

_ROUTE = "replica"


class _Ask(Struct, frozen=True):
    table: TableName
    step: Literal["open", "read to end", "check claim", "reach"]
    topic: str = ""
    offset: int = 0
    structure: str = ""


class _Answer(Struct, frozen=True):
    topic: str
    structure: str
    sequence: int


class RemoteReplica:
    """Stands in for a `Replica` in one commit. It was current when it was made."""

    def __init__(self, peers: Network, node: NodeName, table: TableName, to_end: bool) -> None:
        self._peers = peers
        self._node = node
        self._table = table
        answer = self._ask(_Ask(table, "read to end" if to_end else "open"))
        self.partition = Partition(answer.topic, 0)
        self.structure, self.sequence = answer.structure, answer.sequence

    def await_current(self) -> None:
        pass

    def check_claim(self, claim: int, structure: str) -> None:
        self._ask(_Ask(self._table, "check claim", self.partition.topic, claim, structure))

    def reach(self, offset: int, seconds: float) -> None:
        self._ask(_Ask(self._table, "reach", self.partition.topic, offset))

    def _ask(self, ask: _Ask) -> _Answer:
        try:
            data = b"".join(self._peers.fetch(self._node, _ROUTE, pack(ask)))
        except TailraceError as error:
            raise Contended(f"{self._node}: {error.message}") from None
        answer: _Answer = unpack(data, _Answer, "another shard's answer")
        return answer


class RemoteReplicas:
    """`own` gives this node's replica of a table, for the other shards' writers."""

    def __init__(self, peers: Network, own: Callable[[TableName], Replica]) -> None:
        self._peers = peers
        self._own = own
        peers.serve(_ROUTE, self._answer)

    def open(self, shard: int, table: TableName, *, to_end: bool = False) -> RemoteReplica:
        """With `to_end`, its sequence is that of all the writes committed before the call."""
        nodes = [m.node for m in self._peers.members.known() if m.alive and m.node.shard == shard]
        failures = []
        for node in sorted(nodes, key=self._peers.failed_lately):
            try:
                return RemoteReplica(self._peers, node, table, to_end)
            except Contended as error:
                failures.append(error.message)
        why = "; ".join(failures) or "all are down"
        raise Contended(f"no replica of {table} on shard {shard} can take rows ({why})")

    def _answer(self, request: bytes) -> Iterator[bytes]:
        ask: _Ask = unpack(request, _Ask, "another shard's write")
        replica = self._own(ask.table)
        if ask.topic not in ("", replica.partition.topic):
            raise Unavailable(f"{ask.table} has been replaced")
        if not self._peers.in_touch():
            raise Unavailable("it is cut off from Kafka")
        match ask.step:
            case "open":
                replica.await_current()
            case "read to end":
                replica.read_to_end(CLAIM_SECONDS)
            case "check claim":
                replica.check_claim(ask.offset, ask.structure)
            case "reach":
                replica.reach(ask.offset, CLAIM_SECONDS)
        yield pack(_Answer(replica.partition.topic, replica.structure, replica.sequence))
