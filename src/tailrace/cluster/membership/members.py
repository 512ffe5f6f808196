"""Which nodes the cluster has and which are alive, from their heartbeats in a compacted topic.

Time is the broker's, as stamped on the heartbeats, so the nodes' clocks need not agree, and nobody
is taken for dead while the brokers are down. Nothing that is stored depends on this being right.
"""

import logging
import math
import socket
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from threading import Lock, Thread
from typing import NamedTuple

import msgspec

from tailrace.cluster.stored import digest, pack, unpack
from tailrace.config import Config
from tailrace.errors import ConfigError, NotFound, Rejected, TailraceError, Unavailable
from tailrace.log import Follower, FollowerThread, Log, Partition, Record
from tailrace.runtime.state import STATE_VERSION

logger = logging.getLogger(__name__)

_TOPIC_CONFIG = {
    "cleanup.policy": "compact",
    "message.timestamp.type": "LogAppendTime",
    "segment.ms": "600000",
}
_HEARTBEATS_PER_TIMEOUT = 6
_LATE_BEATS = 1.2
_CATCH_UP_SECONDS = 30
_LEAVE_SECONDS = 2


class NodeName(NamedTuple):
    shard: int
    replica: str

    def __str__(self) -> str:
        return f"replica {self.replica} of shard {self.shard}"


class Presence(msgspec.Struct, frozen=True):
    """What a process says about itself."""

    node: NodeName
    token_hash: str = msgspec.field(name="seal")
    """The hash of the token that it shows to other nodes."""
    home: str
    """A hash of its host name and data directory."""
    replicates: bool = False
    """Whether it runs with ZooKeeper."""
    start: int = 0
    """Counts the processes that have had its name. The latest is the one that counts."""
    url: str = ""
    """Empty until its ports are open."""
    clickhouse_port: int = 0
    left: bool = False
    lags: dict[str, int] = {}
    """In messages, for each persistent query that is behind there."""
    formats: int = 1
    """The version of the queries' state that it reads and writes."""
    commands: int = 0
    """How many it has applied."""


@dataclass(frozen=True)
class Member:
    presence: Presence
    heard_ms: int
    alive: bool

    @property
    def node(self) -> NodeName:
        return self.presence.node


class MemberTable:
    """The members that a sequence of heartbeats leaves."""

    def __init__(self, timeout_ms: int) -> None:
        self.members: dict[NodeName, Member] = {}
        """Replaced, never changed, so any thread may read it."""
        self._timeout_ms = timeout_ms
        self._now_ms = 0
        self._expiries: dict[NodeName, int] = {}

    def hear(self, presence: Presence, time_ms: int) -> None:
        members, node = dict(self.members), presence.node
        if time_ms - self._now_ms > self._timeout_ms // 2:
            # Nobody was heard meanwhile, which says more about the brokers than about any node.
            self._expiries = dict.fromkeys(self._expiries, time_ms + self._timeout_ms)
        self._now_ms = time_ms
        if node not in members or _rank(presence) >= _rank(members[node].presence):
            members[node] = Member(presence, time_ms, alive=True)
            self._expiries[node] = 0 if presence.left else time_ms + self._timeout_ms
        for silent in [name for name, expiry in self._expiries.items() if expiry < time_ms]:
            members[silent] = replace(members[silent], alive=False)
            del self._expiries[silent]
        self.members = members

    def forget(self, node: NodeName) -> None:
        self._expiries.pop(node, None)
        self.members = {name: member for name, member in self.members.items() if name != node}


