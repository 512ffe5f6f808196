"""All of a node's ingestion: its feeds, kept in step with the catalogs, and their controls."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal

from tailrace.config import Config
from tailrace.delivery import dead_letters
from tailrace.delivery.committing.coordination import Commit, Coordination, Position, Positions
from tailrace.delivery.committing.single_node import Journal, SingleNode
from tailrace.delivery.consuming import offsets
from tailrace.delivery.consuming.ddl_lock import DdlLock, Halted
from tailrace.delivery.consuming.offsets import source_log
from tailrace.delivery.consuming.supervisor import STOP_SECONDS, Feed, Supervisor
from tailrace.delivery.consuming.writer import FeedContext
from tailrace.delivery.definition import connections
from tailrace.delivery.definition.builder import SpecBuilder
from tailrace.delivery.definition.spec import FeedName, FeedSpec
from tailrace.delivery.preview import peek
from tailrace.delivery.producing import TableProducer
from tailrace.delivery.reading.streams import Sources
from tailrace.delivery.replay import Replayed, discard, replay
from tailrace.delivery.status import (
    KAFKA_CONSUMERS,
    KAFKA_LOG,
    KAFKA_TABLES,
    MAX_EVENTS,
    Event,
    FeedStatus,
)
from tailrace.errors import Rejected, TailraceError, Unavailable, did_you_mean
from tailrace.formats import Registry
from tailrace.log import Log, Partition
from tailrace.runtime.queries import create_dead_letter_topic
from tailrace.warehouse.catalog.snapshot import Catalog, KafkaTable, View
from tailrace.warehouse.external import Control, ExternalTables, LiveTable, TableSink
from tailrace.warehouse.names import TableName
from tailrace.warehouse.staging.stage import reset_staging
from tailrace.warehouse.store import Connection, SettingValue
from tailrace.warehouse.warehouse import Warehouse

# How long CREATE waits for the brokers to give a starting point. After that it is taken later.
_STARTING_POINT_SECONDS = 5.0


class Ingestion:
    """Thread-safe. It is the executor's `Consumption`. Only replicas pass a `coordination`."""

    def __init__(
        self,
        config: Config,
        log: Log,
        warehouse: Warehouse,
        registry: Registry,
        sources: Sources,
        coordination: Coordination | None = None,
    ) -> None:
        self._config = config
        self._log = log
        self._warehouse = warehouse
        self._specs = SpecBuilder(config, warehouse, registry, sources)
        self._producer = TableProducer(config, log)
        self._feeds: dict[str, Feed] = {}
        self._events: deque[Event] = deque(maxlen=MAX_EVENTS)
        self._running = False
        self._journal = Journal(config.node.data_dir / "ingestion.sqlite")
        reset_staging(warehouse.store)
        with warehouse.store.connect() as connection:
            dead_letters.create_tables(connection, config.ingestion.dead_letter_days)
        self._ddl_lock = DdlLock()
        self.coordination = coordination or SingleNode(self._journal, warehouse.store)
        self.system_tables: ExternalTables = {
            "dead_letters": dead_letters.VISIBLE,
            "kafka_tables": LiveTable(KAFKA_TABLES, self._table_rows),
            "kafka_consumers": LiveTable(KAFKA_CONSUMERS, self._consumer_rows),
            "kafka_log": LiveTable(KAFKA_LOG, self._events.copy),
        }

    def start(self) -> None:
        create_dead_letter_topic(self._log, self._config)
        with self._ddl_lock.exclusive():
            self.coordination.settle()
            self._running = True
            self._reconcile()

    def close(self) -> None:
        with self._ddl_lock.exclusive():
            self._running = False
            feeds, self._feeds = list(self._feeds.values()), {}
            for feed in feeds:
                feed.halt()
        _wait([feed.supervisor.join for feed in feeds if feed.supervisor], STOP_SECONDS)
        self._journal.close()

    def refresh(self) -> None:
        """Follows a change in the catalog of streams and tables."""
        if self._warehouse.catalog.stream_views:
            with self.changing():
                pass

    def status(self) -> list[FeedStatus]:
        feeds = [feed for feed in self._feeds.values() if feed.name.kind != "internal"]
        return [feed.status() for feed in sorted(feeds, key=lambda feed: feed.name.name)]

    def topics_read(self) -> dict[TableName, dict[str, str]]:
        """For each HaKafka table, the identity of each of its topics, or nothing if unknown."""
        read = {}
        for feed in self._feeds.values():
            if feed.name.kind == "table" and (context := feed.context):
                known = {p.topic: at.identity for p, at in context.committer.stored().items()}
                topics = context.spec.subscription.topics
                read[feed.name.name] = {topic: known.get(topic, "") for topic in topics}
        return read

    def replay(self, database: str, table: str, cause: str | None = None) -> Replayed:
        queries = (
            "a streaming query's dead letters cannot be replayed, since its state has moved on: "
            "produce the corrected messages to its source topic"
        )
        feed = self._feed(TableName(database, table), queries)
        with feed.replaying:
            context, supervisor = feed.working_context(), feed.supervisor
            assert supervisor is not None
            try:
                return replay(context, supervisor.halted, self._log, cause)
            except Halted:
                raise Unavailable(f"{table} changed during the replay; run it again") from None

    def discard(self, name: TableName) -> None:
        """The name may also be that of a query, a stream or a table, which have no database."""
        self.discard_sources([str(name), name.name, name.name.upper()])

    def discard_sources(self, sources: list[str], cause: str | None = None) -> None:
        feed = next(feed for feed in self._feeds.values() if feed.name.kind == "internal")
        with feed.replaying:
            context, supervisor = feed.working_context(), feed.supervisor
            assert supervisor is not None
            try:
                discard(context, supervisor.halted, sources, cause)
            except Halted:
                raise Unavailable("the node is stopping; run it again") from None

    def validate_table(self, table: KafkaTable) -> None:
        spec = self._specs.check_table(table)
        self.coordination.validate(spec.subscription, spec.graph)

    def validate_view(self, view: View, catalog: Catalog) -> None:
        for spec in self._specs.joined_by(view, catalog):
            if spec.feed.kind == "table":
                self.coordination.validate(spec.subscription, spec.graph)

    def masked(self, settings: Mapping[str, SettingValue]) -> Mapping[str, SettingValue]:
        return connections.masked(settings)

    @contextmanager
    def changing(self) -> Iterator[None]:
        with self._ddl_lock.exclusive():
            self.coordination.settle()
            before = self._feeds
            try:
                yield
            finally:
                self._reconcile()
            after = self._feeds
        # A dropped table leaves its group with its last offsets, and a new one gets its first.
        gone = [feed.supervisor for id, feed in before.items() if id not in after]
        new = [feed.supervisor for id, feed in after.items() if id not in before]
        _wait([supervisor.join for supervisor in gone if supervisor], STOP_SECONDS)
        _wait(
            [supervisor.has_starting_point.wait for supervisor in new if supervisor],
            _STARTING_POINT_SECONDS,
        )

    def control(self, control: Control) -> None:
        if control.action == "replay":
            self.replay(*control.table)
        elif control.action == "discard":
            self.discard(control.table)
        elif control.action == "reset":
            assert control.position is not None
            self._reset(self._feed(control.table), control.position)
        elif not self._running:
            # A node runs the commands that it has missed before it starts.
            table = self._warehouse.catalog.table(control.table)
            self._journal.switch(table.id, on=control.action != "stop")
        else:
            self._switch(self._feed(control.table), control.action)

    def sink(self, table: KafkaTable) -> TableSink:
        return self._producer.sink(table)

    def peek(self, table: KafkaTable, limit: int | None, connection: Connection, into: str) -> None:
        peek(self._feed(table.name).working_context(), self._log, limit, connection, into)

    def _switch(self, feed: Feed, action: str) -> None:
        on, previous = action != "stop", feed.supervisor
        with self.changing():
            if on == feed.on and action != "restart":
                return
            self._journal.switch(feed.name.id, on=on)
            feed.on = on
            feed.halt()
        if previous:
            previous.join(STOP_SECONDS)

    def _reset(self, feed: Feed, where: Literal["earliest", "latest"] | int) -> None:
        subscription = feed.working_context().spec.subscription
        with source_log(subscription, self._log) as log:
            positions = offsets.located(log, offsets.look_up(log, subscription), where)
        with self.changing():
            if feed.working_context().spec.subscription != subscription:
                raise Unavailable(f"{feed.name.name} changed during the reset; run it again")
            for each in (feed, *self._siblings(feed)):
                context = each.working_context()
                topics = context.spec.subscription.topics
                own = {p: position for p, position in positions.items() if p.topic in topics}
                each.halt()
                context.committer.commit(Commit(after=own, resets=True))
        if subscription.group and not (feed.on and feed.working_context().spec.has_targets):
            # No consumer is there to copy them to the group.
            with suppress(TailraceError), source_log(subscription, self._log) as log:
                offsets.copy_to_group(log, subscription, positions)

    def _feed(self, name: TableName, hint: str | None = None) -> Feed:
        feeds = {
            feed.name.name: feed for feed in self._feeds.values() if feed.name.kind != "internal"
        }
        if name not in feeds:
            raise Rejected(
                f"{name} is not a HaKafka table, nor a view over a stream or a table",
                hint=hint or did_you_mean(str(name), map(str, feeds)),
            )
        return feeds[name]

    def _reconcile(self) -> None:
        """Restarts the feeds that are halted or have a new definition. It holds the DDL lock."""
        self.coordination.follow()
        if not self._running:
            return
        try:
            wanted = self._specs.feeds()
        except TailraceError as error:
            # A feed that went on might make parts of a shape that its tables no longer have.
            for feed in self._feeds.values():
                feed.halt()
                feed.report.failed("definition", error)
            return
        previous = self._feeds
        self._feeds = {name.id: previous.get(name.id) or self._new_feed(name) for name in wanted}
        # Their offsets stay stored, since a table that was only detached may come back.
        for id in previous.keys() - self._feeds.keys():
            previous[id].halt()
        for name, describe in wanted.items():
            self._define(self._feeds[name.id], name, describe)

    def _new_feed(self, name: FeedName) -> Feed:
        return Feed(name, self._events, on=self._journal.is_on(name.id))

    def _define(self, feed: Feed, name: FeedName, describe: Callable[[], FeedSpec]) -> None:
        feed.report.feed = name
        try:
            spec = self.coordination.placed(describe())
        except TailraceError as error:
            feed.halt()
            feed.report.failed("definition", error)
            return
        if feed.context and feed.context.spec == spec:
            return
        feed.halt()
        feed.report.clear()
        context = FeedContext(
            spec, self._warehouse, self._ddl_lock, self.coordination.committer(spec), feed.report
        )
        siblings = partial(self._sibling_positions, feed)
        feed.supervisor = Supervisor(
            context, self._log, self.coordination, siblings, on=feed.on, after=feed.supervisor
        )

    def _siblings(self, feed: Feed) -> list[Feed]:
        """The other tables in its consumer group, among which partitions move."""
        group = feed.shared_group
        return [
            f for f in self._feeds.values() if f is not feed and group and f.shared_group == group
        ]

    def _sibling_positions(self, feed: Feed) -> Positions:
        furthest: dict[Partition, Position] = {}
        for context in filter(None, (sibling.context for sibling in self._siblings(feed))):
            for partition, position in context.committer.stored().items():
                furthest[partition] = max(position, furthest.get(partition, position))
        return furthest

    def _consumer_rows(self) -> list[Sequence[object]]:
        return [status.consumers_row() for status in self.status() if status.kind == "table"]

    def _table_rows(self) -> list[Sequence[object]]:
        return [status.row() for status in self.status()]


def _wait(waits: Sequence[Callable[[float], object]], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for wait in waits:
        wait(max(0.0, deadline - time.monotonic()))
