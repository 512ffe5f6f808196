"""What a Merge table or `merge()` reads, and whether that needs FINAL."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tailrace.errors import Unsupported
from tailrace.warehouse.catalog.snapshot import Catalog, DistributedTable, Table
from tailrace.warehouse.names import TableName
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.references import table_functions
from tailrace.warehouse.syntax.trees import Tree


class Merge(NamedTuple):
    database: str
    pattern: str

    def takes(self, name: TableName) -> bool:
        try:
            return name.database == self.database and bool(re.search(self.pattern, name.name))
        except re.error:
            # ClickHouse knows some patterns that Python does not.
            return name.database == self.database


def calls(tree: Tree, database: str) -> Iterator[tuple[Merge, Tree, Tree]]:
    """Each `merge()`, with its TableExpression and its SelectQuery."""
    for expression, select in table_functions(tree):
        call = expression["table_function"]
        if call["name"].lower() == "merge" and (operands := trees.arguments(call)):
            named = trees.text_of(operands[0]) if len(operands) > 1 else None
            yield Merge(named or database, operands[-1]["value"]["value"]), expression, select


def nested(catalog: Catalog, merge: Merge) -> list[Merge]:
    """A merge, and those of the Merge tables that it reads directly or not."""
    found = [merge]
    for outer in found:
        for table in catalog.tables.values():
            if table.merges and table.merges not in found and outer.takes(table.name):
                found.append(Merge(*table.merges))
    return found


def reads_unique(catalog: Catalog, merge: Merge) -> bool:
    """Raises if it reads a table whose rows chDB would not find."""
    merges = nested(catalog, merge)
    members = [t for t in catalog.tables.values() if any(m.takes(t.name) for m in merges)]
    for table in members:
        if isinstance(table, DistributedTable):
            raise Unsupported(f"a merge cannot read the Distributed table {table.name}")
        if (target := unique_target(catalog, table)) and target.inlet:
            hint = f"leave it out of the pattern: its rows are in {target.name}"
            raise Unsupported(f"a merge cannot read the view {table.name}", hint=hint)
    return any(table.unique or unique_target(catalog, table) for table in members)


def unique_target(catalog: Catalog, table: Table) -> Table | None:
    """The unique table that a materialized view writes, and so shows when it is read."""
    view = catalog.views.get(table.name)
    target = catalog.tables.get(view.table) if view else None
    return target if target and target.unique else None
