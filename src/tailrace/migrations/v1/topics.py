"""Copies a query's internal topics into those of its physical plan, and then deletes them.

The state goes first, in writes that are safe to repeat. One last transaction holds the rows between
stages and the positions, which were the group's offsets. A marker among those shows it committed.
Nodes that start together share a transactional id, so only one of them can write.
"""

import hashlib
import logging
import random
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain, islice

from tailrace.config import Config
from tailrace.errors import Fenced
from tailrace.log import Committed, Follower, Log, Partition, Producer, Topic, partitions_of
from tailrace.migrations.v1.state import Converter, Entry, Scan, old_names
from tailrace.plan import changes
from tailrace.plan.physical.stages import Stage
from tailrace.runtime.queries import INTERNAL_RECORD_BYTES, Query, group_of
from tailrace.runtime.tasks.budget import open_budgets
from tailrace.runtime.tasks.changelog import Changelog
from tailrace.runtime.tasks.disk import Rocks, RocksDisk
from tailrace.runtime.tasks.layout import Layout, state_folder
from tailrace.runtime.tasks.positions import positions_topic, read_positions, write_positions
from tailrace.runtime.tasks.restore import Restore
from tailrace.sources.times import wall_clock_ms

logger = logging.getLogger(__name__)

_PAGE = 4096
_TRANSACTION_ENTRIES = 200_000
_PRODUCING = {"transaction.timeout.ms": "600000", "message.max.bytes": str(INTERNAL_RECORD_BYTES)}
_NOTE = "tailrace/1/"


def _old_topic_names(config: Config, query: changes.Query) -> list[str]:
    group = group_of(config.node, query.id)
    names = set(old_names(query.physical).values())
    return [f"{group}-{name}-{role}" for name in names for role in ("inbox", "changelog")]


def has_old_topics(config: Config, query: changes.Query, topics: Mapping[str, Topic]) -> bool:
    return any(name in topics for name in _old_topic_names(config, query))


