"""Everything that running one statement needs."""

from dataclasses import dataclass

from tailrace.config import Config
from tailrace.errors import Unsupported
from tailrace.warehouse.catalog.definitions import Definitions
from tailrace.warehouse.catalog.show_create import ShowCreate
from tailrace.warehouse.catalog.snapshot import Catalog, Table
from tailrace.warehouse.execute import native
from tailrace.warehouse.execute.results import ROWS, PipedResult, Result, Rows
from tailrace.warehouse.execute.running import Run
from tailrace.warehouse.execute.system_tables import SystemTables
from tailrace.warehouse.external import Consumption, ShardReader, Streams
from tailrace.warehouse.guard.check import Guard
from tailrace.warehouse.incomplete import Incomplete
from tailrace.warehouse.names import TableName
from tailrace.warehouse.syntax.parser import Parser
from tailrace.warehouse.syntax.statements import Statement
from tailrace.warehouse.syntax.trees import Tree, find

PLAIN_DESCRIPTION = (
    "print_pretty_type_names = 0, describe_include_subcolumns = 0, "
    "describe_include_virtual_columns = 0"
)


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
    incomplete: Incomplete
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
        query = self.run.connection.query
        if not (revision := self._native_revision()):
            return Result(self.format, query(sql, self.format))
        result = Result(data=query(sql, native.SOURCE_FORMAT))
        # Only a SELECT can be described without being run.
        header = Rows(Result(data=query(sql, ROWS)))
        columns = list(zip(header.names, header.types, strict=True))
        return native.NativeResult(result, columns, revision)

    def stream(self, select: str) -> Result:
        """For a result of any size."""
        if not (revision := self._native_revision()):
            return PipedResult(self.run, select, self.format)
        columns = self.describe(select)
        result = PipedResult(self.run, select, native.SOURCE_FORMAT)
        return native.NativeResult(result, columns, revision)

    def describe(self, select: str) -> list[tuple[str, str]]:
        """The names and types of a SELECT's columns."""
        found = self.run.connection.rows(f"DESCRIBE ({select}) SETTINGS {PLAIN_DESCRIPTION}")
        return [(name, type) for name, type, *_ in found]

    def _native_revision(self) -> int:
        revision = self.run.request.native_revision if self.format.lower() == "native" else 0
        if revision:
            native.check_revision(revision)
        return revision
