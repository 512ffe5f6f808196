"""Reads and builds ClickHouse's own syntax tree, as `parseQueryToJSON` gives it."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from tailrace.warehouse.names import TableName

Tree = dict[str, Any]
"""A node. Its shape is ClickHouse's, so it stays the JSON that ClickHouse reads back."""


def walk(tree: Any, *, stop_at: str | None = None) -> Iterator[Tree]:
    """Every object in a tree, parents first, not looking inside nodes of the type `stop_at`."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            if stop_at is None or node is tree or node.get("type") != stop_at:
                pending += reversed(node.values())
        elif isinstance(node, list):
            pending += reversed(node)


def find(tree: Any, *types: str) -> list[Tree]:
    return [node for node in walk(tree) if node.get("type") in types]


def copy(tree: Tree) -> Tree:
    copied: Tree = json.loads(json.dumps(tree))
    return copied


def become(node: Tree, other: Tree) -> None:
    """Replaces a node where it stands."""
    other = dict(other)
    node.clear()
    node.update(other)


def children(node: Tree | None) -> list[Tree]:
    return node.get("children", []) if node else []


def arguments(call: Tree) -> list[Tree]:
    return children(call.get("arguments"))


def parts(name: Tree) -> list[str]:
    """The parts of a dotted identifier."""
    return list(name.get("name_parts") or [name["name"]])


def names_in(tree: Any) -> set[str]:
    """The identifiers that an expression uses, whole and part by part."""
    return {name for node in find(tree, "Identifier") for name in (node["name"], *parts(node))}


def text_of(node: Tree) -> str | None:
    """The value of a string literal, or None for any other node."""
    if node["type"] == "Literal" and node["value"]["field_type"] == "String":
        return str(node["value"]["value"])
    return None


def table_of(name: Tree, database: str) -> TableName:
    *qualifiers, table = parts(name)
    return TableName(".".join(qualifiers) or database, table)


def listing(items: Iterable[Tree]) -> Tree:
    return {"type": "ExpressionList", "children": list(items)}


def identifier(*path: str, type: str = "Identifier") -> Tree:
    node: Tree = {"type": type, "name": ".".join(path)}
    return node | {"name_parts": list(path)} if len(path) > 1 else node


def field(value: str | int | float | bool) -> Tree:
    match value:
        case bool():
            kind = "Bool"
        case int():
            kind = "UInt64" if value >= 0 else "Int64"
        case float():
            kind = "Float64"
        case _:
            kind = "String"
    return {"field_type": kind, "value": value}


def constant(value: str | int | float | bool) -> Tree:
    return {"type": "Literal", "value": field(value)}


def call(name: str, *operands: Tree) -> Tree:
    return {"type": "Function", "name": name, "arguments": listing(operands)}


def subquery(select: Tree) -> Tree:
    return {"type": "Subquery", "children": [select]}


def add_condition(select: Tree, condition: Tree) -> None:
    """Narrows the WHERE of one SelectQuery."""
    where = select.get("where")
    select["where"] = call("and", condition, where) if where else condition


def conjuncts(condition: Tree) -> Iterator[Tree]:
    if condition["type"] == "Function" and condition["name"] == "and" and "alias" not in condition:
        for operand in arguments(condition):
            yield from conjuncts(operand)
    else:
        yield condition


def settings_of(clause: Tree | None) -> dict[str, Any]:
    return {
        change["name"]: change["value"]["value"] for change in (clause or {}).get("changes", [])
    }


def put_settings(node: Tree, key: str, settings: dict[str, Any]) -> None:
    """Sets values in the SETTINGS clause at `node[key]`, which is made if there is none."""
    clause = node.setdefault(key, {"type": "SetQuery"})
    kept = [change for change in clause.get("changes", []) if change["name"] not in settings]
    clause["changes"] = kept + [{"name": n, "value": field(v)} for n, v in settings.items()]


def changes(node: Tree, key: str) -> list[Tree]:
    """The entries of the SETTINGS clause at `node[key]`."""
    return list(node.get(key, {}).get("changes", []))


def members(expression: Tree | None) -> list[Tree]:
    """The expressions of a key, which is one of them or a tuple."""
    if expression is None:
        return []
    is_tuple = expression["type"] == "Function" and expression["name"] == "tuple"
    return arguments(expression) if is_tuple else [expression]


def drop_qualifier(tree: Tree, table: TableName) -> None:
    """Turns each `database.table.column` into `table.column`, which an alias can answer to."""
    for node in find(tree, "Identifier"):
        if len(path := parts(node)) > 2 and path[:2] == list(table):
            node.update(identifier(*path[1:]))


def redirect(tree: Tree, source: TableName, table: TableName) -> None:
    """Makes a tree read `table` wherever it reads `source`, which it names with its database."""
    for node in find(tree, "TableIdentifier"):
        if parts(node) == list(source):
            node.update(identifier(*table, type="TableIdentifier"))
            node.setdefault("alias", source.name)
    drop_qualifier(tree, source)