class Members:
    """Thread-safe. A node on embedded topics is alone, and writes and starts nothing.

    `lags` gives this node's, for its heartbeats, and must not block.
    """

    def __init__(
        self, config: Config, log: Log, token_hash: str, lags: Callable[[], dict[str, int]] = dict
    ) -> None:
        node = config.node
        self.node = NodeName(node.shard, node.replica)
        self.lags = lags
        self.changes = 0
        """Rises when a node comes, goes or moves."""
        self.returns = 0
        """Rises when this node hears the brokers again after it `is_stale`."""
        self.displaced = False
        """Whether another process has taken this node's name."""
        home = digest(socket.gethostname(), str(node.data_dir.resolve()))
        self._own = Presence(
            self.node, token_hash, home, bool(node.zookeeper), formats=STATE_VERSION
        )
        self._log = log
        self._timeout = config.cluster.session_timeout_ms / 1000
        self._table = MemberTable(config.cluster.session_timeout_ms)
        self._partition = Partition(node.internal("nodes"), 0)
        self._read = 0
        self._last_heard = time.monotonic()
        self._heard: dict[NodeName, float] = {}
        self._max_staleness = max(config.cluster.max_staleness_ms / 1000, self._timeout)
        self._writing, self._changing = Lock(), Lock()
        self._follower = FollowerThread("members", self._follow)
        self._joined = False
        if node.bootstrap_servers:
            self._join()

    def known(self) -> list[Member]:
        """Every node that has joined and was not retired, by shard and name. It does not block."""
        own = Member(self._own, time.time_ns() // 1_000_000, alive=True)
        return [member for _, member in sorted((self._table.members | {self.node: own}).items())]

    @property
    def in_touch(self) -> bool:
        """False once the brokers have brought no heartbeat for a timeout, not even our own."""
        return not self._joined or time.monotonic() < self._last_heard + self._timeout

    @property
    def is_stale(self) -> bool:
        """Whether it has been out of touch for `cluster.max.staleness.ms`."""
        return self._joined and time.monotonic() > self._last_heard + self._max_staleness

    def is_late(self, node: NodeName) -> bool:
        """Whether a node's heartbeat is overdue, long before it counts as dead."""
        patience = _LATE_BEATS * self._timeout / _HEARTBEATS_PER_TIMEOUT
        return self.in_touch and time.monotonic() > self._heard.get(node, math.inf) + patience

    def catch_up(self) -> None:
        """Takes in every heartbeat that was written before this call."""
        if self._joined:
            self._reach(self._log.ends([self._partition])[self._partition])

    def advertise(self, url: str, clickhouse_port: int) -> None:
        with self._changing:
            self._own = msgspec.structs.replace(self._own, url=url, clickhouse_port=clickhouse_port)
        if self._joined:
            with suppress(Unavailable):  # The next heartbeat says it again.
                self._beat()

    def note_commands(self, applied: int) -> None:
        """The next heartbeat tells the others."""
        with self._changing:
            self._own = msgspec.structs.replace(self._own, commands=applied)

    def retire(self, node: NodeName) -> None:
        """Forgets a node that has stopped. A shard is forgotten with its last replica."""
        self.catch_up()
        member = next((member for member in self.known() if member.node == node), None)
        if member is None:
            raise NotFound(f"the cluster has no {node}")
        if member.alive:
            raise Rejected(f"{node} is alive", hint="stop it first")
        self._reach(self._write(node, None))

    def retired(self, nodes: Collection[NodeName]) -> set[NodeName]:
        """Of some nodes that had joined before the call. It blocks only if one is unknown."""
        if unknown := set(nodes) - {self.node} - self._table.members.keys():
            if not self._joined:
                raise Unavailable("this node is stopping")
            self.catch_up()
        return unknown - self._table.members.keys()

    def close(self) -> None:
        if self._joined:
            self._joined = False
            self._own = msgspec.structs.replace(self._own, left=True)
            self._follower.stop()
            # With the brokers down, the others find out by its silence.
            self._heartbeats.join(_LEAVE_SECONDS)
            self._follower.join()

    def _join(self) -> None:
        self._log.create_topic(self._partition.topic, 1, config=_TOPIC_CONFIG)
        timeout_ms = str(int(self._timeout * 1000))
        self._producer = self._log.producer(options={"message.timeout.ms": timeout_ms})
        self._follower.start()
        try:
            self._reach(self._log.ends([self._partition])[self._partition])
            self._take_name()
        except BaseException:
            self._follower.stop()
            self._producer.close()
            raise
        self._joined = True
        self._heartbeats = Thread(target=self._keep_beating, name="heartbeat", daemon=True)
        self._heartbeats.start()

    def _take_name(self) -> None:
        self._require_same_mode()
        last = self._table.members.get(self.node)
        # We hold the lock of our data directory, so whoever ran in it before has ended.
        if last and last.alive and last.presence.home != self._own.home:
            self._follower.wait(lambda: self._table.members.get(self.node) != last, self._timeout)
            latest = self._table.members.get(self.node)
            if latest and latest != last and latest.alive:
                raise self._taken(latest)
        self._own = msgspec.structs.replace(self._own, start=last.presence.start + 1 if last else 0)
        self._reach(self._write(self.node, pack(self._own)))
        if (winner := self._table.members[self.node]).presence != self._own:
            raise self._taken(winner)
        try:
            self._require_same_mode()
        except ConfigError:
            # The two started at once. A node that never ran must not count as a member.
            if not last:
                self._write(self.node, None)
            raise

    def _require_same_mode(self) -> None:
        """Each kind keeps its offsets where the other does not look, so records would double."""
        replicates = self._own.replicates
        for other in self.known():
            if other.presence.replicates != replicates:
                own, theirs = ("with", "without") if replicates else ("without", "with")
                raise ConfigError(
                    f"this node was started {own} --zookeeper, and {other.node} runs {theirs} it",
                    hint="start all nodes of a service id alike, or retire those that are gone",
                )

    def _taken(self, by: Member) -> ConfigError:
        where = f" at {by.presence.url}" if by.presence.url else ""
        return ConfigError(
            f"{self.node} is already running{where}",
            hint="give each node of a cluster its own --replica or --shard",
        )

    def _keep_beating(self) -> None:
        with closing(self._producer):
            stopping = False
            while not stopping:
                stopping = self._follower.stopping.wait(self._timeout / _HEARTBEATS_PER_TIMEOUT)
                with suppress(TailraceError):
                    self._beat()

    def _beat(self) -> None:
        holder = self._table.members.get(self.node)
        if not holder or _rank(holder.presence) <= _rank(self._own):
            with self._writing:
                self._write(self.node, pack(msgspec.structs.replace(self._own, lags=self.lags())))
        elif not self.displaced:
            self.displaced = True
            logger.error("another process has become %s, so stop this one", self.node)

    def _write(self, node: NodeName, value: bytes | None) -> int:
        self._producer.send(self._partition.topic, [value], [pack(node)], partition=0)
        return self._producer.flush().get(self._partition, 0)

    def _reach(self, offset: int) -> None:
        if not self._follower.wait(lambda: self._read >= offset, _CATCH_UP_SECONDS):
            raise Unavailable(
                f"cannot read the topic {self._partition.topic}: {self._follower.error}"
            )

    def _follow(self) -> None:
        with closing(Follower(self._log, {self._partition: self._read})) as follower:
            for batch in self._follower.batches(follower):
                before = self._addresses()
                for record in batch.records():
                    self._take(record)
                self._read = follower.positions[self._partition]
                if self._addresses() != before:
                    self._follower.notify()
                    self.changes += 1

    def _take(self, record: Record) -> None:
        self.returns += self.is_stale
        self._last_heard = time.monotonic()
        what = f"a record in {record.topic}"
        if record.value is None:
            self._table.forget(unpack(record.key, NodeName, what))
        else:
            presence: Presence = unpack(record.value, Presence, what)
            self._table.hear(presence, record.timestamp)
            self._heard[presence.node] = self._last_heard

    def _addresses(self) -> set[tuple[NodeName, str]]:
        return {(m.node, m.presence.url) for m in self._table.members.values() if m.alive}


def expect_members(config: Config, log: Log, nodes: Collection[NodeName]) -> None:
    """Enters nodes as stopped, so that their shards count before they have started."""
    topic = log.create_topic(config.node.internal("nodes"), 1, config=_TOPIC_CONFIG).name
    replicates = bool(config.node.zookeeper)
    absent = [Presence(n, "", "", replicates, left=True, formats=STATE_VERSION) for n in nodes]
    with closing(log.producer()) as producer:
        producer.send(topic, list(map(pack, absent)), list(map(pack, nodes)), partition=0)
        producer.flush()


def _rank(presence: Presence) -> tuple[int, str]:
    return presence.start, presence.token_hash
