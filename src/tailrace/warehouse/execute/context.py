"""Everything that running one statement needs."""

from dataclasses import dataclass

from tailrace.config import Config
from tailrace.errors import Unsupported
from tailrace.warehouse.catalog.definitions import Definitions
from tailrace.warehouse.catalog.show_create import ShowCreate
from tailrace.warehouse.catalog.snapshot import Catalog, Table
from tailrace.warehouse.execute.results import Result
from tailrace.warehouse.execute.running import Run
from tailrace.warehouse.execute.system_tables import SystemTables
from tailrace.warehouse.external import Consumption, ShardReader, Streams
from tailrace.warehouse.guard.check import Guard
from tailrace.warehouse.names import TableName
from tailrace.warehouse.syntax.parser import Parser
from tailrace.warehouse.syntax.statements import Statement
from tailrace.warehouse.syntax.trees import Tree, find


@dataclass(frozen=True, kw_only=True)
class Context:
    statement: Statement
    run: Run
    temporary: frozenset[str]
    """The session's temporary tables, which hide real ones of the same bare name."""
    config: Config
    parser: Parser
    guard: Guard
    consumption: Consumption
    streams: Streams
    read_shards: ShardReader
    definitions: Definitions
    show_create: ShowCreate
    system: SystemTables

    @property
    def catalog(self) -> Catalog:
        return self.definitions.catalog

    @property
    def database(self) -> str:
        return self.statement.database

    @property
    def format(self) -> str:
        return self.statement.format or self.run.request.default_format

    @property
    def name(self) -> TableName:
        """Of what the statement is about."""
        return self.statement.tables[0]

    @property
    def is_about_temporary(self) -> bool:
        tree = self.statement.tree
        named = len(self.statement.tables) == 1 and self.name.name in self.temporary
        is_new = tree["type"] == "CreateQuery"
        return bool(tree.get("is_temporary")) or (named and not is_new and not tree.get("database"))

    @property
    def table(self) -> Table | None:
        """What the statement is about, if the catalog has it."""
        if not self.statement.tables or self.is_about_temporary:
            return None
        return self.catalog.tables.get(self.name)

    def execute(self, tree: Tree) -> Result:
        # Wherever it stands, this engine leaves a data directory that chDB cannot open again.
        if any(node.get("engine", {}).get("name") == "Kafka" for node in find(tree, "Storage")):
            raise Unsupported("only a table of its own can have the engine Kafka")
        sql = self.parser.format(tree)
        self.run.check()
        return Result(summary=self.run.connection.execute(sql))

    def answer(self, sql: str) -> Result:
        """For a result that is small enough to hold."""
        self.run.check()
        return Result(self.format, self.run.connection.query(sql, self.format))
