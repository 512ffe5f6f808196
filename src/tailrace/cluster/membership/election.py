"""Chooses the replica that consumes: the one with the smallest priority, and on a tie the leader.

Nothing that is stored depends on this being right. Two leaders would only waste work, since a
commit is fenced and checked in Kafka.
"""

import logging
import threading
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from dataclasses import dataclass
from uuid import uuid4

from msgspec import Struct

from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.membership.zookeeper import ZooKeeper
from tailrace.cluster.stored import pack, unpack
from tailrace.errors import TailraceError

logger = logging.getLogger(__name__)

_ROUND_SECONDS = 0.5
# A feed withdraws and stands again whenever its definition changes, and must not lose a tie by it.
_LINGER_SECONDS = 0.8


class Share(Struct, frozen=True):
    """Under static assignment: it reads the partitions that equal `index`, modulo `count`."""

    source: str
    index: int
    count: int


class _Candidate(Struct, frozen=True, array_like=True):
    """It is the name of a znode, so that one listing gives the whole field."""

    seat: str
    priority: int
    node: NodeName
    process: str
    share: Share | None


@dataclass(frozen=True, eq=False)
class Candidacy:
    priority: int
    share: Share | None
    fit: Callable[[bool], bool]
    """Whether it can lead, given whether it already stands. It must not block."""
    changed: Callable[[], None]


class Seat:
    """This node's view of one election."""

    def __init__(self, name: str, candidacy: Candidacy) -> None:
        self.name = name
        self.candidacy = candidacy
        self.term = ""
        """New each time that this node wins."""
        self.stands = False
        self.lease = 0.0
        self.withdrawn: float | None = None

    @property
    def leads(self) -> bool:
        """A node that was frozen or cut off for a session's length stops believing that it does."""
        return time.monotonic() < self.lease


class Elections:
    """Thread-safe."""

    def __init__(self, zookeeper: ZooKeeper, node: NodeName, in_touch: Callable[[], bool]) -> None:
        """A node that is not `in_touch` with its Kafka leaves every lead to others."""
        self.error: Exception | None = None
        self._in_touch = in_touch
        self._zookeeper = zookeeper
        self._node = node
        self._process = uuid4().hex[:8]
        self._seats: dict[str, Seat] = {}
        self._field: list[_Candidate] = []
        self._lock = threading.Lock()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="elections", daemon=True)
        self._thread.start()

    def stand(self, name: str, candidacy: Candidacy) -> Seat:
        with self._lock:
            seat = self._seats.setdefault(name, Seat(name, candidacy))
            seat.candidacy, seat.withdrawn = candidacy, None
        self._zookeeper.changed.set()
        return seat

    def withdraw(self, seat: Seat, candidacy: Candidacy) -> None:
        with self._lock:
            if seat.candidacy is candidacy:
                seat.withdrawn = time.monotonic()

    def confirm(self, seat: Seat) -> bool:
        """Asks ZooKeeper whether this node leads."""
        leader = self._zookeeper.read(f"leaders/{seat.name}")
        return bool(leader and leader.mine and seat.leads)

    def has_rival(self, seat: Seat) -> bool:
        return any(c.seat == seat.name and c.node != self._node for c in self._field)

    def shares(self, source: str) -> set[Share]:
        """Those of a source that the best candidate of some seat reads."""
        best = {c.seat: c.share for c in sorted(self._field, key=lambda c: -c.priority)}
        return {share for share in best.values() if share and share.source == source}

    def close(self) -> None:
        self._closed = True
        self._zookeeper.changed.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._closed:
            self._zookeeper.changed.clear()
            try:
                self._round()
                self.error = None
            except Exception as error:
                if not self.error:
                    unexpected = not isinstance(error, TailraceError)
                    logger.warning("no election can be held: %s", error, exc_info=unexpected)
                self.error = error
            self._zookeeper.changed.wait(_ROUND_SECONDS)

    def _round(self) -> None:
        with self._lock:
            seats = list(self._seats.values())
        for seat in seats:
            over = seat.withdrawn and time.monotonic() > seat.withdrawn + _LINGER_SECONDS
            seat.stands = not over and self._in_touch() and seat.candidacy.fit(seat.stands)
        self._register([self._candidate(seat) for seat in seats if seat.stands])
        for seat in seats:
            self._decide(seat)
            with self._lock:
                if seat.withdrawn and not seat.stands:
                    del self._seats[seat.name]

    def _candidate(self, seat: Seat) -> _Candidate:
        candidacy = seat.candidacy
        return _Candidate(seat.name, candidacy.priority, self._node, self._process, candidacy.share)

    def _register(self, standing: list[_Candidate]) -> None:
        listed: dict[str, _Candidate] = {
            name: unpack(urlsafe_b64decode(name), _Candidate, "a candidate in ZooKeeper")
            for name in self._zookeeper.children("candidates")
        }
        wanted = {urlsafe_b64encode(pack(candidate)).decode() for candidate in standing}
        for name in wanted - listed.keys():
            self._zookeeper.create(f"candidates/{name}", ephemeral=True)
        for name in listed.keys() - wanted:
            # One that is out of touch may have been replaced, and must leave its successor alone.
            is_heir = listed[name].node == self._node and self._in_touch()
            if is_heir or listed[name].process == self._process:
                self._zookeeper.delete(f"candidates/{name}")
        self._field = [other for other in listed.values() if other.node != self._node] + standing

    def _decide(self, seat: Seat) -> None:
        path, asked, led = f"leaders/{seat.name}", time.monotonic(), seat.leads
        rivals = [candidate for candidate in self._field if candidate.seat == seat.name]
        best = min((candidate.priority for candidate in rivals), default=None)
        deserves = any(c.node == self._node and c.priority == best for c in rivals)
        leader = self._zookeeper.read(path, watch=True)
        wins = bool(leader and leader.mine and deserves)
        # It may also be this node's from before a crash, which need not be waited out.
        inherited = leader and leader.data == pack(self._node) and self._in_touch()
        if leader and not wins and (leader.mine or inherited):
            seat.lease = 0.0
            self._zookeeper.delete(path)
        elif not leader and deserves:
            wins = self._zookeeper.create(path, pack(self._node), ephemeral=True)
            led = False
        if wins and not led:
            seat.term = uuid4().hex
        seat.lease = asked + self._zookeeper.session_seconds if wins else 0.0
        if wins != led:
            seat.candidacy.changed()
