"""Works out each feed's definition from the catalogs, and refuses those that cannot work."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial

from tailrace.config import Config
from tailrace.delivery import dead_letters
from tailrace.delivery.definition.settings import FORMAT_SETTING, Subscription, TableSettings
from tailrace.delivery.definition.spec import FeedName, FeedSpec
from tailrace.delivery.mirroring import mirrored_key
from tailrace.delivery.reading.opening import Readers
from tailrace.delivery.reading.streams import Sources, StreamReader
from tailrace.errors import ConfigError, NotFound, Rejected
from tailrace.formats import Registry
from tailrace.log import open_brokers
from tailrace.warehouse.catalog.snapshot import Catalog, DistributedTable, KafkaTable, View
from tailrace.warehouse.names import TableName, literal
from tailrace.warehouse.staging.graph import Graph, graph_below, input_columns, virtual_columns
from tailrace.warehouse.staging.loading import computed_from
from tailrace.warehouse.store import SettingValue
from tailrace.warehouse.warehouse import Warehouse

# With the time that a block takes to land, a change shows within a second.
_STREAM_FLUSH_MS = 250
_LETTERS = FeedName("dead-letters", TableName("system", "dead_letters"), "internal")


class SpecBuilder:
    def __init__(
        self, config: Config, warehouse: Warehouse, registry: Registry, sources: Sources
    ) -> None:
        self._config = config
        self._warehouse = warehouse
        self._registry = registry
        self._sources = sources
        folder = config.ingestion.schema_folder or config.node.data_dir / "format_schemas"
        self._readers = Readers(warehouse.store, registry, folder)

    def feeds(self) -> dict[FeedName, Callable[[], FeedSpec]]:
        """Every feed, with a function that gives its definition or says what is wrong with it."""
        catalog = self._warehouse.catalog
        statements = self._statements(catalog)

        def described(spec: Callable[[], FeedSpec]) -> FeedSpec:
            found = spec()
            shapes = [statements.get(table.id) for table in found.graph.reached]
            return replace(found, details=(found.details, shapes))

        specs = {_LETTERS: self._of_letters}
        for table in catalog.kafka_tables:
            specs[_name_of(table)] = partial(self._of_table, table, catalog)
        for view in catalog.stream_views:
            specs[_name_of(view)] = partial(self._of_view, view, catalog)
        return {feed: partial(described, spec) for feed, spec in specs.items()}

    def _of_table(self, table: KafkaTable, catalog: Catalog) -> FeedSpec:
        settings = TableSettings(table.settings, self._config)
        graph = graph_below(table.name, catalog)
        encoding = settings.encoding()
        with_defaults = [column.name for column in table.columns if column.default_expression]
        reader = partial(self._readers.open, encoding, input_columns(table), with_defaults)
        return FeedSpec(_name_of(table), settings.subscription(), graph, reader, encoding)

    def check_table(self, table: KafkaTable) -> FeedSpec:
        """The feed that a new or altered table would have."""
        settings = TableSettings(table.settings, self._config)
        settings.check_names(self._format_settings)
        check_with_guard(self._warehouse, settings.encoding().settings)
        catalog = self._warehouse.catalog
        spec = self._of_table(table, replace(catalog, tables={**catalog.tables, table.name: table}))
        spec.open_reader()
        late = computed_from(table, virtual_columns(table))
        if early := [name for name, _ in input_columns(table) if name in late]:
            raise Rejected(
                f"the default of {early[0]} cannot use a virtual column",
                hint="make it MATERIALIZED",
            )
        try:
            # With no brokers, librdkafka checks the options and connects to nothing.
            log = open_brokers("", {**spec.subscription.options, "log_level": "0"})
            log.consumer(spec.subscription.group).close()
            log.close()
        except ConfigError as error:
            raise Rejected(error.message) from None
        return spec

    def joined_by(self, view: View, catalog: Catalog) -> list[FeedSpec]:
        """The feeds whose rows would pass through a new or altered view."""
        tables = [t for t in catalog.kafka_tables if view.source in catalog.downstream(t.name)]
        views = [v for v in catalog.stream_views if view.source in catalog.downstream(v.source)]
        return [
            *(self._of_table(table, catalog) for table in tables),
            *(self._of_view(root, catalog) for root in views),
        ]

    def _of_view(self, view: View, catalog: Catalog) -> FeedSpec:
        assert view.stream is not None
        if (source := self._sources.source(view.stream.name)) is None:
            raise NotFound(f"there is no stream or table {view.stream.name}")
        graph = graph_below(view.source, catalog)
        if source.kind == "TABLE":
            key = mirrored_key(view, source, catalog, self._changing_functions)
            graph = replace(graph, mirrored_key=key)
        subscription = Subscription(topics=(source.topic,), flush_interval_ms=_STREAM_FLUSH_MS)
        reader = partial(StreamReader, source, view.stream.columns, self._registry, self._sources)
        spec = FeedSpec(_name_of(view), subscription, graph, reader, source)
        return replace(spec, open_shard_reader=reader) if source.kind == "TABLE" else spec

    def _of_letters(self) -> FeedSpec:
        topics = (self._config.node.internal("dead-letters"),)
        subscription = Subscription(topics=topics, flush_interval_ms=_STREAM_FLUSH_MS)
        graph = Graph({dead_letters.STORED: dead_letters.TABLE})
        return FeedSpec(_LETTERS, subscription, graph, dead_letters.LetterReader)

    def _statements(self, catalog: Catalog) -> dict[str, str]:
        """A table's indexes, constraints and settings shape its parts, and only this has them."""
        sources = [table.name for table in catalog.kafka_tables]
        sources += (view.source for view in catalog.stream_views)
        sources += (t.remote for t in catalog.tables.values() if isinstance(t, DistributedTable))
        if not (names := {table.name for s in sources for table in catalog.downstream(s)}):
            return {}
        with self._warehouse.store.connect({"max_query_size": 1 << 26}) as connection:
            found = connection.rows(
                "SELECT uuid, create_table_query FROM system.tables "
                f"WHERE name IN ({', '.join(map(literal, names))})"
            )
        return {row[0]: row[1] for row in found}

    @cached_property
    def _format_settings(self) -> set[str]:
        return self._names(
            f"SELECT name FROM system.settings WHERE match(name, '{FORMAT_SETTING}')"
        )

    @cached_property
    def _changing_functions(self) -> set[str]:
        return self._names("SELECT lower(name) FROM system.functions WHERE deterministic = 0")

    def _names(self, sql: str) -> set[str]:
        with self._warehouse.store.connect() as connection:
            return {name for (name,) in connection.rows(sql)}


def check_with_guard(warehouse: Warehouse, settings: Mapping[str, SettingValue]) -> None:
    """Format settings must be ones that a query may set, with values that ClickHouse takes."""
    checked = {name: warehouse.guard.settings.checked(name, v) for name, v in settings.items()}
    warehouse.store.connect(checked).close()


def _name_of(root: KafkaTable | View) -> FeedName:
    return FeedName(root.id, root.name, "view" if isinstance(root, View) else "table")
