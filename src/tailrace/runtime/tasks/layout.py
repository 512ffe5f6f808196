"""The topics and folders of one query, and where its reading begins."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tailrace.config import Config
from tailrace.errors import Fenced, NotFound, UnknownVersion
from tailrace.log import Log, Partition, Topic, partitions_of
from tailrace.log.interface import KEEP_FOREVER
from tailrace.plan.logical.nodes import Sink
from tailrace.plan.physical.stages import Stage
from tailrace.runtime.operators.generations import Notice
from tailrace.runtime.queries import (
    INTERNAL_RECORD_BYTES,
    Query,
    create_dead_letter_topic,
    group_of,
    safe_name,
)
from tailrace.runtime.tasks.positions import positions_topic, read_positions
from tailrace.sources.starts import Start, source_topic
from tailrace.sources.times import wall_clock_ms

TOMBSTONE_SECONDS = 86_400

_SEGMENTS = {"segment.bytes": str(64 << 20), "max.message.bytes": str(INTERNAL_RECORD_BYTES)}
# Nothing leaves an inbox by age or size. It is purged up to the committed offsets.
_INBOX = _SEGMENTS | KEEP_FOREVER
_CHANGELOG = _SEGMENTS | {
    "cleanup.policy": "compact",
    "delete.retention.ms": str(TOMBSTONE_SECONDS * 1000),
}
# Kafka keeps the markers of transactions as long as it keeps tombstones, of which there are none.
_POSITIONS = _CHANGELOG | {"delete.retention.ms": "600000"}
_NOTE_PREFIX = "tailrace/"
_NOTE_VERSION = "1"


def state_folder(config: Config, query_id: str) -> Path:
    return config.node.data_dir / "state" / safe_name(query_id)


def internal_name(group: str, stage: Stage, role: str) -> str:
    return f"{group}-{stage.id}-{role}"


def is_note_of(note: str, topic: Topic) -> bool:
    """False for the note of an offset in an earlier topic of the same name."""
    return not note.startswith(_NOTE_PREFIX) or note.endswith(_digest(topic.identity))


def first_offset(start: Start | None, topic: Topic, number: int, oldest: int) -> int:
    """Where a query that has committed nothing begins in a partition."""
    if start and start.identity == topic.identity and number < len(start.offsets):
        return start.offsets[number]
    return oldest


class Resumption(NamedTuple):
    offsets: dict[Partition, int]
    notices: dict[Partition, Notice]
    """For the partitions whose topic was created again, until a position in them is committed."""


class Layout:
    """Making one creates whichever internal topics are missing."""

    def __init__(self, log: Log, config: Config, query: Query) -> None:
        assert isinstance(query.plan.root, Sink), "a persistent query writes to a topic"
        self._log = log
        self._config = config
        self._starts = {start.topic: start for start in query.starts}
        self.folder = state_folder(config, query.id)
        # The folder also shows that the query may have left topics behind.
        self.folder.mkdir(parents=True, exist_ok=True)
        self.group = group_of(config.node, query.id)
        self.plan = query.plan
        self.sink = source_topic(log, query.plan.root.target.topic)
        self.sink_window = query.plan.root.target.window
        self.sources = self._describe_sources()
        self.source_partitions = {p for t in self.sources.values() for p in partitions_of(t)}
        self.dead_letters = create_dead_letter_topic(log, config).name
        self.inboxes = {
            stage.id: self._internal(stage, "inbox", stage.partitions, _INBOX)
            for stage in self.plan.stages
            if stage.upstream
        }
        self.changelogs = {
            stage.id: self._internal(
                stage, "changelog", self.input_of(stage).partitions, _CHANGELOG
            )
            for stage in self.plan.stages
            # The pieces of a large pack wait in the state of the stage that reads them.
            if stage.stateful or stage.upstream
        }
        self.inputs = self.sources | {topic.name: topic for topic in self.inboxes.values()}
        # Offsets mean nothing without the internal topics that they were committed with.
        replicas = config.streaming.replication_factor or None
        own = log.create_topic(positions_topic(self.group), 1, replicas=replicas, config=_POSITIONS)
        internal = [own, *self.inboxes.values(), *self.changelogs.values()]
        self._fingerprint = _digest(*sorted(topic.identity for topic in internal))
        self.notes = {
            name: f"{_NOTE_PREFIX}{_NOTE_VERSION}/{self._fingerprint}/{_digest(topic.identity)}"
            for name, topic in self.inputs.items()
        }
        """What is stored beside the offsets of each input."""

    def _describe_sources(self) -> dict[str, Topic]:
        names = {source.topic for source in self.plan.sources}
        return {name: source_topic(self._log, name) for name in names}

    def check_sources(self) -> None:
        """Raises once a source is gone, has grown, or has been created again."""
        if self._describe_sources() != self.sources:
            raise Fenced("a source topic has changed")

    def input_of(self, stage: Stage) -> Topic:
        """The stage has a task for each of its partitions."""
        source = self.plan.source_of(stage)
        return self.sources[source.topic] if source else self.inboxes[stage.id]

    def _internal(self, stage: Stage, role: str, width: int, config: dict[str, str]) -> Topic:
        name = internal_name(self.group, stage, role)
        replicas = self._config.streaming.replication_factor or None
        topic = self._log.create_topic(name, width, replicas=replicas, config=config)
        if topic.partitions < width:
            self._log.add_partitions(name, width)
            return source_topic(self._log, name)
        return topic

    def rebuild_topic(self) -> str:
        name, replicas = f"{self.group}-rebuild", self._config.streaming.replication_factor or None
        return self._log.create_topic(name, 2, replicas=replicas, config=_INBOX).name

    def group_of(self, query_id: str) -> str:
        return group_of(self._config.node, query_id)

    def positions(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        """How far the whole query has committed, on whichever workers."""
        stored = read_positions(self._log, self.group, partitions)
        return {
            p: stored[p].offset
            if p in stored
            else first_offset(self._starts.get(p.topic), self.inputs[p.topic], p.number, oldest)
            for p, oldest in self._log.starts(partitions).items()
        }

    def resume_from(self, partitions: Sequence[Partition]) -> Resumption:
        """The committed positions, and the query's starting points where there are none."""
        # This waits for the last owner's transaction, which may not have sent its positions yet.
        of_group = self._log.committed(self.group, partitions)
        # An offset with no position was set by hand, or its note shows that the topic was deleted.
        stored = of_group | read_positions(self._log, self.group, partitions)
        committed = {p: each for p, each in stored.items() if self._applies(p.topic, each.note)}
        fresh = self._log.starts(p for p in partitions if p not in committed)
        offsets = {p: self._first_offset(p, oldest) for p, oldest in fresh.items()}
        offsets |= {partition: each.offset for partition, each in committed.items()}
        replaced = [p for p in fresh if p in stored or self._began_in_another(p.topic)]
        return Resumption(offsets, {p: self._notice(p) for p in replaced})

    def _began_in_another(self, name: str) -> bool:
        return name in self._starts and self._starts[name].identity != self.inputs[name].identity

    def _notice(self, partition: Partition) -> Notice:
        topic = self.inputs[partition.topic]
        generation = int(_digest(topic.identity)[:10], 16)
        return Notice(partition.number, generation, topic.partitions, wall_clock_ms())

    def _applies(self, topic: str, note: str) -> bool:
        """False for an offset in an earlier topic of the same name."""
        # Offsets that an operator set by hand have no note.
        if not note.startswith(_NOTE_PREFIX):
            return True
        version, _, rest = note.removeprefix(_NOTE_PREFIX).partition("/")
        if version != _NOTE_VERSION:
            raise UnknownVersion(f"an offset of group {self.group}", version, _NOTE_VERSION)
        if not rest.startswith(self._fingerprint):
            raise NotFound(
                f"an internal topic {self.group}-... was deleted, and the query's state with it",
                hint="drop the query and create it again",
            )
        return note == self.notes[topic]

    def _first_offset(self, partition: Partition, oldest: int) -> int:
        # An inbox is purged only up to a committed offset, which shows even on an empty disk.
        was_purged = oldest > 0 and partition.topic not in self.sources
        if was_purged or self._mark(partition).exists():
            raise NotFound(
                f"the position in {partition.topic} is missing from "
                f"{positions_topic(self.group)}, so going on would repeat records",
                hint=f"set the offsets of group {self.group} with kafka-consumer-groups, or drop "
                "the query and create it again",
            )
        name, number = partition
        return first_offset(self._starts.get(name), self.inputs[name], number, oldest)

    def remember_committed(self, partitions: Iterable[Partition]) -> None:
        """Leaves a trace, by which a position that was lost is told from one that never was."""
        for partition in partitions:
            mark = self._mark(partition)
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()

    def _mark(self, partition: Partition) -> Path:
        topic = _digest(self.group, self.inputs[partition.topic].identity)
        return self.folder / "committed" / f"{topic}-{partition.number}"


def _digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]
