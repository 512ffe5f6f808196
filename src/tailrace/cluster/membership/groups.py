"""Which nodes hold the same table, HaKafka table or view, as ZooKeeper records it.

The replicas of one path form a group, whose id names its topic, its offsets and its election. A
group ends when its last member drops the table, or with DROP ... ON CLUSTER. The same path then
starts a new, empty group.

ZooKeeper orders the changes to a group's record. Each is copied to Kafka before anyone acts on it,
and a record that ZooKeeper lacks is put back from there before it is taken to be new.
"""

import threading
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple
from uuid import uuid4

from msgspec import Struct
from msgspec.structs import replace

from tailrace.cluster.membership.copies import ZnodeCopies
from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.membership.zookeeper import Znode, ZooKeeper
from tailrace.cluster.stored import LocalState, digest, pack, unpack
from tailrace.errors import Rejected, TailraceError, Unavailable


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
        copies: ZnodeCopies,
        node: NodeName,
        retired: Callable[[Collection[NodeName]], Collection[NodeName]],
    ) -> None:
        self._zookeeper = zookeeper
        self._copies = copies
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

    def declare(self, key: str, group: Group) -> None:
        """Records a group of a backup, which has no members yet."""
        self._write(key, _Record(group), None)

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
            # ZooKeeper has lost a record that had no copy, and each member restores what it knows.
            self.join(key, group)
            _, record = self._read(key)
        return record.members if record.group == group else ()

    def keep_copy(self, key: str) -> None:
        """Of a record that an earlier release wrote, or whose writer died before it was copied."""
        found = self._find(key)
        if found and self._copies.get(_path(key)) != found.data:
            self._copy(key, found.data)

    def _read(self, key: str) -> tuple[Znode | None, _Record]:
        """Removes retired members, which will never leave by themselves."""
        while found := self._find(key):
            record: _Record = unpack(found.data, _Record, f"the znode of {key}")
            if not (retired := self._retired(record.members)):
                return found, record
            kept = tuple(member for member in record.members if member not in retired)
            self._write(key, replace(record, members=kept), found)
        return None, _Record()

    def _find(self, key: str) -> Znode | None:
        path = _path(key)
        while not (found := self._zookeeper.read(path)) and (copy := self._copies.get(path)):
            self._zookeeper.create(path, copy)
        return found

    def _write(self, key: str, record: _Record, old: Znode | None) -> bool:
        """False if the caller must read the record and decide again."""
        data = pack(record)
        if not self._zookeeper.replace(_path(key), data, old):
            return False
        standing: _Record = unpack(self._copy(key, data), _Record, f"the znode of {key}")
        # ZooKeeper may have lost this write, and taken another node's in its place.
        return not record.group or standing.group == record.group

    def _copy(self, key: str, data: bytes) -> bytes:
        """Gives the record as it now is. Looking again keeps a slow node's copy from being last."""
        while True:
            self._copies.put(_path(key), data)
            if not (found := self._find(key)) or found.data == data:
                return data
            data = found.data


def _path(key: str) -> str:
    return f"groups/{digest(key)}"


class JoinRequest(NamedTuple):
    key: str
    """What its replicas have in common, such as a path. A rename does not change it."""
    structure: str = ""


class Membership(Struct, frozen=True):
    """What this node has stored about one object's group."""

    key: str
    born: int
    structure: str
    group: Group | None = None
    obsolete: bool = False
    """A command that this node had yet to apply has dropped it."""
    dropped_by: int = 0
    gone: bool = False
    """It is dropped here, and ZooKeeper has yet to hear."""


class Memberships:
    """Thread-safe. Objects go by their ids on this node. ZooKeeper may be told late."""

    def __init__(
        self,
        groups: Groups,
        state: LocalState,
        shards: Callable[[], Collection[int]],
        ended: Callable[[Group], None],
    ) -> None:
        self._groups = groups
        self._state = state
        self._shards = shards
        self._ended = ended
        self._lock = threading.RLock()
        self._known = state.all(Membership)
        self._error = "it has not joined its replicas yet"

    def __contains__(self, id: str) -> bool:
        return id in self._known

    def key_of(self, id: str) -> str | None:
        return found.key if (found := self._known.get(id)) else None

    def group_of(self, id: str) -> Group:
        found = self._known.get(id)
        if found and found.group:
            return found.group
        if found and found.obsolete:
            raise Rejected(f"{found.key} has been dropped from the cluster")
        if found and self._is_taken(found.key):
            raise Rejected(f"another table or view on this node is already {found.key}")
        raise Unavailable(self._error)

    def members(self, id: str) -> tuple[NodeName, ...]:
        """Raises `Unavailable` if that cannot be known now. There are none once its group ends."""
        found = self._known.get(id)
        if found and not found.group and not found.obsolete and not self._is_taken(found.key):
            raise Unavailable(self._error)
        if not found or not found.group or found.gone:
            return ()
        return self._groups.members(found.key, found.group)

    def keep_copies(self) -> None:
        """Sees to it that both ZooKeeper and Kafka have the records of this node's groups."""
        for id, known in self._known.items():
            if known.group:
                self.members(id)
                self._groups.keep_copy(known.key)

    def follow(
        self, present: Collection[str], new: Mapping[str, JoinRequest], command: int
    ) -> None:
        with self._lock:
            for id, known in self._known.items():
                if id not in present and not known.gone:
                    self._put(id, replace(known, gone=True))
            for id, request in new.items():
                self._put(id, Membership(request.key, command, request.structure))
            self.settle()

    def note_dropper(self, ids: Collection[str], command: int) -> None:
        """Records the command under way, as the cause if they are now dropped. 0 clears it."""
        with self._lock:
            for id in ids:
                if (known := self._known.get(id)) and not known.gone:
                    self._put(id, replace(known, dropped_by=command))

    def settle(self) -> bool:
        """Tells ZooKeeper what it does not know yet, and says whether anything joined a group."""
        joined = False
        with self._lock:
            try:
                # A table must leave its path before its replacement joins it.
                for id, known in sorted(self._known.items(), key=lambda item: not item[1].gone):
                    if known.gone:
                        self._leave(id, known)
                    elif not (known.group or known.obsolete or self._is_taken(known.key)):
                        self._join(id, known)
                        joined = True
            except TailraceError as error:
                self._error = error.message
        return joined

    def _join(self, id: str, known: Membership) -> None:
        shards = tuple(sorted(self._shards()))
        proposed = Group(id=new_id(), born=known.born, structure=known.structure, shards=shards)
        group = self._groups.join(known.key, proposed)
        self._put(id, replace(known, group=group, obsolete=group is None))

    def _leave(self, id: str, known: Membership) -> None:
        is_holder = known.group or not (known.obsolete or self._is_taken(known.key))
        if is_holder and (ended := self._groups.leave(known.key, known.dropped_by)):
            self._ended(ended)
        self._state.forget(id)
        self._known = {other: kept for other, kept in self._known.items() if other != id}

    def _is_taken(self, key: str) -> bool:
        return any(known.key == key and known.group for known in self._known.values())

    def _put(self, id: str, membership: Membership) -> None:
        self._state.put(id, membership)
        self._known = {**self._known, id: membership}
