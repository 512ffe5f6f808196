"""What replication needs from the other nodes: who is alive, and a way to ask them for bytes."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple, Protocol


class NodeName(NamedTuple):
    shard: int
    replica: str

    def __str__(self) -> str:
        return f"replica {self.replica} of shard {self.shard}"


class Peers(Protocol):
    def alive(self) -> Collection[NodeName]:
        """Every node that was serving before the call, and this one."""

    def shards(self) -> Collection[int]:
        """Also those with no live replica."""

    def serve(self, route: str, handler: Callable[[bytes], Iterator[bytes]]) -> None: ...

    def fetch(self, node: NodeName, route: str, request: bytes) -> Iterator[bytes]:
        """What the node's handler yields, in pieces of any size."""
