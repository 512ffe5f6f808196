"""Says what a statement is and what it touches, without running it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tailrace.warehouse.failures import failure
from tailrace.warehouse.names import TableName
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree

Effect = Literal["read", "write", "define", "control", "session"]

_EFFECTS: dict[str, Effect] = {
    "SelectWithUnionQuery": "read",
    "ExplainQuery": "read",
    "Describe": "read",
    "Inspect": "read",
    "ShowTablesQuery": "read",
    "ShowColumnsQuery": "read",
    "ShowIndexesQuery": "read",
    "CheckTableQuery": "read",
    "InsertQuery": "write",
    "DeleteQuery": "write",
    "UpdateQuery": "write",
    "CreateQuery": "define",
    "AlterQuery": "define",
    "DropQuery": "define",
    "RenameQuery": "define",
    "CreateIndexQuery": "define",
    "DropIndexQuery": "define",
    "CreateSQLFunctionQuery": "define",
    "DropFunction": "define",
    "NamedCollection": "define",
    "OptimizeQuery": "control",
    "SystemQuery": "control",
    "KillQueryQuery": "control",
    "Control": "control",
    "SetQuery": "session",
    "UseQuery": "session",
}


@dataclass(frozen=True, kw_only=True)
class Statement:
    """One statement that has passed the SQL guard."""

    text: str
    """As written, without inline data."""
    tree: Tree
    """Without ON CLUSTER, and with Identifier parameters filled in. Running it changes a copy."""
    database: str
    """What its bare names are in."""
    effect: Effect
    """TRUNCATE and ALTER count as `define`, even where they only change rows."""
    tables: tuple[TableName, ...]
    """Those that it writes, defines or controls. A whole database has an empty table name."""
    on_cluster: bool
    data: str = ""

    @property
    def table(self) -> TableName | None:
        return self.tables[0] if self.tables else None

    @property
    def format(self) -> str | None:
        """What its FORMAT clause asks for its result."""
        clause = self.tree.get("format_ast")
        return clause["name"] if clause else None


def effect_of(tree: Tree) -> Effect:
    effect = _EFFECTS.get(tree["type"])
    if effect is None:
        kind = tree["type"].removesuffix("Query")
        raise failure("ACCESS_DENIED", f"the SQL guard does not allow {kind} statements")
    return "write" if effect == "read" and "out_file" in tree else effect


def subjects(tree: Tree, database: str) -> tuple[TableName, ...]:
    """The tables and databases that a statement names outside its queries."""
    if tree["type"] == "DropFunction":
        return ()
    if tree["type"] == "RenameQuery":
        sides = ((item, side) for item in tree["elements"] for side in ("from_", "to_"))
        return tuple(_subject(item, side, database) for item, side in sides)
    if listed := trees.children(tree.get("database_and_tables")):
        return tuple(trees.table_of(name, database) for name in listed)
    named = _name(tree, "table") or _name(tree, "database")
    return (_subject(tree, "", database),) if named else ()


def _subject(node: Tree, prefix: str, database: str) -> TableName:
    return TableName(_name(node, f"{prefix}database") or database, _name(node, f"{prefix}table"))


def _name(node: Tree, key: str) -> str:
    value = node.get(f"{key}_ast") or node.get(key)
    return value["name"] if isinstance(value, dict) else value if isinstance(value, str) else ""


def rename_subject(tree: Tree, name: TableName) -> None:
    """Makes a CREATE or an ALTER be about another table."""
    tree["database"], tree["table"] = name
    tree["database_ast"], tree["table_ast"] = map(trees.identifier, name)


def bind_identifiers(tree: Tree, parameters: Mapping[str, str]) -> None:
    """Fills in each `{name:Identifier}`, so that the guard sees the names that will be used."""
    for node in trees.find(tree, "Identifier", "TableIdentifier"):
        if holes := node.pop("children", None):
            values = iter([_parameter(hole["name"], parameters) for hole in holes])
            path = [part or next(values) for part in trees.parts(node)]
            node.update(trees.identifier(*path, type=node["type"]))
    for node in trees.walk(tree):
        for key in [key for key in node if key.endswith(("table_ast", "database_ast"))]:
            node[key.removesuffix("_ast")] = node[key]["name"]


def _parameter(name: str, parameters: Mapping[str, str]) -> str:
    if not parameters.get(name):
        raise failure("UNKNOWN_QUERY_PARAMETER", f"Substitution `{name}` is not set")
    return parameters[name]
