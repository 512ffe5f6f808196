"""Gives a new service id the topics, offsets and definitions of a backup.

The new service shares only source topics with the old one, which may still run. Its queries go on
from the backup, so their results cannot go to topics that hold later ones: they get copies.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any
from uuid import uuid4

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tailrace.cluster.commands import log as command_log
from tailrace.cluster.commands.execution import ColumnarCommand
from tailrace.cluster.commands.reports import Report, Reports
from tailrace.cluster.membership.copies import ZnodeCopies
from tailrace.cluster.membership.groups import Groups, Membership
from tailrace.cluster.membership.members import NodeName, expect_members
from tailrace.cluster.membership.zookeeper import ZooKeeper
from tailrace.cluster.replication.positions import Place, copy_positions
from tailrace.cluster.replication.replicas import begin_restored_topic
from tailrace.cluster.replication.table import Applied
from tailrace.cluster.stored import LocalState
from tailrace.config import Config
from tailrace.engine.backup.contents import SavedTopic, Service, TopicFile, shard_folder
from tailrace.engine.definitions import StreamingCommand
from tailrace.errors import ConfigError, Unavailable
from tailrace.log import Log, Partition, partitions_of
from tailrace.log.limits import Limits
from tailrace.log.names import is_legal
from tailrace.log.retention import Retention
from tailrace.plan.changes import encode_change
from tailrace.runtime.exchange.packs import without_position
from tailrace.schema import Envelope, Source
from tailrace.sources.starts import Start, source_topic
from tailrace.warehouse.names import encode, literal

logger = logging.getLogger(__name__)

_ORIGIN = NodeName(0, "restore")
_TIME_TYPE = "message.timestamp.type"


def name_topics(service: Service, config: Config, log: Log) -> dict[str, str]:
    """For each stream's or table's topic that is to be made from the backup, its name."""
    names = {}
    for topic in service.topics:
        if topic.role == "internal":
            continue
        if not (found := log.topic(topic.name)):
            names[topic.name] = topic.name
        elif topic.role == "source" and found.identity != topic.identity:
            logger.warning(
                "the topic %s was made again after the backup, so it is read from its beginning, "
                "and the backup's records of it are not used",
                topic.name,
            )
        elif topic.role == "result":
            stem = topic.name.removesuffix(f"-{service.service_id}")
            names[topic.name] = copy = f"{stem}-{config.node.service_id}"
            if not is_legal(copy) or log.topic(copy):
                raise ConfigError(
                    f"the copy of the topic {topic.name} cannot be called {copy}",
                    hint="choose another service id",
                )
    return names


class Seeding:
    """`names` is what `name_topics` gave, once for all nodes."""

    def __init__(
        self, folder: Path, service: Service, names: Mapping[str, str], config: Config, log: Log
    ) -> None:
        self._folder = folder
        self._service = service
        self._names = names
        self._config = config
        self._log = log
        self._old_prefix = f"_tailrace-{service.service_id}-"
        self._files = {topic.name: TopicFile(folder, topic) for topic in service.topics}
        # The topic of dead letters is the only internal one in which a feed has offsets.
        letters = {self._old_prefix + "dead-letters": config.node.internal("dead-letters")}
        self._made = {**names, **letters}

    def relocated(self, partition: Partition, place: Place) -> tuple[Partition, Place]:
        """Where a position of the old service is for the new one."""
        (identity, offset), file = place, self._files.get(partition.topic)
        if not file or partition.topic not in self._made or file.topic.identity != identity:
            return partition, place
        topic = source_topic(self._log, self._made[partition.topic])
        offset = file.records_before(partition.number, offset)
        return Partition(topic.name, partition.number), (topic.identity, offset)

    def run(self) -> None:
        """No node of the service runs yet, so whatever an earlier attempt made is made again."""
        node, log = self._config.node, self._log
        replicas = self._config.streaming.replication_factor or None
        with closing(Retention(log, node.internal("retention"), replicas)) as retention:
            for file in self._files.values():
                if name := self._name_of(file.topic):
                    self._copy(file, name, retention, replicas)
        commands = source_topic(log, node.internal("commands"))
        if self._service.replicated:
            self._seed_replicas(commands.identity)
        others = [each for each in self._service.nodes if each.shard != node.shard]
        expect_members(self._config, log, others)
        added = [self._catalog_command(), *self._feed_commands()]
        command_log.append_unchecked(log, commands.name, added, after=self._service.commands)

    def _name_of(self, topic: SavedTopic) -> str | None:
        if topic.role != "internal":
            return self._names.get(topic.name)
        name = topic.name.removeprefix(self._old_prefix)
        return None if name == "offsets" else self._config.node.internal(name)

    def _copy(self, file: TopicFile, name: str, retention: Retention, replicas: int | None) -> None:
        """Nothing else writes to it yet, and there are no transactions, so offsets have no gaps."""
        saved, log = file.topic, self._log
        log.delete_topic(name)
        # The records keep their times.
        settings = saved.settings | {_TIME_TYPE: "CreateTime"}
        if saved.role == "internal":
            topic = log.create_topic(name, saved.partitions, replicas=replicas, config=settings)
        else:
            topic = retention.create_topic(name, saved.partitions, replicas, settings)
        limit = {"message.max.bytes": saved.settings.get("max.message.bytes", "1000000")}
        options, count = limit | Limits.of(saved.settings).producer_options, 0
        with closing(log.producer(options=options)) as producer:
            for run in file.runs():
                values, count = run.values(), count + len(run)
                if saved.unread_from:
                    values = [without_position(value or b"") for value in values]
                place, times, headers = run.record(0).partition, run.timestamps(), run.headers()
                producer.send(
                    name,
                    values,
                    run.keys(),
                    partition=place,
                    timestamps=times,
                    headers=headers if any(headers) else None,
                )
            producer.flush()
        if sum(log.ends(partitions_of(topic), uncommitted=True).values()) != count:
            hint = "stop its producers, and start the node again"
            raise Unavailable(f"the topic {name} was written while it was restored", hint=hint)
        if saved.settings.get(_TIME_TYPE, "CreateTime") != "CreateTime":
            log.configure(name, {_TIME_TYPE: saved.settings[_TIME_TYPE]})
        if not saved.has_records:
            logger.warning("the topic %s is gone, and the backup left out its records", name)
        elif saved.role == "result" and name != saved.name:
            logger.warning("the results in the topic %s now go to its copy %s", saved.name, name)

    def _seed_replicas(self, commands: str) -> None:
        """Whichever node comes first, it finds that its tables exist and must be copied."""
        node, log = self._config.node, self._log
        offsets = self._files[self._old_prefix + "offsets"].records()
        copy_positions(log, node.internal("offsets"), offsets, self.relocated)
        with (
            closing(ZooKeeper(self._config, commands, required=True)) as zookeeper,
            closing(ZnodeCopies(log, node.internal("znodes"), commands)) as copies,
        ):
            groups = Groups(zookeeper, copies, _ORIGIN, lambda _: ())
            for shard, _ in self._service.nodes:
                path = shard_folder(self._folder, shard) / "cluster.sqlite"
                with closing(LocalState(path)) as state:
                    memberships, tables = state.all(Membership), state.all(Applied)
                ids = {id: id for id in tables}
                for id, known in memberships.items():
                    if known.group and not known.gone:
                        groups.declare(known.key, known.group)
                        ids[id] = known.group.id
                for id in tables:
                    begin_restored_topic(log, node, ids[id])

    def _catalog_command(self) -> bytes:
        change = msgspec.Raw(encode_change(_with_topics(self._service.catalog, self._names)))
        starts = {id: tuple(map(self._start, each)) for id, each in self._service.starts.items()}
        return msgspec.json.encode(StreamingCommand("service/restore", change, starts))

    def _start(self, start: Start) -> Start:
        moved = [
            self.relocated(Partition(start.topic, number), (start.identity, offset))
            for number, offset in enumerate(start.offsets)
        ]
        partition, (identity, _) = moved[0]
        return Start(partition.topic, identity, tuple(offset for _, (_, offset) in moved))

    def _feed_commands(self) -> Iterator[bytes]:
        """A HaKafka table that reads a query's results follows them to their copy."""
        texts = {}
        for feed in self._service.feeds:
            topics = [
                self.relocated(Partition(name, 0), (identity, 0))[0].topic
                for name, identity in feed.topics.items()
            ]
            if topics != list(feed.topics):
                setting = f"kafka_topic_list = {literal(','.join(topics))}"
                texts[feed.table] = f"ALTER TABLE {feed.table.sql} MODIFY SETTING {setting}"
        with closing(Reports(self._log, self._config.node.internal("command-reports"))) as reports:
            # Reports count commands from 1, and the catalog's comes before these.
            for number, text in enumerate(texts.values(), self._service.commands + 2):
                reports.post(Report(number, _ORIGIN, "", (), 0, is_origin=True))
                command = ColumnarCommand(
                    id=uuid4().hex,
                    origin=_ORIGIN,
                    text=encode(text),
                    database="default",
                    settings={},
                    parameters={},
                )
                yield msgspec.json.encode(command)


def _with_topics(value: Any, names: Mapping[str, str]) -> Any:
    """A part of a stored plan, with other topics for its streams and tables."""
    if type(value) is tuple:
        return tuple(_with_topics(item, names) for item in value)
    if not isinstance(value, Struct):
        return value
    fields = {name: _with_topics(getattr(value, name), names) for name in value.__struct_fields__}
    if isinstance(value, Source | Envelope):
        fields["topic"] = names.get(value.topic, value.topic)
    return replace(value, **fields)
