"""The engine: builds a node's services in order, and runs statements for every front end."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from hashlib import sha256
from itertools import islice
from typing import Self

from tailrace import migrations
from tailrace.cluster.commands.execution import ColumnarCommand
from tailrace.cluster.commands.log import CommandLog, create_command_topic
from tailrace.cluster.rpc.network import Network
from tailrace.cluster.rpc.shards import read_shards, serve_shard
from tailrace.config import Config
from tailrace.delivery.ingestion import Ingestion
from tailrace.engine.backup.holding import Holds
from tailrace.engine.backup.restoring import finish_restore
from tailrace.engine.backup.taking import Snapshots
from tailrace.engine.bridge import Bridge
from tailrace.engine.clustering import Clustering
from tailrace.engine.columnar import Columnar
from tailrace.engine.definitions import Definitions
from tailrace.engine.directory import DataDirectory
from tailrace.engine.health import Health
from tailrace.engine.history import History, decode_command
from tailrace.engine.ksql.statements import PendingLookup, Streaming
from tailrace.engine.results import Entity, Result, StatementFailed
from tailrace.engine.scripts import Scripts
from tailrace.engine.services import Services
from tailrace.engine.session import Session
from tailrace.engine.writing import Inserter, Writer
from tailrace.errors import Rejected, TailraceError
from tailrace.formats import open_registry
from tailrace.functions import load_registry
from tailrace.log import Headers, open_log
from tailrace.log.retention import Retention
from tailrace.monitoring.expression_failures import FAILURE_COLUMNS, failure_rows
from tailrace.monitoring.query_log import QUERY_LOG_COLUMNS, QueryLog, Shape
from tailrace.monitoring.statuses import Statuses, query_lags
from tailrace.monitoring.visibility import letter_sources, writable_topics
from tailrace.plan.catalog import Catalog
from tailrace.plan.inserts import insertable
from tailrace.query.cursor import Cursor
from tailrace.query.lookups import Lookups
from tailrace.query.queries import Queries
from tailrace.rights import Rights, lacking
from tailrace.runtime.queries import create_dead_letter_topic
from tailrace.runtime.supervisor import Supervisor
from tailrace.sql.parser import parse_name
from tailrace.sql.script import split
from tailrace.warehouse.executor import Executor
from tailrace.warehouse.external import ExternalTables, LiveTable, Sourced
from tailrace.warehouse.warehouse import Warehouse


class Engine:
    """Its methods block unless they say otherwise, and are safe from any thread."""

    @classmethod
    def open(cls, config: Config) -> Self:
        stack = ExitStack()
        try:
            return cls(config, stack)
        except BaseException:
            stack.close()
            raise

    def __init__(self, config: Config, stack: ExitStack) -> None:
        """Each service is built from earlier ones, and `stack` closes them in reverse order."""
        self.config, self._closing, node = config, stack, config.node
        stack.enter_context(closing(DataDirectory(node)))
        functions = load_registry(config.language.functions_module)
        self.log = log = stack.enter_context(closing(open_log(node)))
        finish_restore(config, log)
        # Heartbeats need it, but it must close before they stop. It starts no worker yet.
        supervisor = Supervisor(config, log)
        self.peers = peers = Network(config, log, partial(query_lags, supervisor))
        stack.callback(peers.close)
        letters = create_dead_letter_topic(log, config).name
        self.registry = schemas = stack.enter_context(closing(open_registry(config, log)))
        stack.callback(supervisor.close)

        forward = not config.cluster.standby_reads
        queries = Queries(
            config.queries, log, schemas, functions, node.data_dir, peers, forward, letters
        )
        stack.callback(queries.close)
        self._lookups: Lookups[tuple[str, Shape]] = Lookups(queries)
        marks = node.internal("retention") if node.bootstrap_servers else None
        retention = Retention(log, marks, config.streaming.replication_factor or None)
        self.retention = stack.enter_context(closing(retention))
        writer_id = node.internal(f"inserts-{node.shard}-{node.replica}")
        writer = stack.enter_context(
            closing(Writer(log, retention, writer_id, self._lookups.forget))
        )
        query_log = stack.enter_context(closing(_open_query_log(config)))
        self.warehouse = warehouse = stack.enter_context(Warehouse.open(config))
        definitions = Definitions(
            config, log, retention, schemas, functions, supervisor, warehouse.views_over
        )

        topic = create_command_topic(log, node.internal("commands"))
        migrations.upgrade_queries(config, log, topic, peers.members)
        self.clustering = cluster = Clustering(warehouse, log, peers, topic.identity, stack)
        bridge = Bridge(definitions, queries, schemas, writer)
        self.ingestion = ingestion = Ingestion(
            config, log, warehouse, schemas, bridge, cluster.coordination
        )
        stack.callback(ingestion.close)
        statuses = Statuses(peers, supervisor, ingestion)
        system_tables = {
            **cluster.system_tables,
            **ingestion.system_tables,
            "query_log": LiveTable(QUERY_LOG_COLUMNS, query_log.rows),
            "expression_failures": LiveTable(
                FAILURE_COLUMNS, lambda: failure_rows(statuses.of_queries())
            ),
        }
        system_tables |= _by_source(system_tables, definitions, warehouse)
        shards = partial(read_shards, config, peers)
        warehouse.incomplete.watch(cluster.readiness)
        executor = Executor(warehouse, ingestion, bridge, system_tables, shards)
        stack.callback(executor.close)

        self._applier = applier = cluster.applier(executor)
        commands = stack.enter_context(closing(CommandLog(log, topic, self._apply, self._settle)))
        router = cluster.router(executor, commands, applier) if applier else None
        self.columnar = Columnar(executor, router, query_log)
        serve_shard(peers, warehouse, self.columnar.execute, cluster.require_current)
        self.services = Services(
            config,
            log,
            schemas,
            functions,
            supervisor,
            statuses,
            definitions,
            commands,
            queries,
            writer,
        )
        holds = Holds(self.services, self.columnar, ingestion, cluster, peers)
        self.snapshots = Snapshots(self.services, holds, peers)
        self._health = Health(self.services, warehouse)
        self._streaming = Streaming(
            self.services, query_log, self._lookups, peers.members, self.columnar
        )
        self._scripts = Scripts(self.services, self._streaming, self.columnar)

        commands.catch_up()
        ingestion.start()
        commands.start()
        cluster.start(ingestion)
        stack.callback(cluster.stop)
        stack.callback(holds.close)
        self.history = History(config, commands, cluster.reports, peers.members, warehouse.parser)
        stack.callback(self.history.close)
        self.history.start()

    def _apply(self, index: int, data: bytes) -> None:
        command = decode_command(data)
        if not isinstance(command, ColumnarCommand):
            self.services.definitions.apply(command)
        elif self._applier:
            self._applier.apply(index, command)

    def _settle(self) -> None:
        """Makes what runs on this node match the catalog, after a run of commands."""
        self.services.definitions.settle()
        self._lookups.forget()
        self.services.queries.keep_only(self.catalog.sources)
        self.ingestion.refresh()
        self.peers.members.note_commands(self.services.commands.accepted)

    def close(self) -> None:
        """Ends push queries, commits what is under way, and frees the data directory."""
        self._closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def catalog(self) -> Catalog:
        return self.services.catalog

    def execute(self, script: str, session: Session) -> Iterator[Result]:
        """Runs statements of either dialect, each when its result is asked for."""
        return self._scripts.run(script, session)

    def ksql(self, script: str, session: Session) -> list[Entity]:
        """Runs ksqlDB statements other than queries, and gives ksqlDB's answers."""
        entities: list[Entity] = []
        for piece in split(script):
            try:
                result = self._streaming.run(piece, script, session, query=False)
            except TailraceError as error:
                raise StatementFailed(error, piece.text, entities) from error
            if result.entity:
                entities.append(result.entity)
        return entities

    def query(self, text: str, session: Session) -> Cursor:
        """Opens one SELECT or PRINT of the ksqlDB dialect."""
        pieces = list(islice(split(text), 2))
        if len(pieces) != 1:
            raise Rejected("expected exactly one SELECT or PRINT statement")
        cursor = self._streaming.run(pieces[0], text, session, query=True).cursor
        assert cursor is not None
        return cursor

    def lookup(self, text: str, session: Session) -> Cursor | PendingLookup | None:
        """Answers a repeated lookup by key without blocking, or leaves it for `forward`.

        On None from either, call `query`.
        """
        return self._streaming.lookup(text, session)

    def forward(self, group: Sequence[PendingLookup]) -> Sequence[Cursor | None]:
        """Answers lookups of one `group` with one call to the node that keeps their keys."""
        return self._streaming.forward(group)

    def close_query(self, query_id: str, session: Session) -> None:
        self._streaming.close_query(query_id, session)

    def end_push_queries(self) -> None:
        self.services.queries.stop_pushes()

    def inserter(self, name: str, session: Session) -> Inserter:
        session.require_write(parse_name(name), "insert")
        self.services.commands.catch_up()
        target = insertable(parse_name(name), self.catalog)
        return Inserter(target, self.registry, self.services.writer)

    def produce(
        self,
        topic: str,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None,
        session: Session,
        headers: Sequence[Headers] | None = None,
    ) -> None:
        """Writes all the messages or none. A missing topic is made, with one partition."""
        self.require_producer(topic, session)
        self.services.writer.produce(topic, values, keys, headers)

    def require_producer(self, topic: str, session: Session) -> None:
        session.require_writer("produce messages")
        if session.read_only and topic not in writable_topics(self.catalog, session.rights):
            hint = "it needs the right to every stream and table over it, and there must be one"
            raise lacking("write", f"the topic {topic}", hint)

    def command_statuses(self, session: Session) -> dict[str, str]:
        session.rights.require_unlimited("list commands")
        # A command that fails its checks never reaches the log.
        return dict.fromkeys(list(self.services.definitions.command_ids), "SUCCESS")

    def health(self) -> dict[str, bool]:
        checks = self._health.checks()
        return checks | {"membership": False} if self.peers.members.displaced else checks

    def cluster_id(self) -> str:
        """The same on all nodes that share definitions."""
        return sha256(self.services.commands.identity.encode()).hexdigest()[:22]


def _by_source(
    tables: ExternalTables, definitions: Definitions, warehouse: Warehouse
) -> ExternalTables:
    """The system tables that quote messages."""

    def readable(rights: Rights) -> set[str]:
        return letter_sources(definitions.catalog, warehouse.catalog, rights)

    feeds = ("kafka_tables", "kafka_consumers", "kafka_log")
    columns = dict.fromkeys(feeds, "concat(database, '.', table)")
    columns |= {"dead_letters": "source", "expression_failures": "query_id"}
    return {
        name: Sourced(table, columns[name], readable)
        for name, table in tables.items()
        if name in columns and not isinstance(table, Sourced)
    }


def _open_query_log(config: Config) -> QueryLog:
    namespace = config.queries.log_namespace or config.node.service_id
    return QueryLog(config.node.data_dir / "query-log", namespace, config.queries.anonymize_log)