def remove_old_folders(config: Config, query: changes.Query) -> None:
    for name in old_names(query.physical).values():
        for path in state_folder(config, query.id).glob(f"{name}-*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def move_state(config: Config, log: Log, query: changes.Query) -> None:
    move, patience = _Move(config, log, query), 10.0
    while not move.is_done:
        try:
            with closing(log.producer(f"{move.group}-upgrade", options=_PRODUCING)) as producer:
                # Whoever had the id can write no more, so this answer is final.
                if not move.is_done and not move.run(producer):
                    logger.error("%s has lost an internal topic, and cannot go on", query.id)
                    return
        except Fenced:
            deadline = time.monotonic() + patience * random.uniform(1, 2)
            patience *= 2
            while time.monotonic() < deadline and not move.is_done:
                time.sleep(0.2)
    for name in _old_topic_names(config, query):
        if log.topic(name):
            log.delete_topic(name)


class _Move:
    def __init__(self, config: Config, log: Log, query: changes.Query) -> None:
        self._config = config
        self._log = log
        self._query = query
        self._layout = layout = Layout(log, config, Query(id=query.id, plan=query.physical))
        self.group = layout.group
        self._marker = Partition(positions_topic(self.group), 0)
        self._names = old_names(query.physical)
        self._budgets = open_budgets(config.streaming)
        self._rocks = Rocks(self._budgets.rocksdb_bytes)

    @property
    def is_done(self) -> bool:
        return bool(read_positions(self._log, self.group, [self._marker]))

    def run(self, producer: Producer) -> bool:
        """False if the old topics are not those that the offsets were committed with."""
        log, layout = self._log, self._layout
        old = {n: t for n in _old_topic_names(self._config, self._query) if (t := log.topic(n))}
        inboxes = [p for name, t in old.items() if name.endswith("inbox") for p in partitions_of(t)]
        committed = log.committed(self.group, [*layout.source_partitions, *inboxes])
        identities = "\n".join(sorted(topic.identity for topic in old.values()))
        expected = _NOTE + hashlib.sha256(identities.encode()).hexdigest()[:16]
        notes = [each.note for each in committed.values() if each.note.startswith(_NOTE)]
        if not all(note.startswith(expected) for note in notes):
            return False
        starts = log.starts(inboxes) | {p: committed[p].offset for p in inboxes if p in committed}
        stages = [stage for stage in layout.plan.stages if stage.id in self._names]
        for stage in stages:
            self._copy_state(producer, stage, old.get(self._old_name(stage, "changelog")))
        producer.begin()
        for stage in stages:
            for partition, data in self._packs(stage, old, starts):
                producer.send(layout.input_of(stage).name, [data], partition=partition)
        positions = {
            p: Committed(committed[p].offset, self._note(p, committed[p]))
            for p in layout.source_partitions & committed.keys()
        }
        # An inbox is purged only up to a committed offset. With that gone, the query must not
        # start afresh, and a note that matches no topics stops it.
        if any(start and p not in committed for p, start in starts.items()):
            inbox = next(iter(layout.inboxes.values()))
            positions[Partition(inbox.name, 0)] = Committed(0, f"{_NOTE}lost")
        write_positions(producer, self.group, positions | {self._marker: Committed(0)})
        producer.commit()
        return True

    def _note(self, partition: Partition, committed: Committed) -> str:
        """It keeps its last part, which says to which topic of that name the offset belongs."""
        new = self._layout.notes[partition.topic]
        if not committed.note.startswith(_NOTE):
            return new
        return f"{new.rpartition('/')[0]}/{committed.note.rpartition('/')[2]}"

    def _old_name(self, stage: Stage, role: str) -> str:
        return f"{self.group}-{self._names[stage.id]}-{role}"

    def _copy_state(self, producer: Producer, stage: Stage, old: Topic | None) -> None:
        converter = Converter(self._layout.plan, stage, wall_clock_ms())

        def entries() -> Iterator[Entry]:
            for number in range(old.partitions) if old else ():
                assert old is not None
                with self._restored(stage, old, number) as scan:
                    yield from converter.entries(number, scan)
            yield from converter.last_entries()

        rest = entries()
        while some := list(islice(rest, _TRANSACTION_ENTRIES)):
            partitions, keys, values = zip(*some, strict=True)
            producer.begin()
            producer.send(
                self._layout.changelogs[stage.id].name, values, keys, partition=partitions
            )
            producer.commit()

    def _packs(
        self, stage: Stage, old: Mapping[str, Topic], starts: Mapping[Partition, int]
    ) -> Iterator[tuple[int, bytes]]:
        if (inbox := old.get(self._old_name(stage, "inbox"))) is None:
            return
        converter = Converter(self._layout.plan, stage, wall_clock_ms())
        changelog = old[self._old_name(stage, "changelog")]
        for number in range(changelog.partitions):
            with self._restored(stage, changelog, number) as scan:
                yield from converter.held_packs(number, scan)
        ends = self._log.ends(partitions_of(inbox), uncommitted=True)
        with closing(Follower(self._log, {p: starts[p] for p in ends})) as follower:
            batches = follower.read_to(ends, patience=120)
            for record in chain.from_iterable(batch.records() for batch in batches):
                yield from converter.packs(record.partition, record.value or b"")

    @contextmanager
    def _restored(self, stage: Stage, topic: Topic, number: int) -> Iterator[Scan]:
        """The changelog's own format is unchanged, and so is that of its copy on disk."""
        folder = self._layout.folder / f"{self._names[stage.id]}-{number}"
        disk, memory = RocksDisk(self._rocks, folder), self._budgets.journals
        with closing(Changelog(topic, number, disk, memory)) as changelog:
            with closing(Restore(self._log, [changelog])) as restore:
                while not restore.done:
                    restore.step()

            def scan(store: int) -> Iterator[tuple[bytes, bytes]]:
                start = bytes([store])
                while page := changelog.scan(start, bytes([store + 1]), _PAGE):
                    yield from ((key[1:], value) for key, value in page)
                    start = page[-1][0] + b"\x00"

            yield scan
