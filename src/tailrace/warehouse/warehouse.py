"""A node's columnar tables: chDB's data directory, and the catalog of what it holds."""

from typing import Self

from tailrace.config import Config
from tailrace.warehouse.catalog import unique
from tailrace.warehouse.catalog.definitions import Definitions
from tailrace.warehouse.catalog.snapshot import Catalog
from tailrace.warehouse.guard.check import Guard
from tailrace.warehouse.incomplete import Incomplete
from tailrace.warehouse.names import TableName
from tailrace.warehouse.refreshes import Refreshes
from tailrace.warehouse.store import Store
from tailrace.warehouse.syntax.parser import Parser


class Warehouse:
    """Thread-safe. Users' statements reach it through an `Executor`."""

    def __init__(self, config: Config, store: Store) -> None:
        self.config = config
        self.store = store
        self.parser = Parser(store)
        macros = {"cluster": config.cluster.name, **config.node.all_macros}
        self.definitions = Definitions(store, self.parser, macros)
        self.guard = Guard(self.definitions.connection, self.parser, config)
        self.incomplete = Incomplete(self.definitions, self.parser)
        self.refreshes = Refreshes(store, self.definitions, self.incomplete)
        unique.catch_up_sequence(self.definitions.connection, self.catalog)

    @classmethod
    def open(cls, config: Config) -> Self:
        store = Store(
            config.node.data_dir / "warehouse", loads_views_stopped=bool(config.node.zookeeper)
        )
        try:
            return cls(config, store)
        except BaseException:
            store.close()
            raise

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def catalog(self) -> Catalog:
        return self.definitions.catalog

    def exists(self, name: str, database: str = "default") -> bool:
        table = TableName(database, name)
        return table in self.catalog.tables and not table.hidden

    def views_over(self, stream: str) -> list[str]:
        """The names of the views that read `streams.<stream>`."""
        views = self.catalog.stream_views
        return sorted(str(v.name) for v in views if v.stream and v.stream.name == stream)
