"""The engine: opens a node's parts in order, and is the one door to them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from hashlib import sha256
from itertools import islice
from typing import Self

from tailrace.cluster.rpc.network import Network
from tailrace.cluster.rpc.shards import Shards
from tailrace.config import Config
from tailrace.delivery.ingestion import Ingestion
from tailrace.engine.bridge import Bridge
from tailrace.engine.clustering import Clustering
from tailrace.engine.definitions import Definitions
from tailrace.engine.directory import DataDirectory
from tailrace.engine.nodes import clusters_table, query_lags
from tailrace.engine.query_log import QueryLog, Shape
from tailrace.engine.results import Entity, Result, StatementFailed
from tailrace.engine.scripts import Scripts
from tailrace.engine.services import Parts
from tailrace.engine.session import Session
from tailrace.engine.streaming import Streaming
from tailrace.engine.writing import Inserter, Writer
from tailrace.errors import Rejected, TailraceError
from tailrace.formats import open_registry
from tailrace.functions import load_registry
from tailrace.log import open_log
from tailrace.plan.catalog import Catalog
from tailrace.plan.inserts import insertable
from tailrace.query.cursor import Cursor
from tailrace.query.pull.lookups import Lookups
from tailrace.query.queries import Queries
from tailrace.runtime.queries import create_dead_letter_topic
from tailrace.runtime.supervisor import Supervisor
from tailrace.sql.parser import parse_name
from tailrace.sql.script import split
from tailrace.warehouse.warehouse import Warehouse


class Engine:
    """Its methods block unless they say otherwise, and are safe from any thread."""

    @classmethod
    def open(cls, config: Config) -> Self:
        with ExitStack() as stack:
            engine = cls(config, stack)
            engine._closing = stack.pop_all()
        return engine

    def __init__(self, config: Config, stack: ExitStack) -> None:
        self.config = config
        self._closing = stack
        stack.enter_context(closing(DataDirectory(config.node)))
        self.parts = self._open_streaming(stack)
        query_log = stack.enter_context(closing(_open_query_log(config)))
        self._streaming = Streaming(self.parts, query_log, self._lookups)
        self.warehouse = stack.enter_context(Warehouse.open(config))
        self._scripts = Scripts(self.parts, self._streaming, self.warehouse)
        bridge = Bridge(self.parts, query_log)
        bridge.install(self.warehouse.hooks)
        self.warehouse.hooks.system_tables["clusters"] = clusters_table(config, self.peers.members)
        # What replicates closes after what consumes, so that the last blocks can commit.
        replication = stack.enter_context(ExitStack())
        self.ingestion = Ingestion(config, self.log, self.warehouse, self.registry, bridge.source)
        stack.callback(self.ingestion.close)
        self.clustering = Clustering(
            self.parts, self.warehouse, self.ingestion, self.peers, replication
        )
        Shards(self.warehouse, self.peers, self.clustering.require_current).install()
        self._start(stack)

    def _open_streaming(self, stack: ExitStack) -> Parts:
        config, node = self.config, self.config.node
        functions = load_registry(config.language.functions_module)
        self.log = log = stack.enter_context(closing(open_log(node)))
        self.peers = stack.enter_context(closing(Network(config, log)))
        create_dead_letter_topic(log, config)
        self.registry = schemas = stack.enter_context(closing(open_registry(config, log)))
        supervisor = stack.enter_context(closing(Supervisor(config, log)))
        queries = Queries(config.queries, log, schemas, functions, node.data_dir / "views")
        stack.callback(queries.close)
        self._lookups: Lookups[Shape] = Lookups(queries)
        queries.owners.join(self.peers, forward=not config.cluster.standby_reads)
        self.peers.members.changed = self._lookups.forget
        self.peers.members.lags = partial(query_lags, supervisor)
        writer_id = node.internal(f"inserts-{node.shard}-{node.replica}")
        writer = stack.enter_context(closing(Writer(log, writer_id, self._lookups.forget)))
        definitions = Definitions(config, log, schemas, functions, supervisor)
        stack.callback(definitions.commands.close)
        return Parts(config, log, schemas, functions, supervisor, definitions, queries, writer)

    def _start(self, stack: ExitStack) -> None:
        definitions = self.parts.definitions
        definitions.commands.catch_up()
        self.ingestion.start()
        definitions.readers = self.ingestion.readers_of
        definitions.changed = self._catalog_changed
        self._catalog_changed(definitions.catalog)
        definitions.commands.start()
        stack.callback(definitions.commands.stop)
        self.clustering.start()
        stack.callback(self.clustering.stop)

    def _catalog_changed(self, catalog: Catalog) -> None:
        self._lookups.forget()
        self.parts.queries.keep_only(catalog.sources)
        self.ingestion.refresh()

    def close(self) -> None:
        """Ends push queries, commits what is under way, and frees the data directory."""
        self._closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def catalog(self) -> Catalog:
        return self.parts.catalog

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

    def lookup(self, text: str, session: Session) -> Cursor | None:
        """Answers a repeated lookup by key without blocking. On None, call `query`."""
        return self._streaming.lookup(text)

    def close_query(self, query_id: str, session: Session) -> None:
        self._streaming.close_query(query_id, session)

    def end_push_queries(self) -> None:
        self.parts.queries.stop_pushes()

    def inserter(self, name: str, session: Session) -> Inserter:
        session.require_admin("insert")
        self.parts.definitions.commands.catch_up()
        target = insertable(parse_name(name), self.catalog)
        return Inserter(target, self.registry, self.parts.writer)

    def produce(
        self,
        topic: str,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None,
        session: Session,
    ) -> None:
        """Writes all the messages or none. A missing topic is made, with one partition."""
        session.require_admin("produce")
        self.parts.writer.produce(topic, values, keys)

    def command_statuses(self) -> dict[str, str]:
        # A command that fails its checks never reaches the log.
        return dict.fromkeys(list(self.parts.definitions.command_ids), "SUCCESS")

    def health(self) -> dict[str, bool]:
        try:
            reachable = self.log.topic(self.config.node.internal("commands")) is not None
        except TailraceError:
            reachable = False
        following = self.parts.definitions.commands.error is None
        checks = {"metastore": True, "kafka": reachable, "commandRunner": following}
        return checks | {"membership": False} if self.peers.members.displaced else checks

    def cluster_id(self) -> str:
        """The same on all nodes that share definitions."""
        return sha256(self.parts.definitions.commands.identity.encode()).hexdigest()[:22]


def _open_query_log(config: Config) -> QueryLog:
    namespace = config.queries.log_namespace or config.node.service_id
    return QueryLog(config.node.data_dir / "query-log", namespace, config.queries.anonymize_log)
