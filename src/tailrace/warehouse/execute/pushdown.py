"""Splits a SELECT over one Distributed table into what each shard does and what is left to do.

Shards give the states of aggregates for each group, or their first rows in the query's order.
A SELECT that this cannot split gets the shards' rows as they are.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from tailrace.warehouse.catalog.snapshot import INTERNAL_PREFIX
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.failures import ClickHouseError
from tailrace.warehouse.names import quote
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.aliases import Aliases, Unresolved
from tailrace.warehouse.syntax.references import Reference
from tailrace.warehouse.syntax.trees import Tree

CLOCKS = frozenset({"now", "now64", "today", "yesterday"})

_PLAIN = {
    *("type", "with", "select", "tables", "where", "settings"),
    *("order_by", "order_by_all", "limit_length", "limit_offset", "limit_with_ties"),
}
_GROUPED = _PLAIN | {
    *("distinct", "group_by", "group_by_all", "having"),
    *("group_by_with_totals", "group_by_with_rollup", "group_by_with_cube"),
    *("limit_by", "limit_by_length", "limit_by_offset"),
}
_AFTER_GROUPING = ("select", "having", "order_by", "limit_by")
_MULTIPLYING = {"arrayjoin", "unnest", "untuple"}
_SPELLED_OUT = {"countdistinct": "uniqExact", "countdistinctif": "uniqExactIf"}


class Split(NamedTuple):
    on_shards: Tree
    """A SelectQuery, whose FROM is still to be set."""
    here: Tree | None = None
    """What replaces the SELECT, over the shards' results. None if it stays as it is."""
    results: str = ""
    """With `here`, the temporary table that takes those, and its `columns`."""
    columns: tuple[str, ...] = ()


class _Unsplittable(Exception):
    pass


def split(
    context: Context, tree: Tree, reference: Reference, columns: Collection[str], stand_in: str
) -> Split | None:
    """`stand_in` is an empty table with the `columns` that the shards would give."""
    # If the query is wrong, running it whole gives the error in the user's own terms.
    with suppress(_Unsplittable, Unresolved, ClickHouseError):
        return _Splitter(context, tree, reference, columns, stand_in).split()
    return None


