"""Plans a subquery in an expression as a LEFT JOIN to its result, which has a row for each key.

The key is what the subquery compares with the outer query's row, and for IN also its column.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tailrace.errors import Rejected
from tailrace.functions.widening import is_number, widest
from tailrace.plan import expressions as ir
from tailrace.plan.binding import convert
from tailrace.plan.context import Context
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import column_types
from tailrace.plan.select.frame import Frame, Slot, columns_in, is_unit
from tailrace.plan.select.grouping import aggregated, calls_in, outputs_of
from tailrace.plan.select.joins import foreign_key_join
from tailrace.plan.select.keys import as_table, bind_key, keyed_by, unwindowed
from tailrace.plan.select.projection import Planned
from tailrace.schema import BIGINT, BOOLEAN, INTEGER
from tailrace.sql import tree, walking
from tailrace.sql.printer import to_sql

_TRUE = ir.constant(True, BOOLEAN)
_ONE = ir.constant(1, INTEGER)


class Inner(NamedTuple):
    """How to plan a subquery, with the names that WITH has given around it."""

    sources: Callable[[tree.Select], Frame]
    whole: Callable[[tree.Select], Planned]


def subqueries_in(roots: Sequence[tree.Node]) -> list[tree.Subquery]:
    """Each comes after those in its own operand."""
    found: list[tree.Subquery] = []
    for root in roots:
        for node in walking.outermost(root, lambda part: isinstance(part, tree.Subquery)):
            found += subqueries_in([node.operand]) if isinstance(node, tree.InQuery) else []
            found.append(node)
    return found


def with_subqueries(
    frame: Frame, roots: Sequence[tree.Node], inner: Inner, context: Context
) -> Frame:
    for node in subqueries_in(roots):
        if frame.resolve(node) is None:
            frame = _Subquery(frame, node, inner, context).joined()
    return frame


def as_membership(condition: tree.Expression, context: Context) -> tree.Expression:
    """`x = (SELECT MAX ...)` as IN, so that a new value touches only the rows that equal it."""
    match condition:
        case tree.Comparison("=", operand, tree.ScalarQuery(query)) | tree.Comparison(
            "=", tree.ScalarQuery(query), operand
        ) if _is_one_group(query, context):
            return tree.InQuery(operand, query, position=condition.position)
    return condition


def _is_one_group(query: tree.Select, context: Context) -> bool:
    return not (query.group_by or query.window) and _is_grouped(query, context)


def _is_grouped(query: tree.Select, context: Context) -> bool:
    return bool(query.group_by or calls_in(outputs_of(query), "AGGREGATE", context))


class _Subquery:
    def __init__(self, frame: Frame, node: tree.Subquery, inner: Inner, context: Context) -> None:
        self._frame, self._node = frame, node
        self._inner, self._context = inner, context
        self._outer_keys: list[tree.Expression] = []
        self._inner_keys: list[tree.Expression] = []
        self._query = self._uncorrelated(node.query)

    def _uncorrelated(self, query: tree.Select) -> tree.Select:
        """Takes out of WHERE what refers to the outer query."""
        own = self._inner.sources(query)

        def is_outer(column: tree.ColumnRef) -> bool:
            is_own = own.matches(column) or column.source in own.relations
            return not is_own and not is_unit(column) and bool(self._frame.named.matches(column))

        def reads(node: tree.Node) -> set[bool]:
            return {is_outer(c) for c in columns_in(node) if own.matches(c) or not is_unit(c)}

        rest = []
        for condition in walking.conjuncts(query.where) if query.where else ():
            match condition:
                case _ if True not in reads(condition):
                    rest.append(condition)
                case _ if reads(condition) == {True}:
                    self._correlate(condition, tree.Constant(True))
                case tree.Comparison("=", a, b) if (reads(a), reads(b)) == ({True}, {False}):
                    self._correlate(a, b)
                case tree.Comparison("=", a, b) if (reads(a), reads(b)) == ({False}, {True}):
                    self._correlate(b, a)
                case _:
                    raise Rejected(
                        "a subquery can be tied to the outer query only by equalities",
                        hint="write a join, whose ON takes other conditions beside an equality",
                        position=condition.position,
                    )
        # Counting needs no columns, and the names of a star could clash.
        if isinstance(self._node, tree.Exists) and not (query.order_by or query.qualify):
            kept = [i for i in query.items if isinstance(i, tree.Selected)]
            query = replace(query, items=tuple(kept) or (tree.Selected(tree.Constant(1)),))
        return replace(query, where=walking.conjunction(rest))

    def _correlate(self, outer: tree.Expression, inner: tree.Expression) -> None:
        self._outer_keys.append(outer)
        self._inner_keys.append(inner)

    def joined(self) -> Frame:
        node, count = self._node, len(self._inner_keys)
        if count and _is_one_group(self._query, self._context):
            return self._joined_to_groups()
        planned = self._inner.whole(self._for_each_key(self._query) if count else self._query)
        values = [item.expression for item in planned.items]
        names = [item.node for item in planned.items]
        outer_keys = self._outer_keys
        if not isinstance(node, tree.Exists):
            self._require_one_column(len(values) - count)
        if isinstance(node, tree.InQuery):
            outer_keys, count = [*outer_keys, node.operand], count + 1
        wanted = values[count:] if isinstance(node, tree.ScalarQuery) else []
        frame, found, value = self._lookup(
            planned, names[:count], values[:count], outer_keys, wanted
        )
        return frame.knowing(node, value[0] if value else found)

    def _require_one_column(self, count: int) -> None:
        if count != 1:
            raise Rejected(
                f"this subquery must select one column, and it has {count}",
                position=self._node.position,
            )

    def _for_each_key(self, query: tree.Select) -> tree.Select:
        """The query for all the outer rows at once, with their keys as its first columns."""
        keys = tuple(self._inner_keys)
        has_over = any(
            found
            for root in outputs_of(query)
            for found in walking.outermost(root, lambda part: isinstance(part, tree.Over))
        )
        if has_over or query.window or (query.distinct and query.top is not None):
            raise Rejected(
                "a subquery that refers to the outer query can have no OVER, no WINDOW, and not "
                "both DISTINCT and LIMIT",
                hint="write it in FROM, and join it",
                position=self._node.position,
            )
        if query.group_by:
            own = self._inner.sources(query)
            known = {own.qualified(node) for node in query.group_by}
            more = dict.fromkeys(key for key in map(own.qualified, keys) if key not in known)
            query = replace(query, group_by=(*query.group_by, *more))
        if query.top is not None:
            order_by = tuple(by_alias(each, query) for each in query.order_by)
            number = tree.Over(tree.Call("ROW_NUMBER", ()), keys, order_by)
            first, last = (tree.Constant(query.offset + n) for n in (1, query.top))
            query = replace(query, qualify=tree.Between(number, first, last), top=None, offset=0)
        items = (*(tree.Selected(key, f"KEY {n}") for n, key in enumerate(keys)), *query.items)
        return replace(query, items=items, order_by=())

    def _joined_to_groups(self) -> Frame:
        """An aggregate has a row also for a key with no input, so that row is made up here."""
        query, node = self._query, self._node
        calls = list(dict.fromkeys(calls_in(outputs_of(query), "AGGREGATE", self._context)))
        keys = tuple(self._inner_keys)
        planned = self._inner.whole(
            replace(
                query,
                items=tuple(
                    tree.Selected(each, f"C {n}") for n, each in enumerate((*keys, *calls))
                ),
                group_by=tuple(dict.fromkeys(map(self._inner.sources(query).qualified, keys))),
                having=None,
                order_by=(),
                top=None,
                distinct=False,
            )
        )
        names, values = zip(*((item.node, item.expression) for item in planned.items), strict=True)
        count = len(keys)
        frame, found, results = self._lookup(
            planned, names[:count], values[:count], self._outer_keys, values[count:]
        )
        scope = frame
        for call, result in zip(calls, results, strict=True):
            if call.name in ("COUNT", "COUNT_DISTINCT"):
                result = ir.Case((found,), (result,), ir.constant(0, BIGINT), BIGINT)
            scope = scope.knowing(call, result)
        value: tree.Expression = tree.Constant(True)
        if not isinstance(node, tree.Exists):
            selected = [item.expression for item in query.items if isinstance(item, tree.Selected)]
            self._require_one_column(len(query.items) if selected else 0)
            value = selected[0]
        has_row = tree.Constant(False) if query.top == 0 or query.offset else query.having
        otherwise = tree.Constant(False) if isinstance(node, tree.Exists) else None
        result = self._context.binder(scope).bind(
            tree.Case(None, ((has_row, value),), otherwise) if has_row else value
        )
        if isinstance(node, tree.InQuery):
            scalar = tree.ScalarQuery(query)
            comparison = tree.Comparison("=", node.operand, scalar, position=node.position)
            result = self._context.binder(frame.knowing(scalar, result)).bind(comparison)
        return frame.knowing(node, result)

    def _lookup(
        self,
        planned: Planned,
        names: Sequence[tree.Expression],
        keys: Sequence[ir.Expression],
        outer_keys: Sequence[tree.Expression],
        wanted: Sequence[ir.Expression],
    ) -> tuple[Frame, ir.Expression, list[ir.Expression]]:
        """The outer frame with the one row for its keys, whether there is one, and its values."""
        pairs = [self._comparable(*pair) for pair in zip(outer_keys, keys, strict=True)]
        inner = unwindowed(planned.frame)
        foreign_key = [outer for outer, _ in pairs] or [_ONE]
        parts = [next((p for p in inner.key if name in p.equals), None) for name in names]
        is_unique = inner.is_table and len(parts) == len(inner.key) == len(set(parts) - {None})
        if is_unique and [key for _, key in pairs] == list(keys):
            step = keyed_by(inner, list(filter(None, parts))).step
        else:
            step, wanted = _one_for_each(inner, [key for _, key in pairs] or [_ONE], wanted)
        step = nodes.Project(step, (_TRUE, *wanted))
        right = Frame(step, tuple(map(Slot, column_types(step))), (), {}, of_sources=False)
        frame, start = _left_join(self._frame, right, foreign_key)
        found, *values = frame.columns[start : start + len(right.slots)]
        return frame, ir.Not(ir.IsNull(found)), list(values)

    def _comparable(
        self, node: tree.Expression, inner: ir.Expression
    ) -> tuple[ir.Expression, ir.Expression]:
        outer, of = bind_key(self._frame, node, self._context)
        assert inner.type is not None
        if of != inner.type and not (is_number(of) and is_number(inner.type)):
            raise Rejected(
                f"{to_sql(node)} is {of}, and the subquery has {inner.type} to compare it with",
                hint="CAST one of them",
                position=node.position,
            )
        common = widest(of, inner.type) or of
        return convert(outer, common), convert(inner, common)


def by_alias(ordering: tree.Ordering, query: tree.Select) -> tree.Ordering:
    """An ORDER BY may name a column of the result, or give its number."""
    selected = [item for item in query.items if isinstance(item, tree.Selected)]
    match ordering.expression:
        case tree.ColumnRef(name, None) if found := [i for i in selected if i.alias == name]:
            return replace(ordering, expression=found[0].expression)
        case tree.Constant(int(number)) if 0 < number <= len(selected) == len(query.items):
            return replace(ordering, expression=selected[number - 1].expression)
    return ordering


def _one_for_each(
    inner: Frame, keys: Sequence[ir.Expression], wanted: Sequence[ir.Expression]
) -> tuple[nodes.Step, list[ir.Expression]]:
    """Where a key has several rows there is no one value, so that is NULL, as any failure is."""
    calls = [ir.AggregateCall("ATTR", (each,), (), each.type or INTEGER) for each in wanted]
    step = aggregated(inner.step, keys, [*calls, nodes.COUNT_ROWS] if calls else [])
    size = ir.ColumnAt(len(keys) + len(calls), BIGINT)
    is_one = ir.Compare("=", size, ir.constant(1, BIGINT))
    return step, [
        ir.Case((is_one,), (ir.ColumnAt(i, call.type),), ir.constant(None, call.type), call.type)
        for i, call in enumerate(calls, len(keys))
    ]


def _left_join(left: Frame, right: Frame, key: Sequence[ir.Expression]) -> tuple[Frame, int]:
    """The left frame, with its own key still, and where the right side's columns start."""
    if left.is_table or not nodes.is_stored_table(right.step):
        left = as_table(left)
        return foreign_key_join(left, right, key, "LEFT"), len(left.slots)
    left = unwindowed(left)
    types = [each.type or INTEGER for each in key]
    rekeyed = left.extended(nodes.Rekey(left.step, tuple(key)), types)
    step = nodes.Join(rekeyed.step, right.step, "LEFT")
    joined = rekeyed.extended(step, [*(slot.type for slot in right.slots), *types])
    return keyed_by(joined, left.key), len(rekeyed.slots)
