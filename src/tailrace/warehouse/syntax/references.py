"""Finds the tables that a tree reads, telling them from names that WITH defines."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from tailrace.warehouse.names import TableName
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree

IN_FUNCTION = re.compile(r"(global)?(not)?(null)?in(ignoreset)?")
LOOKUPS = ("dictget", "dicthas", "dictisin", "joinget")
"""How the names start of the functions whose first argument names a table."""


class Reference(NamedTuple):
    name: TableName
    expression: Tree
    """The TableExpression."""
    select: Tree
    """The SelectQuery whose FROM holds it."""

    @property
    def identifier(self) -> Tree:
        node: Tree = self.expression["database_and_table_name"]
        return node

    @property
    def alias(self) -> str:
        return str(self.identifier.get("alias") or self.name.name)

    def point_at(self, *path: str) -> None:
        self.identifier["alias"] = self.alias
        self.identifier.pop("name_parts", None)
        self.identifier.update(trees.identifier(*path, type="TableIdentifier"))

    def replace_with(self, select: Tree) -> None:
        self.expression["subquery"] = trees.subquery(select) | {"alias": self.alias}
        del self.expression["database_and_table_name"]

    def prefer_alias(self) -> None:
        """Turns `database.table.column` into `alias.column`, which outlasts a replacement."""
        if self.alias == self.name.name:
            return
        for node in trees.walk(self.select, stop_at="SelectQuery"):
            if node.get("type") == "Identifier" and len(path := trees.parts(node)) > 2:
                if path[:2] == list(self.name):
                    node.update(trees.identifier(self.alias, *path[2:]))
            elif "qualifier" in node and trees.parts(node["qualifier"]) == list(self.name):
                node["qualifier"] = trees.identifier(self.alias)

    def qualify(self) -> None:
        self.identifier.update(trees.identifier(*self.name, type="TableIdentifier"))


def references(tree: Tree, database: str, temporary: Collection[str]) -> list[Reference]:
    found = []
    for node, select, local in _scoped(tree, frozenset(temporary)):
        name = node.get("database_and_table_name")
        if name and select and (len(trees.parts(name)) > 1 or name["name"] not in local):
            found.append(Reference(trees.table_of(name, database), node, select))
    return found


def spell_out_in(tree: Tree, is_special: Callable[[Tree], bool], select_all: Tree) -> None:
    """Turns `x IN t` into `x IN (SELECT * FROM t)`, so that `t` is read like any other table."""
    for call in trees.find(tree, "Function"):
        operands = trees.arguments(call)
        if len(operands) == 2 and IN_FUNCTION.fullmatch(call["name"].lower()):
            name = operands[1]
            if name["type"] == "Identifier" and is_special(name):
                select = trees.copy(select_all)
                table = trees.identifier(*trees.parts(name), type="TableIdentifier")
                trees.find(select, "TableIdentifier")[0].update(table)
                operands[1] = trees.subquery(select)


def table_functions(tree: Tree) -> Iterator[tuple[Tree, Tree]]:
    """Each TableExpression that calls a function, with its SelectQuery."""
    for node, select, _ in _scoped(tree, frozenset()):
        if select and node.get("type") == "TableExpression" and "table_function" in node:
            yield node, select


def _scoped(tree: Tree, local: frozenset[str]) -> list[tuple[Tree, Tree | None, frozenset[str]]]:
    """Every node, with its SelectQuery and the bare names that mean something else there."""
    found = []
    pending: list[tuple[Any, Tree | None, frozenset[str]]] = [(tree, None, local)]
    while pending:
        node, select, local = pending.pop()
        if isinstance(node, list):
            pending += ((item, select, local) for item in reversed(node))
        elif isinstance(node, dict):
            found.append((node, select, local))
            pending += reversed(list(_inside(node, select, local)))
    return found


def _inside(
    node: Tree, select: Tree | None, local: frozenset[str]
) -> Iterator[tuple[Any, Tree | None, frozenset[str]]]:
    match node.get("type"):
        case "SelectWithUnionQuery":
            # The first SELECT's WITH holds for the rest of a union.
            first, *rest = trees.children(node["list_of_selects"])
            yield first, select, local
            yield rest, select, local | _defined(first)
        case "SelectQuery":
            defined = _defined(node)
            items = trees.children(node.get("with"))
            reads = {item["name"]: _bare_names(item) for item in items if _is_table(item)}
            for item in items:
                # While a name is being defined, it and what leads back to it mean real tables.
                hidden = _leading_to(item["name"], reads) if _is_table(item) else set()
                inside = local | (defined - hidden)
                if node.get("recursive_with") and _is_table(item):
                    first, *rest = _branches(item)
                    yield first, node, inside
                    yield rest, node, inside | {item["name"]}
                else:
                    yield item, node, inside
            yield [value for key, value in node.items() if key != "with"], node, local | defined
        case _:
            yield list(node.values()), select, local


def _defined(select: Tree) -> frozenset[str]:
    items = trees.children(select.get("with"))
    return frozenset(item["name"] for item in items if _is_table(item))


def _is_table(item: Tree) -> bool:
    return bool(item["type"] == "WithElement")


def _branches(item: Tree) -> list[Tree]:
    return trees.children(trees.find(item, "SelectWithUnionQuery")[0]["list_of_selects"])


def _bare_names(item: Tree) -> set[str]:
    return {node["name"] for node in trees.find(item, "TableIdentifier")}


def _leading_to(name: str, reads: Mapping[str, set[str]]) -> set[str]:
    """A name of a WITH, and the others that are in a cycle with it."""
    reached = _reachable(name, reads)
    if name not in reached:
        return {name}
    return {other for other in reached if name in _reachable(other, reads)}


def _reachable(name: str, reads: Mapping[str, set[str]]) -> set[str]:
    reached: set[str] = set()
    pending = [name]
    while pending:
        new = (reads[pending.pop()] & reads.keys()) - reached
        reached |= new
        pending += new
    return reached
