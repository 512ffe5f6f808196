"""Spells out the aliases in a SELECT's expressions, so that they can stand in another query."""

from collections.abc import Collection
from typing import Any

from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree

PARAMETER = "_tailrace_parameter_"

_MAX_NODES = 20_000
_NO_ARGUMENT: list[list[Tree]] = [[], [{"type": "Asterisk"}]]


class Unresolved(Exception):
    """An expression has an asterisk or an unknown name, or would be too large."""


class Aliases:
    """For a SelectQuery with no subquery, which reads `columns` of the one table called `table`."""

    def __init__(self, select: Tree, table: str, columns: Collection[str]) -> None:
        body = [value for key, value in select.items() if key != "tables"]
        self._aliases = {node["alias"]: node for node in trees.walk(body) if "alias" in node}
        self._table = table
        self._columns = columns
        self._nodes = 0

    def expanded(
        self, node: Any, inside: frozenset[str] = frozenset(), bound: tuple[str, ...] = ()
    ) -> Any:
        """A copy that names only columns and, by their places, the parameters of its lambdas.

        `inside` has the aliases that are being expanded, which there mean columns.
        """
        if isinstance(node, list):
            return [self.expanded(each, inside, bound) for each in node]
        if not isinstance(node, dict):
            return node
        self._nodes += 1
        kind = node.get("type", "")
        if self._nodes > _MAX_NODES or "Asterisk" in kind or "Matcher" in kind:
            raise Unresolved
        inside |= {node.get("alias", "")}
        if kind == "Identifier":
            return self._resolved(trees.parts(node), inside, bound)
        name = node["name"].lower() if kind == "Function" else ""
        if name == "lambda":
            bound += tuple(each["name"] for each in trees.members(trees.arguments(node)[0]))
        elif name == "count" and trees.arguments(node) in _NO_ARGUMENT:
            node = node | {"arguments": trees.listing([])}
        return {k: self.expanded(v, inside, bound) for k, v in node.items() if k != "alias"}

    def _resolved(self, path: list[str], inside: frozenset[str], bound: tuple[str, ...]) -> Any:
        first = path[0]
        if first in bound:
            place = max(at for at, name in enumerate(bound) if name == first)
            return trees.identifier(f"{PARAMETER}{place}", *path[1:])
        if first in self._aliases and first not in inside:
            # Inside a lambda, the alias's own names might be taken for parameters.
            if len(path) > 1 or trees.names_in(self._aliases[first]) & set(bound):
                raise Unresolved
            return self.expanded(self._aliases[first], inside, bound)
        if len(path) > 1 and first == self._table:
            path = path[1:]
        if path[0] not in self._columns and ".".join(path) not in self._columns:
            raise Unresolved
        return trees.identifier(*path)
