"""The groups that this node's tables and views belong to, kept in step with its catalog."""

import threading
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tailrace.cluster.membership.groups import Group, Groups, new_id
from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.rpc.network import Network
from tailrace.cluster.stored import LocalState
from tailrace.errors import Rejected, TailraceError, Unavailable


class Wish(NamedTuple):
    key: str
    """What its replicas have in common. It is taken once, so a rename changes nothing."""
    structure: str = ""


class Membership(Struct, frozen=True):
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
        self, groups: Groups, state: LocalState, peers: Network, ended: Callable[[Group], None]
    ) -> None:
        self._groups = groups
        self._state = state
        self._peers = peers
        self._ended = ended
        self._lock = threading.RLock()
        self._known = state.all(Membership)
        self._trouble = "it has not joined its replicas yet"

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
        raise Unavailable(self._trouble)

    def members(self, id: str) -> tuple[NodeName, ...]:
        """Raises `Unavailable` if that cannot be known now. There are none once its group ends."""
        found = self._known.get(id)
        if found and not found.group and not found.obsolete and not self._is_taken(found.key):
            raise Unavailable(self._trouble)
        if not found or not found.group or found.gone:
            return ()
        return self._groups.members(found.key, found.group)

    def reaffirm(self) -> None:
        """Puts back whatever ZooKeeper has lost."""
        for id, known in self._known.items():
            if known.group:
                self.members(id)

    def follow(self, present: Collection[str], new: Mapping[str, Wish], command: int) -> None:
        with self._lock:
            for id, known in self._known.items():
                if id not in present and not known.gone:
                    self._put(id, replace(known, gone=True))
            for id, wish in new.items():
                self._put(id, Membership(wish.key, command, wish.structure))
            self.settle()

    def note_dropper(self, ids: Collection[str], command: int) -> None:
        """If these go, this command has dropped them from the cluster. 0 takes that back."""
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
                self._trouble = error.message
        return joined

    def _join(self, id: str, known: Membership) -> None:
        shards = tuple(sorted(self._peers.shards()))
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
