"""Finds every table whose rows go into a statement's outcome, however it comes to be read."""

from collections.abc import Iterable, Iterator

from tailrace.warehouse.catalog import merges
from tailrace.warehouse.catalog.definitions import Definitions
from tailrace.warehouse.catalog.snapshot import DistributedTable, Table
from tailrace.warehouse.names import TableName
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.parser import Parser
from tailrace.warehouse.syntax.references import IN_FUNCTION, LOOKUPS, references
from tailrace.warehouse.syntax.statements import Statement
from tailrace.warehouse.syntax.trees import Tree

_REFILLS = ("RELOAD_DICTIONARY", "REFRESH_VIEW", "START_VIEW")


class Reads:
    """For one statement or block. It opens each table once, since definitions can form a cycle."""

    def __init__(self, definitions: Definitions, parser: Parser) -> None:
        self._catalog = definitions.catalog
        self._stored = definitions.stored
        self._functions = dict(definitions.functions)
        self._parser = parser
        self._seen: set[TableName] = set()

    def of_statement(self, statement: Statement) -> Iterator[Table]:
        """A definition that only keeps a query reads nothing yet."""
        tree, database = statement.tree, statement.database
        match tree["type"]:
            case "SelectWithUnionQuery" | "DeleteQuery" | "UpdateQuery":
                yield from self.of_query(tree, database)
            case "InsertQuery":
                yield from self.of_query(tree, database)
                for name in statement.tables:
                    yield from self.of_insert(name)
            case "CreateQuery" if self._fills(statement):
                yield from self.of_query(tree, database)
                if tree.get("is_clone_as"):
                    yield from self._named(tree, "as", database)
            case "AlterQuery":
                for command in trees.find(tree, "AlterCommand"):
                    if "predicate" in command:
                        yield from self.of_query(command, database)
                    yield from self._named(command, "from", database)
                    yield from self.of_tables(statement.tables if command.get("to_table") else ())
            case "SystemQuery" if tree["query_type"] in _REFILLS:
                yield from self.of_tables(statement.tables)

    def of_query(self, tree: Tree, database: str, but: TableName | None = None) -> Iterator[Table]:
        names = [each.name for each in references(tree, database, ()) if each.name != but]
        for merge, _, _ in merges.calls(tree, database):
            names += filter(merge.takes, self._catalog.tables)
        for call in trees.find(tree, "Function"):
            names += _named_by(call, database)
            if function := self._functions.pop(call["name"], None):
                yield from self.of_query(self._parser.parse(function), database)
        yield from self.of_tables(names)

    def of_insert(self, into: TableName) -> Iterator[Table]:
        """What the views and the column defaults look up, on the way of rows into a table."""
        catalog, reached = self._catalog, [into]
        for name in reached:
            if (table := catalog.tables.get(name)) is None:
                continue
            yield from self._of_columns(table, "DEFAULT", "MATERIALIZED", "EPHEMERAL")
            onward = [table.remote] if isinstance(table, DistributedTable) else []
            onward += [catalog.views[name].table] if name in catalog.views else []
            for view in catalog.views_from(name):
                # In place of its source, a view reads the new rows.
                yield from self.of_query(view.select, view.name.database, but=name)
                onward.append(view.table)
            reached += set(onward).difference(reached)

    def _fills(self, create: Statement) -> bool:
        tree = create.tree
        replaces = tree.get("replace_table") or tree.get("replace_view") or tree.get("is_temporary")
        if tree.get("is_create_empty") or (create.table in self._catalog.tables and not replaces):
            return False
        if tree.get("is_materialized_view"):
            return bool(tree.get("is_populate")) or "refresh_strategy" in tree
        return bool(
            tree.get("is_clone_as") or ("select" in tree and not tree.get("is_ordinary_view"))
        )

    def _named(self, node: Tree, side: str, database: str) -> Iterator[Table]:
        if name := node.get(f"{side}_table"):
            yield from self.of_tables([TableName(node.get(f"{side}_database") or database, name)])

    def of_tables(self, names: Iterable[TableName]) -> Iterator[Table]:
        for name in names:
            if name not in self._seen and (table := self._catalog.tables.get(name)):
                self._seen.add(name)
                yield table
                yield from self._behind(table)

    def _behind(self, table: Table) -> Iterator[Table]:
        """Also what chDB fills it from by itself, as it does a dictionary."""
        name, refreshed = table.name, self._catalog.refreshed
        if (stored := self._stored.get(name)) is None:
            return
        yield from self._of_columns(table, "ALIAS")
        yield from self.of_tables(view for view, target in refreshed.items() if target == name)
        if table.merges:
            yield from self.of_tables(
                filter(merges.Merge(*table.merges).takes, self._catalog.tables)
            )
        if table.engine == "MaterializedView":
            view = self._catalog.views.get(name)
            yield from self.of_tables([view.table if view else stored.target])
        if table.engine == "View" or name in refreshed:
            yield from self.of_query(self._parser.parse(stored.select), name.database)
        if table.engine == "Dictionary":
            create = self._parser.parse(stored.statement)
            # The guard has left a dictionary's source as one QUERY, or none.
            for pair in trees.find(create.get("dictionary", {}).get("source"), "Pair"):
                select = self._parser.parse(pair["second"]["value"]["value"])
                yield from self.of_query(select, name.database)
            if engine := create.get("storage", {}).get("engine"):
                yield from self.of_tables(_named_by(engine, name.database))

    def _of_columns(self, table: Table, *kinds: str) -> Iterator[Table]:
        for column in table.columns:
            if column.default_kind in kinds and column.default_expression:
                expression = self._parser.expression(column.default_expression)
                yield from self.of_query(expression, table.name.database)


def _named_by(call: Tree, database: str) -> Iterator[TableName]:
    """As in `x IN t`, `dictGet('t', ...)` and `t(parameter = 1)`."""
    function, operands = call["name"].lower(), trees.arguments(call)
    names = [call["name"]] if call.get("is_compound_name") else []
    if function == "dictionary" or function.startswith(LOOKUPS):
        names += (trees.text_of(each) or each.get("name", "") for each in operands[:1])
    elif IN_FUNCTION.fullmatch(function):
        names += (each["name"] for each in operands[1:] if each["type"].endswith("Identifier"))
    for name in names:
        yield TableName(database, name)
        if "." in name:
            yield TableName(*name.split(".", 1))
