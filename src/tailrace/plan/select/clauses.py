"""Applies a SELECT's clauses in the order in which they act on a record."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from msgspec import structs

from tailrace.errors import LimitExceeded, NotFound, Rejected
from tailrace.plan.context import Context
from tailrace.plan.logical import nodes
from tailrace.plan.select.analytics import Limits, first_rows, limits_in, sort_by, with_analytics
from tailrace.plan.select.conditions import between, has_subquery
from tailrace.plan.select.frame import Frame, columns_in, scan
from tailrace.plan.select.grouping import calls_in, group, outputs_of
from tailrace.plan.select.joins import join, with_key_named
from tailrace.plan.select.keys import partition_by
from tailrace.plan.select.projection import Planned, as_relation, project
from tailrace.plan.select.sets import combine, distinct_rows
from tailrace.plan.select.subqueries import Inner, as_membership, by_alias, with_subqueries
from tailrace.sql import tree, walking
from tailrace.sql.limits import MAX_QUERY_NESTING, MAX_SCANS
from tailrace.sql.parser import parse_query

# A subquery's sources are planned more than once, so this is well above MAX_SCANS.
_MAX_RELATIONS_PLANNED = 16 * MAX_SCANS


@dataclass(frozen=True)
class Purpose:
    """What the outermost query is for."""

    check_topics: bool = True
    reads_rows: bool = False
    """Whether it is a pull query that takes the rows of one source as they are, one by one."""
    as_stream: bool = False
    """Whether it should be a stream where it could be either."""
    limits_later: bool = False
    """Whether it is a view that is only checked, so that its reader may yet limit a ranking."""


def plan_clauses(query: tree.Select, context: Context, purpose: Purpose) -> Planned:
    planned = _Planner(context, purpose).select(query, {}, outermost=True)
    if len(nodes.scans(planned.step)) > MAX_SCANS:
        raise _too_many_scans(query)
    return planned


def _too_many_scans(node: tree.Node) -> LimitExceeded:
    return LimitExceeded(
        f"a query may read streams and tables at most {MAX_SCANS} times",
        hint="each use of a view or of WITH counts; keep one with CREATE ... AS SELECT",
        position=node.position,
    )


@dataclass(frozen=True)
class _Planner:
    context: Context
    purpose: Purpose
    named: Mapping[str, tuple[tree.Select, "_Planner"]] = field(default_factory=dict)
    """The queries that WITH has named, each with what it can see itself."""
    depth: int = 0
    relations: Iterator[int] = field(default_factory=count)

    def _seeing(self, query: tree.Select) -> "_Planner":
        planner = self
        for place, each in enumerate(query.named):
            if any(each.name == earlier.name for earlier in query.named[:place]):
                raise Rejected(f"WITH names {each.name} twice", position=each.position)
            planner = replace(planner, named={**planner.named, each.name: (each.query, planner)})
        return planner

    def _nested(
        self, query: tree.Select | tree.Compound, limits: Mapping[str, int], typed: bool = True
    ) -> Planned:
        """`limits` has the greatest value that the outer query wants in some columns."""
        if self.depth > 2 * MAX_QUERY_NESTING:
            message = "this nests too many queries, with those of views and WITH"
            raise LimitExceeded(message, position=query.position)
        deeper = replace(self, depth=self.depth + 1)
        if isinstance(query, tree.Compound):
            return combine(query, [deeper._nested(each, {}, False) for each in query.operands])
        if query.limit is not None:
            hint = "say which rows with ORDER BY"
            raise Rejected("a subquery's LIMIT needs an order", hint=hint, position=query.position)
        if query.top is None:
            query = replace(query, order_by=())
        return deeper.select(query, limits, typed=typed)

    def _relation(self, relation: tree.Relation | tree.Derived, limits: Limits) -> Frame:
        if (number := next(self.relations)) > _MAX_RELATIONS_PLANNED:
            raise _too_many_scans(relation)
        name = relation.name if isinstance(relation, tree.Relation) else None
        alias = relation.alias or name or f"SUBQUERY_{number}"
        own = {
            node.name: most
            for node, most in limits.items()
            if isinstance(node, tree.ColumnRef) and node.source in (None, alias)
        }
        query: tree.Select | tree.Compound
        if isinstance(relation, tree.Derived):
            query, planner = relation.query, self
        elif relation.name in self.named:
            query, planner = self.named[relation.name]
        elif text := self.context.catalog.views.get(relation.name):
            query = walking.placed_at(parse_query(text), relation.position)
            planner = replace(self, named={})
        else:
            return self._scan(relation, alias)
        planned = replace(planner, depth=self.depth)._nested(query, own)
        return as_relation(planned, alias, name or "the subquery")

    def _scan(self, relation: tree.Relation, alias: str) -> Frame:
        source = self.context.catalog.source(relation.name, relation.position)
        if self.purpose.check_topics:
            if (topic := self.context.topics.topic(source.topic)) is None:
                raise NotFound(
                    f"{source.name} reads the topic {source.topic}, which no longer exists",
                    position=relation.position,
                )
            source = structs.replace(source, partitions=topic.partitions)
        return scan(source, alias)

    def _sources(self, query: tree.Select, limits: Limits) -> tuple[Frame, list[tree.Expression]]:
        """FROM and its joins, and the conditions that are left for WHERE."""
        where = walking.conjuncts(query.where) if query.where else []
        limits = {**limits, **limits_in(where)}
        frame = self._relation(query.source, limits)
        pending = []
        for clause in query.joins:
            on = walking.conjuncts(clause.on) if clause.on else []
            own = limits_in(on) if clause.kind in ("INNER", "LEFT") else {}
            pending.append((clause, self._relation(clause.right, {**limits, **own})))
        order = [*frame.relations, *(alias for _, right in pending for alias in right.relations)]
        while pending:
            clause, right = pending.pop(_next_join(frame, pending, where))
            # An outer join that comes later would bring back the rows that WHERE takes out here.
            is_last_word = all(later.kind in ("INNER", "LEFT") for later, _ in pending)
            on = walking.conjuncts(clause.on) if clause.on else []
            if clause.kind == "INNER" and is_last_word and any(map(has_subquery, on)):
                where += filter(has_subquery, on)
                clause = replace(clause, on=walking.conjunction([c for c in on if c not in where]))
            usable = where if is_last_word else [c for c in where if isinstance(c, tree.Comparison)]
            frame = join(frame, right, clause, usable, self.context)
        if query.joins:
            relations = {alias: frame.relations[alias] for alias in order}
            frame = with_key_named(replace(frame, relations=relations))
        return frame, where

    def select(
        self,
        query: tree.Select,
        limits: Mapping[str, int],
        *,
        outermost: bool = False,
        typed: bool = True,
    ) -> Planned:
        planner, context = self._seeing(query), self.context
        inner = Inner(
            lambda each: planner._seeing(each)._sources(each, {})[0],
            lambda each: planner._nested(each, {}),
        )
        wanted = _limits_on_items(query, limits)
        calls = calls_in(outputs_of(query), "AGGREGATE", context)
        is_row_by_row = not (calls or query.group_by or _overs(query))
        frame, where = planner._sources(query, wanted if is_row_by_row else {})
        frame = self._where(frame, query.where, where, inner)
        if query.partition_by:
            frame = partition_by(frame, query.partition_by, context)
        if query.emit == "FINAL" and not query.window:
            raise Rejected("EMIT FINAL needs a WINDOW and a GROUP BY", position=query.position)
        query = _with_aliases_replaced(query, frame, context)
        if query.group_by or calls:
            frame = with_subqueries(frame, [*query.group_by, *calls], inner, context)
            frame = group(frame, query, calls, context)
            frame = self._where(frame, query.having, None, inner, "HAVING")
        elif stray := query.window or query.having:
            clause_name = "WINDOW" if query.window else "HAVING"
            raise Rejected(f"{clause_name} needs a GROUP BY", position=stray.position)
        frame = with_subqueries(frame, outputs_of(query), inner, context)
        frame = self._analytics(frame, query, wanted)
        if not frame.grouped:
            frame = _flat_map(frame, query, context, outermost and self.purpose.reads_rows)
        binder = context.binder(frame)
        planned = Planned(frame, project(query, frame, binder, typed or query.distinct))
        return self._ordered(distinct_rows(planned) if query.distinct else planned, query, frame)

    def _where(
        self,
        frame: Frame,
        written: tree.Expression | None,
        conditions: list[tree.Expression] | None,
        inner: Inner,
        clause: str = "WHERE",
    ) -> Frame:
        """The conditions without a subquery come first, so that fewer rows are joined."""
        if conditions is None:
            conditions = walking.conjuncts(written) if written else []
        joined = [as_membership(each, self.context) for each in conditions if has_subquery(each)]
        plain = walking.conjunction([each for each in conditions if not has_subquery(each)])
        for condition in filter(None, [plain if joined else written, *joined]):
            frame = with_subqueries(frame, [condition], inner, self.context)
            frame = frame.filtered(self.context.binder(frame).predicate(condition, clause))
        return frame

    def _analytics(self, frame: Frame, query: tree.Select, wanted: Limits) -> Frame:
        overs = _overs(query)
        if not overs:
            if query.qualify:
                hint = "use WHERE or HAVING"
                raise Rejected("QUALIFY needs an OVER", hint=hint, position=query.qualify.position)
            return frame
        limits = {**wanted, **limits_in(walking.conjuncts(query.qualify) if query.qualify else [])}
        if self.purpose.limits_later:
            limits = {**dict.fromkeys(overs, 2), **limits}
        limits = {frame.qualified(node): most for node, most in limits.items()}
        frame = with_analytics(frame, overs, limits, self.purpose.as_stream, self.context)
        if query.qualify:
            return frame.filtered(self.context.binder(frame).predicate(query.qualify, "QUALIFY"))
        return frame

    def _ordered(self, planned: Planned, query: tree.Select, names: Frame) -> Planned:
        order = tuple(self._sort(planned, query, names, each) for each in query.order_by)
        if query.top is None:
            return replace(planned, order=order)
        frame = first_rows(planned.frame, order, query.top, query.offset)
        return Planned(frame, planned.items, order)

    def _sort(
        self, planned: Planned, query: tree.Select, names: Frame, by: tree.Ordering
    ) -> nodes.Sort:
        """ORDER BY takes a column of the result by its name or number, or else any expression."""
        node, items = by.expression, planned.items
        found = [item for item in items if node == tree.ColumnRef(item.name)]
        if isinstance(node, tree.Constant):
            found = [item for number, item in enumerate(items, 1) if node == tree.Constant(number)]
        elif not found:
            found = [item for item in items if item.node == names.qualified(node)]
        if found:
            return sort_by(found[0].expression, by)
        if query.distinct or isinstance(node, tree.Constant):
            problem = "ORDER BY takes one of the selected columns here, or its number"
            raise Rejected(problem, position=by.position)
        return sort_by(self.context.binder(planned.frame).typed(node)[0], by)


def _next_join(
    frame: Frame, pending: Sequence[tuple[tree.Join, Frame]], where: Sequence[tree.Expression]
) -> int:
    """Of some relations with commas between, the first that WHERE ties to those before."""
    for place, (clause, right) in enumerate(pending):
        if clause.on is not None:
            break
        ties = between(frame, right, where)
        if any(isinstance(each, tree.Comparison) and each.operator == "=" for each in ties):
            return place
    return 0


def _overs(query: tree.Select) -> list[tree.Over]:
    return [
        over
        for root in outputs_of(query)
        for over in walking.outermost(root, lambda node: isinstance(node, tree.Over))
    ]


def _limits_on_items(query: tree.Select, limits: Mapping[str, int]) -> Limits:
    """From limits on a query's columns to limits on what it selects for them."""
    if query.top is not None:
        return {}
    found: dict[tree.Expression, int] = {}
    for item in query.items:
        if isinstance(item, tree.AllColumns):
            found |= {tree.ColumnRef(name, item.source): most for name, most in limits.items()}
        elif isinstance(item, tree.Selected):
            own = item.expression.name if isinstance(item.expression, tree.ColumnRef) else None
            if (name := item.alias or own or "") in limits:
                found[item.expression] = limits[name]
    named = {item.alias for item in query.items if isinstance(item, tree.Selected)}
    selected = [item.expression for item in query.items if isinstance(item, tree.Selected)]
    return {
        node: most
        for node, most in found.items()
        if node in selected or not (isinstance(node, tree.ColumnRef) and node.name in named)
    }


