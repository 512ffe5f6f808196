"""The first start of a node from a backup that was taken on Kafka. Each step is safe to repeat.

Under the service id of the backup, the node takes its shard's tables and catches up with all that
has happened since. Under a new one, the first node to claim the service seeds it for all.
"""

import logging
import shutil
import time
from contextlib import closing
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from tailrace.cluster.membership.groups import Membership
from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.progress import Progress
from tailrace.cluster.replication.replicas import RESTORED_OFFSET
from tailrace.cluster.replication.table import Applied
from tailrace.cluster.stored import LocalState, pack, unpack
from tailrace.config import Config
from tailrace.delivery.committing.single_node import Journal
from tailrace.engine.backup import contents
from tailrace.engine.backup.contents import Service
from tailrace.engine.backup.seeding import Seeding, name_topics
from tailrace.errors import ConfigError
from tailrace.log import Follower, Log, Partition
from tailrace.log.interface import KEEP_FOREVER
from tailrace.sources.starts import source_topic
from tailrace.warehouse.store import sync_path

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


class _Claim(Struct, frozen=True, tag="claim"):
    backup: str
    node: NodeName
    names: dict[str, str]
    """Those of the first claim count."""


class _Seeded(Struct, frozen=True, tag="seeded"):
    pass


class _Claims:
    """The topic that says from which backup a service was started, and by whom."""

    def __init__(self, config: Config, log: Log) -> None:
        self.topic = config.node.internal("restore")
        self._log = log

    def read(self) -> tuple[list[_Claim], bool]:
        """The claims in their order, and whether the service has been seeded."""
        if not self._log.topic(self.topic):
            return [], False
        partition = Partition(self.topic, 0)
        with closing(Follower(self._log, {partition: 0})) as follower:
            batches = list(follower.read_to(self._log.ends([partition])))
        values = [value for batch in batches for value in batch.values()]
        read: list[object] = [unpack(v, _Claim | _Seeded, self.topic) for v in values]
        return [each for each in read if isinstance(each, _Claim)], _Seeded() in read

    def add(self, record: _Claim | _Seeded) -> None:
        self._log.create_topic(self.topic, 1, config=KEEP_FOREVER)
        with closing(self._log.producer()) as producer:
            producer.send(self.topic, [pack(record)], partition=0)
            producer.flush()

    def await_seeding(self) -> None:
        claims, seeded = self.read()
        if claims and not seeded:
            logger.warning("waiting for %s to restore the service's topics", claims[0].node)
            while not self.read()[1]:
                time.sleep(_POLL_SECONDS)


def finish_restore(config: Config, log: Log) -> None:
    """Any node that starts calls it, since none may join a service that is half seeded."""
    node = config.node
    folder, claims = node.data_dir / contents.FOLDER, _Claims(config, log)
    if folder.exists() and not (node.data_dir / "warehouse").exists():
        service = contents.load_service(folder)
        _check_settings(service, config)
        commands = log.topic(node.internal("commands"))
        saved = {topic.name: topic.identity for topic in service.topics}
        if commands and saved.get(commands.name) == commands.identity:
            _check_same_node(service, config)
            _take_shard(folder, config, None, "")
        else:
            names = _claim(service, config, log, claims, is_in_use=commands is not None)
            seeding = Seeding(folder, service, names, config, log)
            _seed(seeding, config, claims)
            identity = source_topic(log, node.internal("commands")).identity
            _take_shard(folder, config, seeding, identity)
    elif node.bootstrap_servers:
        claims.await_seeding()
    shutil.rmtree(folder, ignore_errors=True)


def _check_settings(service: Service, config: Config) -> None:
    node, shards = config.node, [each.shard for each in service.nodes]
    if not node.bootstrap_servers:
        raise ConfigError("this backup was taken on Kafka", hint="set --bootstrap-servers")
    if service.replicated != bool(node.zookeeper):
        how = "with" if service.replicated else "without"
        raise ConfigError(f"this backup was taken {how} --zookeeper, so start the node {how} it")
    if node.shard not in shards:
        listed = ", ".join(map(str, shards))
        raise ConfigError(f"this backup has no shard {node.shard}", hint=f"it has {listed}")


def _check_same_node(service: Service, config: Config) -> None:
    """Tables without replicas have topics too, which two nodes must not share."""
    node = config.node
    giver = next(each for each in service.nodes if each.shard == node.shard)
    if service.replicated and giver.replica != node.replica:
        raise ConfigError(
            f"under its own service id, this backup can only take the place of {giver}",
            hint="a further replica starts with an empty data directory",
        )


def _claim(
    service: Service, config: Config, log: Log, claims: _Claims, *, is_in_use: bool
) -> dict[str, str]:
    own = NodeName(config.node.shard, config.node.replica)
    found, _ = claims.read()
    if found[0].backup == service.id if found else not is_in_use:
        try:
            names = {} if found else name_topics(service, config, log)
        except ConfigError:
            # The names are taken if another node has just claimed the service.
            if not claims.read()[0]:
                raise
            names = {}
        claims.add(_Claim(service.id, own, names))
        found, _ = claims.read()
    if not found or found[0].backup != service.id:
        raise ConfigError(
            f"the service id '{config.node.service_id}' is in use, and not by this backup",
            hint="give the restored nodes a new --service-id",
        )
    first = next(c.node for c in found if c.backup == service.id and c.node.shard == own.shard)
    if service.replicated and first != own:
        raise ConfigError(
            f"{first} has been restored from this backup",
            hint="a further replica starts with an empty data directory, and copies the tables",
        )
    return found[0].names


def _seed(seeding: Seeding, config: Config, claims: _Claims) -> None:
    found, seeded = claims.read()
    if not seeded and found[0].node == (config.node.shard, config.node.replica):
        seeding.run()
        claims.add(_Seeded())
    claims.await_seeding()


def _take_shard(folder: Path, config: Config, seeding: Seeding | None, commands: str) -> None:
    """The tables are moved last, which shows that all else is in place."""
    data, shard = config.node.data_dir, contents.shard_folder(folder, config.node.shard)
    for database in shard.glob("*.sqlite"):
        (data / f"{database.name}-journal").unlink(missing_ok=True)
        shutil.copy(database, data)
        sync_path(data / database.name)
    if seeding:
        with closing(Journal(data / "ingestion.sqlite")) as journal:
            journal.relocate(seeding.relocated)
        with closing(LocalState(data / "cluster.sqlite")) as state:
            _join_new_service(state, commands)
    sync_path(data)
    (shard / "warehouse").rename(data / "warehouse")
    sync_path(data)


def _join_new_service(state: LocalState, commands: str) -> None:
    done = 0
    for key, progress in state.all(Progress).items():
        state.put(key, replace(progress, log=commands))
        done = progress.command
    for id, applied in state.all(Applied).items():
        # Replicas that replay the earlier commands must neither hold it nor copy it before then.
        state.put(id, replace(applied, offset=RESTORED_OFFSET, command=done, pending=()))
    for id, known in state.all(Membership).items():
        state.put(id, replace(known, group=None))
