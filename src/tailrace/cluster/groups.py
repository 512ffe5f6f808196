"""Which nodes hold the same table, HaKafka table or view, as ZooKeeper records it.

The replicas of one path form a group, whose id names its topic, its offsets and its election. A
group ends when its last member drops the table, or with DROP ... ON CLUSTER. The same path then
starts a new, empty group.
"""

from uuid import uuid4

from msgspec import Struct
from msgspec.structs import replace

from tailrace.cluster.peering import NodeName
from tailrace.cluster.stored import digest, pack, unpack
from tailrace.cluster.zookeeper import Znode, ZooKeeper


class Group(Struct, frozen=True, kw_only=True):
    id: str
    born: int
    """The last command that its first member had begun when it made the table."""
    structure: str = ""
    """Of that member's table. Only a table of this structure can follow from the first block."""
    shards: tuple[int, ...] = ()
    """Those that the cluster had then. A view over a stream is split among them for good."""


class _Record(Struct, frozen=True):
    group: Group | None = None
    members: tuple[NodeName, ...] = ()
    dropped: int = 0
    """The last command that dropped it from the whole cluster."""


def new_id() -> str:
    return uuid4().hex


class Groups:
    def __init__(self, zookeeper: ZooKeeper, node: NodeName) -> None:
        self._zookeeper = zookeeper
        self._node = node

    def join(self, key: str, proposed: Group) -> Group | None:
        """None for a table that a later command drops, as a node that replays history finds."""
        while True:
            found, record = self._read(key)
            if proposed.born < record.dropped:
                return None
            group, members = record.group or proposed, tuple({*record.members, self._node})
            if self._write(key, replace(record, group=group, members=members), found):
                return group

    def leave(self, key: str, dropped_by: int) -> Group | None:
        """`dropped_by` is 0 unless a command dropped it everywhere. Gives the group if it ends."""
        while True:
            found, record = self._read(key)
            members = tuple(member for member in record.members if member != self._node)
            if record.group and record.group.born < dropped_by:
                members = ()
            left = _Record(
                record.group if members else None, members, max(record.dropped, dropped_by)
            )
            if self._write(key, left, found):
                return None if members else record.group

    def members(self, key: str, group: Group) -> tuple[NodeName, ...]:
        """Of a group that this node has joined. None are left once it has ended."""
        found, record = self._read(key)
        if not found or (record.group == group and self._node not in record.members):
            # ZooKeeper has lost its data, and each member restores what it knows.
            self.join(key, group)
            _, record = self._read(key)
        return record.members if record.group == group else ()

    def _read(self, key: str) -> tuple[Znode | None, _Record]:
        found = self._zookeeper.read(f"groups/{digest(key)}")
        return found, unpack(found.data, _Record, f"the znode of {key}") if found else _Record()

    def _write(self, key: str, record: _Record, old: Znode | None) -> bool:
        return self._zookeeper.replace(f"groups/{digest(key)}", pack(record), old)
