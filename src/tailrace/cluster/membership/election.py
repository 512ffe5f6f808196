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
# A feed withdraws and returns whenever its definition changes, and must keep the lead meanwhile.
_LINGER_SECONDS = 0.8


class StaticAssignment(Struct, frozen=True):
    """A feed reads the partitions of `source` that equal `index`, modulo `count`."""

    source: str
    index: int
    count: int


class _Candidate(Struct, frozen=True, array_like=True):
    """It is encoded as a znode's name, so that one listing gives all candidates."""

    election: str
    priority: int
    node: NodeName
    process: str
    share: StaticAssignment | None


@dataclass(frozen=True, eq=False)
class Candidacy:
    priority: int
    share: StaticAssignment | None
    fit: Callable[[bool], bool]
    """Whether it can lead, given whether it is a candidate already. It must not block."""
    changed: Callable[[], None]


class Election:
    """This node's view of one election."""

    def __init__(self, name: str, candidacy: Candidacy) -> None:
        self.name = name
        self.candidacy = candidacy
        self.term = ""
        """New each time that this node wins."""
        self.stands = False
        """Whether this node is a candidate."""
        self.lease = 0.0
        """The monotonic time until which it leads."""
        self.withdrawn: float | None = None

    @property
    def leads(self) -> bool:
        """A node that was frozen or cut off for a session's length stops believing that it does."""
        return time.monotonic() < self.lease


class Elections:
    """Thread-safe."""

    def __init__(
        self,
        zookeeper: ZooKeeper,
        node: NodeName,
        in_touch: Callable[[], bool],
        has_crashed: Callable[[NodeName], bool] = lambda _: False,
    ) -> None:
        """A node that is not `in_touch` with Kafka is no candidate, nor is one that has crashed."""
        self._has_crashed = has_crashed
        self._crashed: set[NodeName] = set()
        self.error: Exception | None = None
        self._in_touch = in_touch
        self._zookeeper = zookeeper
        self._node = node
        self._process = uuid4().hex[:8]
        self._elections: dict[str, Election] = {}
        self._candidates: list[_Candidate] = []
        self._lock = threading.Lock()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="elections", daemon=True)
        self._thread.start()

    def stand(self, name: str, candidacy: Candidacy) -> Election:
        with self._lock:
            election = self._elections.setdefault(name, Election(name, candidacy))
            election.candidacy, election.withdrawn = candidacy, None
        self._zookeeper.changed.set()
        return election

    def find(self, name: str) -> Election | None:
        """None unless this node stands in it, or has only just withdrawn."""
        return self._elections.get(name)

    def withdraw(self, election: Election, candidacy: Candidacy) -> None:
        with self._lock:
            if election.candidacy is candidacy:
                election.withdrawn = time.monotonic()

    def confirm(self, election: Election) -> bool:
        """Asks ZooKeeper whether this node leads."""
        leader = self._zookeeper.read(f"leaders/{election.name}")
        return bool(leader and leader.mine and election.leads)

    def has_rival(self, election: Election) -> bool:
        return any(c.election == election.name and c.node != self._node for c in self._candidates)

    def shares(self, source: str) -> set[StaticAssignment]:
        """The assignments of a source's partitions, one for the best candidate of each election."""
        best = {c.election: c.share for c in sorted(self._candidates, key=lambda c: -c.priority)}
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
            elections = list(self._elections.values())
        for election in elections:
            over = election.withdrawn and time.monotonic() > election.withdrawn + _LINGER_SECONDS
            election.stands = (
                not over and self._in_touch() and election.candidacy.fit(election.stands)
            )
        self._register([self._candidate(election) for election in elections if election.stands])
        for election in elections:
            self._decide(election)
            with self._lock:
                if election.withdrawn and not election.stands:
                    del self._elections[election.name]

    def _candidate(self, election: Election) -> _Candidate:
        candidacy = election.candidacy
        return _Candidate(
            election.name, candidacy.priority, self._node, self._process, candidacy.share
        )

    def _register(self, standing: list[_Candidate]) -> None:
        listed: dict[str, _Candidate] = {
            name: unpack(urlsafe_b64decode(name), _Candidate, "a candidate in ZooKeeper")
            for name in self._zookeeper.children("candidates")
        }
        wanted = {urlsafe_b64encode(pack(candidate)).decode() for candidate in standing}
        for name in wanted - listed.keys():
            self._zookeeper.create(f"candidates/{name}", ephemeral=True)
        own = {candidate.election for candidate in standing}
        rivals = {other.node for other in listed.values() if other.election in own}
        # Its session would last for seconds yet.
        self._crashed = set(filter(self._has_crashed, rivals))
        for name in listed.keys() - wanted:
            # One that is out of touch may have been replaced, and must leave its successor alone.
            is_predecessor = listed[name].node == self._node and self._in_touch()
            if is_predecessor or listed[name].process == self._process:
                self._zookeeper.delete(f"candidates/{name}")
        gone = {self._node, *self._crashed}
        self._candidates = [other for other in listed.values() if other.node not in gone] + standing

    def _decide(self, election: Election) -> None:
        path, asked, led = f"leaders/{election.name}", time.monotonic(), election.leads
        rivals = [
            candidate for candidate in self._candidates if candidate.election == election.name
        ]
        best = min((candidate.priority for candidate in rivals), default=None)
        deserves = any(c.node == self._node and c.priority == best for c in rivals)
        leader = self._zookeeper.read(path, watch=True)
        wins = bool(leader and leader.mine and deserves)
        # It may also be this node's from before a crash, which need not be waited out.
        inherited = leader and leader.data == pack(self._node) and self._in_touch()
        abandoned = leader and leader.data in map(pack, self._crashed) and deserves
        if leader and not wins and (leader.mine or inherited or abandoned):
            election.lease = 0.0
            self._zookeeper.delete(path)
        elif not leader and deserves:
            wins = self._zookeeper.create(path, pack(self._node), ephemeral=True)
            led = False
        if wins and not led:
            election.term = uuid4().hex
        election.lease = asked + self._zookeeper.session_seconds if wins else 0.0
        if wins != led:
            election.candidacy.changed()