class _Splitter:
    def __init__(
        self,
        context: Context,
        tree: Tree,
        reference: Reference,
        columns: Collection[str],
        stand_in: str,
    ) -> None:
        self._context = context
        self._select = select = reference.select
        self._table = reference.alias
        self._columns = columns
        self._stand_in = stand_in
        self._clauses = {key for key, value in select.items() if value}
        _require(len(trees.children(select["tables"])) == 1 and self._clauses <= _GROUPED)
        _require(not trees.find(select, "Subquery"))
        body = [value for key, value in select.items() if key != "tables"]
        withs = [each.get("with") for each in trees.find(tree, "SelectQuery") if each is not select]
        outer_names = {node["alias"] for node in trees.walk(withs) if "alias" in node}
        self._expanded = Aliases(select, self._table, set(columns) - outer_names).expanded
        self._items = trees.children(select["select"])
        self._keys: list[Tree] = []
        self._aggregates: list[Tree] = []
        functions = context.guard.functions
        for call in trees.find(body, "Function"):
            name = call["name"].lower()
            is_known = name in functions.deterministic or name in (*CLOCKS, "lambda", "grouping")
            _require(is_known or functions.is_aggregate(name) or call.get("is_window_function"))
            _require(name not in _MULTIPLYING)
        self._has_aggregates = any(self._aggregates_in(body))
        self._has_windows = any(node.get("is_window_function") for node in trees.walk(body))

    def split(self) -> Split:
        on_shards: Tree = {"type": "SelectQuery"}
        if where := self._select.get("where"):
            on_shards["where"] = self._expanded(where)
        if self._has_aggregates or self._clauses & {"group_by", "group_by_all"}:
            return self._grouped(on_shards)
        _require(not self._has_windows)
        if self._clauses - _PLAIN == {"distinct"}:
            return self._grouped(on_shards)
        return self._first_rows(on_shards)

    def _first_rows(self, on_shards: Tree) -> Split:
        _require("limit_length" in self._clauses and self._clauses <= _PLAIN)
        bounds = [
            _number(self._select[key]) for key in self._clauses & {"limit_length", "limit_offset"}
        ]
        _require(None not in bounds)
        on_shards["select"] = trees.listing(map(trees.identifier, self._columns))
        on_shards["limit_length"] = trees.constant(min(sum(filter(None, bounds)), (1 << 63) - 1))
        on_shards["limit_with_ties"] = "limit_with_ties" in self._clauses
        order = []
        for element in trees.children(self._select.get("order_by")):
            _require(not element.get("with_fill"))
            by = self._items if "order_by_all" in self._clauses else [element["expression"]]
            order += [element | {"expression": self._sorted_or_grouped_by(each)} for each in by]
        if order:
            on_shards["order_by"] = trees.listing(order)
        self._described(on_shards)
        return Split(on_shards)

    def _grouped(self, on_shards: Tree) -> Split:
        select = self._select
        if "group_by" in self._clauses:
            self._keys = list(map(self._sorted_or_grouped_by, trees.children(select["group_by"])))
            _require(all(map(self._varies, self._keys)))
        elif "group_by_all" in self._clauses or not self._has_aggregates:
            items = map(self._expanded, self._items)
            self._keys = [i for i in items if self._varies(i) and not any(self._aggregates_in(i))]
        here = {key: value for key, value in select.items() if key not in ("with", "where")}
        for clause in self._clauses.intersection(_AFTER_GROUPING):
            if clause != "order_by" or "order_by_all" not in self._clauses:
                here[clause] = self._merged(self._expanded(select[clause]))
        if "group_by" in self._clauses:
            here["group_by"] = trees.listing(map(self._merged, self._keys))
        keys = [key | {"alias": _key_name(at)} for at, key in enumerate(self._keys)]
        states = [
            call | {"name": f"{call['name']}State", "alias": _state_name(at)}
            for at, call in enumerate(self._aggregates)
        ]
        _require(keys or states)
        on_shards["select"] = trees.listing([*keys, *states])
        if keys:
            on_shards["group_by"] = trees.listing(trees.identifier(key["alias"]) for key in keys)
        whole, partial = self._described(select), self._described(on_shards)
        for item, (name, _) in zip(trees.children(here["select"]), whole, strict=True):
            item["alias"] = name
        results = self._context.run.temporary_table(f"{quote(n)} {type}" for n, type in partial)
        _require(self._described(here, results) == whole)
        return Split(on_shards, here, results, tuple(name for name, _ in partial))

    def _sorted_or_grouped_by(self, node: Tree) -> Tree:
        if (position := _number(node)) is not None:
            _require(1 <= position <= len(self._items))
            # An asterisk before it would stand for several, and cannot be expanded.
            self._expanded(self._items[: position - 1])
            node = self._items[position - 1]
        expanded: Tree = self._expanded(node)
        _require(self._varies(expanded))
        return expanded

    def _merged(self, node: Any) -> Any:
        """An expanded expression, over the shards' keys and states."""
        if isinstance(node, list):
            return list(map(self._merged, node))
        if not isinstance(node, dict):
            return node
        if node in self._keys:
            return trees.identifier(_key_name(self._keys.index(node)))
        if self._is_aggregate(node):
            _require("nulls_action" not in node)
            call: Tree = node | {"name": _SPELLED_OUT.get(node["name"].lower(), node["name"])}
            if call not in self._aggregates:
                self._aggregates.append(call)
            state = trees.identifier(_state_name(self._aggregates.index(call)))
            name = f"{call['name'].removesuffix('Merge')}Merge"
            return call | {"name": name, "arguments": trees.listing([state])}
        _require(node.get("type") != "Identifier" or node["name"].startswith(INTERNAL_PREFIX))
        return {key: self._merged(value) for key, value in node.items()}

    def _is_aggregate(self, node: Tree) -> bool:
        is_call = node.get("type") == "Function" and not node.get("is_window_function")
        return is_call and self._context.guard.functions.is_aggregate(node["name"])

    def _aggregates_in(self, tree: Any) -> Iterator[Tree]:
        return filter(self._is_aggregate, trees.walk(tree))

    def _varies(self, expanded: Tree) -> bool:
        return any(not name.startswith(INTERNAL_PREFIX) for name in trees.names_in(expanded))

    def _described(self, select: Tree, table: str = "") -> tuple[tuple[str, str], ...]:
        parser, name = self._context.parser, table or self._stand_in
        query = parser.parse(f"SELECT 1 FROM {name} AS {quote(self._table)}")
        [own] = trees.find(query, "SelectQuery")
        trees.become(own, select | {"tables": own["tables"]})
        return tuple(self._context.describe(parser.format(query)))


def _require(condition: object) -> None:
    if not condition:
        raise _Unsplittable


def _number(node: Tree) -> int | None:
    is_number = node["type"] == "Literal" and node["value"]["field_type"] == "UInt64"
    return int(node["value"]["value"]) if is_number else None


def _key_name(place: int) -> str:
    return f"{INTERNAL_PREFIX}key_{place}"


def _state_name(place: int) -> str:
    return f"{INTERNAL_PREFIX}state_{place}"