def _with_aliases_replaced(query: tree.Select, frame: Frame, context: Context) -> tree.Select:
    """After FROM, a name that is no column of it may be that of a column of the result."""
    aliases = {i.alias: i.expression for i in query.items if isinstance(i, tree.Selected)}

    def resolved(node: tree.Node) -> tree.Node | None:
        if isinstance(node, tree.ColumnRef) and not node.source and not frame.matches(node):
            return aliases.get(node.name)
        return node if isinstance(node, tree.Select) else None

    def grouped_by(node: tree.Expression) -> tree.Expression:
        """A number is a constant, as in ksqlDB, unless the column in that place needs grouping."""
        item = by_alias(tree.Ordering(node), query).expression
        if isinstance(node, tree.Constant) and not calls_in([item], "AGGREGATE", context):
            return item if any(map(frame.matches, columns_in(item))) else node
        return walking.rewrite(node, resolved)

    def sorted_by(ordering: tree.Ordering) -> tree.Ordering:
        is_plain = isinstance(ordering.expression, tree.ColumnRef | tree.Constant)
        return ordering if is_plain else walking.rewrite(by_alias(ordering, query), resolved)

    return replace(
        query,
        group_by=tuple(map(grouped_by, query.group_by)),
        having=query.having and walking.rewrite(query.having, resolved),
        qualify=query.qualify and walking.rewrite(query.qualify, resolved),
        order_by=tuple(map(sorted_by, query.order_by)),
    )


