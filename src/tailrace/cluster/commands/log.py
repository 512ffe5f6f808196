"""The command log: one order of definitions, shared by every node through a topic.

A command says how many had been accepted when it was checked, and counts only if that is still so
where it lands in the topic. Two conflicting statements therefore have one winner on every node,
with no lock, and the loser is checked again against what the winner made.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from threading import Event, RLock, Thread
from uuid import uuid4

import msgspec

from tailrace.cluster.commands.snapshots import Command, Snapshot, Snapshots
from tailrace.errors import TailraceError, Unavailable
from tailrace.log import Follower, Log, Partition, Record, Topic, reached
from tailrace.versioned import decode_versioned

VERSION = 1
MAX_COMMAND_BYTES = 8 * 1024 * 1024
_TOPIC_CONFIG = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "max.message.bytes": str(MAX_COMMAND_BYTES),
}
_PRODUCING = {"message.max.bytes": str(MAX_COMMAND_BYTES)}
_FOLLOW_SECONDS = 0.2
_POLL_RECORDS = 256
_TIMEOUT_SECONDS = 60

logger = logging.getLogger(__name__)


class _Entry(msgspec.Struct):
    version: int
    id: str
    after: int
    command: msgspec.Raw


def create_command_topic(log: Log, name: str) -> Topic:
    return log.create_topic(name, 1, config=_TOPIC_CONFIG)


def append_unchecked(log: Log, topic: str, commands: Sequence[bytes], *, after: int) -> None:
    """For a log that no node follows yet, and that has `after` accepted commands."""
    entries = [
        msgspec.json.encode(_Entry(VERSION, uuid4().hex, number, msgspec.Raw(command)))
        for number, command in enumerate(commands, after)
    ]
    with closing(log.producer(options=_PRODUCING)) as producer:
        producer.send(topic, entries, partition=0)
        producer.flush()


class CommandLog:
    """Calls `apply` with each accepted command's number and JSON, in order and one at a time.

    `settled` is called after a run of them, so a replay starts no query that history later ends.
    """

    def __init__(
        self,
        log: Log,
        topic: Topic,
        apply: Callable[[int, bytes], None],
        settled: Callable[[], None],
    ) -> None:
        self.identity = topic.identity
        self.accepted = 0
        self.error: Exception | None = None
        """Why the log cannot be followed at the moment."""
        self._log = log
        self._partition = Partition(topic.name, 0)
        self._apply = apply
        self._settled = settled
        self._unsettled = True
        self._awaited: str | None = None
        self._lock = RLock()
        self._stop = Event()
        self._thread = Thread(target=self._follow, name="commands", daemon=True)
        self._producer = log.producer(options=_PRODUCING)
        self._follower = Follower(log, log.starts([self._partition]))
        self._snapshots = Snapshots(log, topic.name)
        self._replayed = 0
        """How many commands of a snapshot have been applied."""
        self._snapshot: Snapshot | None = None

    def start(self) -> None:
        self._thread.start()

    def catch_up(self) -> None:
        """Applies everything that any node had submitted before this call."""
        ends = self._log.ends([self._partition])
        with self._lock:
            for batch in self._follower.read_to(ends, _POLL_RECORDS, _TIMEOUT_SECONDS):
                # A command that fails is read again: skipping it would set this node apart.
                self._follower.apply(batch, self._accept)
            self._settle()

    @contextmanager
    def holding(self) -> Iterator[int]:
        """Catches up, and applies no more until the block ends. Gives the number accepted."""
        with self._lock:
            self.catch_up()
            yield self.accepted

    @property
    def is_behind(self) -> bool:
        return not reached(self._follower.positions, self._log.ends([self._partition]))

    def submit(self, check: Callable[[], bytes | None]) -> int | None:
        """Appends and applies the command that `check` makes from the latest definitions.

        Returns its number, or None if `check` found nothing to do.
        """
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        with self._lock:
            while time.monotonic() < deadline:
                self.catch_up()
                if (command := check()) is None:
                    return None
                entry = _Entry(VERSION, uuid4().hex, self.accepted, msgspec.Raw(command))
                self._awaited = entry.id
                self._producer.send(
                    self._partition.topic, [msgspec.json.encode(entry)], partition=0
                )
                self._producer.flush()
                self.catch_up()
                if self._awaited is None:
                    return entry.after
        raise Unavailable("other nodes kept changing the definitions", hint="run it again")

    def purged(self) -> int:
        """How many commands only a snapshot still stands for."""
        return next((entry.after for entry, _ in self._entries()), 0)

    def shorten(
        self,
        applied: int,
        before_ms: int,
        least: int,
        summarize: Callable[[list[Command]], list[Command]],
    ) -> int:
        """Replaces up to `applied` commands from before a time with their summary.

        Gives how many commands the new snapshot stands for, or 0 if it would add under `least`.
        """
        history, accepted, last, added = list[Command](), 0, None, 0
        for entry, record in self._entries():
            if entry.after > accepted:
                snapshot = self._snapshot_for(entry)
                history, accepted = list(snapshot.commands), snapshot.accepted
            if entry.after == accepted:
                if accepted >= applied or record.timestamp >= before_ms:
                    break
                history.append(Command(accepted, bytes(entry.command)))
                accepted, last, added = accepted + 1, (entry.id, record.offset), added + 1
        if last is None or added < least or accepted < 2:
            return 0
        snapshot = Snapshot(last[0], accepted, summarize(history))
        # A backup holds this lock while it copies both topics.
        with self._lock:
            self._snapshots.add(snapshot)
            self._log.purge({self._partition: last[1]})
            self._snapshots.purge_older(snapshot)
        return accepted

    def _entries(self) -> Iterator[tuple[_Entry, Record]]:
        ends = self._log.ends([self._partition])
        with closing(Follower(self._log, self._log.starts(ends))) as follower:
            for batch in follower.read_to(ends, _POLL_RECORDS):
                yield from ((self._decode(record), record) for record in batch.records())

    def _snapshot_for(self, first: _Entry) -> Snapshot:
        """The one that leaves off at the log's first entry. Another may be of an earlier log."""
        for snapshot in self._snapshots.stored():
            if snapshot.last == first.id:
                return snapshot
        raise Unavailable(
            f"the topic {self._partition.topic} lacks its first commands, as do its snapshots",
            hint="start the node again, in case another was just replacing the snapshot",
        )

    def stop(self) -> None:
        """Applies no more commands of other nodes."""
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join()

    def close(self) -> None:
        self.stop()
        self._follower.close()
        self._producer.close()

    def _decode(self, record: Record) -> _Entry:
        what = f"a command in {self._partition.topic}"
        return decode_versioned(record.value or b"", _Entry, VERSION, what)

    def _replay_snapshot(self, first: _Entry) -> None:
        self._snapshot = snapshot = self._snapshot or self._snapshot_for(first)
        for command in snapshot.commands[self._replayed :]:
            self._apply(*command)
            self._replayed += 1
        self.accepted, self._snapshot = snapshot.accepted, None

    def _accept(self, record: Record) -> None:
        entry = self._decode(record)
        if entry.after and not self.accepted:
            self._replay_snapshot(entry)
        if entry.after != self.accepted:
            return
        self._apply(self.accepted, bytes(entry.command))
        self.accepted += 1
        self._unsettled = True
        if entry.id == self._awaited:
            self._awaited = None

    def _settle(self) -> None:
        if self._unsettled:
            self._settled()
            self._unsettled = False

    def _follow(self) -> None:
        while not self._stop.wait(_FOLLOW_SECONDS):
            try:
                with self._lock:
                    while batch := self._follower.poll(_POLL_RECORDS, 0):
                        self._follower.apply(batch, self._accept)
                    self._settle()
                self.error = None
            except Exception as error:
                if str(error) != str(self.error):
                    unexpected = not isinstance(error, TailraceError)
                    logger.error("cannot apply the next command: %s", error, exc_info=unexpected)
                self.error = error
