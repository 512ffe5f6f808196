"""What replication needs from the other nodes: who is alive, and a way to ask them for bytes."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple, Protocol

from tailrace.errors import Unavailable


class NodeName(NamedTuple):
    shard: int
    replica: str

    def __str__(self) -> str:
        return f"replica {self.replica} of shard {self.shard}"


class Peers(Protocol):
    def alive(self) -> Collection[NodeName]:
        """Every node that was serving before the call, and this one."""

    def serve(self, route: str, handler: Callable[[bytes], Iterator[bytes]]) -> None: ...

    def fetch(self, node: NodeName, route: str, request: bytes) -> Iterator[bytes]:
        """What the node's handler yields, in pieces of any size."""


class Alone:
    """The peers of a node that has none."""

    def __init__(self, name: NodeName) -> None:
        self._name = name

    def alive(self) -> Collection[NodeName]:
        return [self._name]

    def serve(self, route: str, handler: Callable[[bytes], Iterator[bytes]]) -> None:
        pass

    def fetch(self, node: NodeName, route: str, request: bytes) -> Iterator[bytes]:
        raise Unavailable(f"{node} cannot be reached")
