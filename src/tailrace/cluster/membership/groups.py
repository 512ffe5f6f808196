"""Which nodes hold the same table, HaKafka table or view, as ZooKeeper records it.

The replicas of one path form a group, whose id names its topic, its offsets and its election. A
group ends when its last member drops the table, or with DROP ... ON CLUSTER. The same path then
starts a new, empty group.
"""

from collections.abc import Callable, Collection
from uuid import uuid4

from msgspec import Struct
from msgspec.structs import replace

from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.membership.zookeeper import Znode, ZooKeeper
from tailrace.cluster.stored import digest, pack, unpack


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
    """`retired` gives those of some nodes that the cluster no longer has."""

    def __init__(
        self,
        zookeeper: ZooKeeper,
        node: NodeName,
        retired: Callable[[Collection[NodeName]], Collection[NodeName]],
    ) -> None:
        self._zookeeper = zookeeper
        self._retired = retired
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
            if record.group and 0 < dropped_by <= record.group.born:
                # History is being replayed, and this is the table that came after the drop.
                return None
            if record.group and dropped_by:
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
        """Strikes out retired members, which will never leave by themselves."""
        while found := self._zookeeper.read(f"groups/{digest(key)}"):
            record: _Record = unpack(found.data, _Record, f"the znode of {key}")
            if not (retired := self._retired(record.members)):
                return found, record
            kept = tuple(member for member in record.members if member not in retired)
            self._write(key, replace(record, members=kept), found)
        return None, _Record()

    def _write(self, key: str, record: _Record, old: Znode | None) -> bool:
        return self._zookeeper.replace(f"groups/{digest(key)}", pack(record), old)