def _table_calls(query: tree.Select, context: Context) -> list[tree.Call]:
    for root in query.items:
        for case in walking.outermost(root, lambda node: isinstance(node, tree.Case)):
            if inside := calls_in([case], "TABLE", context):
                raise Rejected(
                    f"{inside[0].name} cannot stand in a CASE, since it would multiply or drop the "
                    "rows of the other branches too",
                    hint=f"put the CASE inside: {inside[0].name}(CASE ... ELSE ARRAY[x] END)",
                    position=inside[0].position,
                )
    return calls_in(query.items, "TABLE", context)


def _flat_map(frame: Frame, query: tree.Select, context: Context, of_current_rows: bool) -> Frame:
    if not (calls := _table_calls(query, context)):
        return frame
    if frame.is_table and not of_current_rows:
        raise Rejected(
            f"{calls[0].name} gives several rows for one key, so it cannot keep a table current",
            hint="it can read a stream, or the rows of one table in a pull query",
            position=calls[0].position,
        )
    binder = context.binder(frame)
    by_node = {frame.qualified(call): binder.table_call(call) for call in calls}
    step = nodes.FlatMap(frame.step, tuple(array for array, _ in by_node.values()))
    result = frame.extended(step, (of for _, of in by_node.values()))
    for index, node in enumerate(by_node, len(frame.slots)):
        result = result.knowing(node, result.column(index))
    return result
