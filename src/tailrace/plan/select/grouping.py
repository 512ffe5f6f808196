"""Plans GROUP BY, its window and its aggregate functions."""

from collections.abc import Sequence
from dataclasses import replace
from zoneinfo import available_timezones

from msgspec import structs

from tailrace.days import DAY_MS
from tailrace.errors import LimitExceeded, Rejected, did_you_mean
from tailrace.functions.aggregator import BY_COUNTED_VALUES
from tailrace.plan.context import Context
from tailrace.plan.expressions import AggregateCall, ColumnAt, Expression
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import column_types, key_window
from tailrace.plan.select.frame import Frame, KeyPart, Slot
from tailrace.plan.select.keys import bind_key, distinct
from tailrace.schema import BIGINT, WINDOW_BOUNDS, ArrayType, MapType, SqlType, StructType
from tailrace.sql import tree, walking
from tailrace.sql.limits import MAX_WINDOWS_PER_RECORD
from tailrace.sql.printer import to_sql

_WITH_DISTINCT = {"COUNT_DISTINCT": "COUNT", "COLLECT_SET": "COLLECT_LIST"}


def outputs_of(query: tree.Select) -> list[tree.Node]:
    """The clauses that are computed after GROUP BY."""
    return [*query.items, *filter(None, [query.having, query.qualify]), *query.order_by]


def calls_in(roots: Sequence[tree.Node], kind: str, context: Context) -> list[tree.Call]:
    """The outermost calls of one kind of function. One with OVER counts only for its arguments."""

    def is_wanted(node: tree.Node) -> bool:
        if isinstance(node, tree.Call):
            return context.functions.kind(node.name) == kind
        return isinstance(node, tree.Over)

    calls = []
    for node in (found for root in roots for found in walking.outermost(root, is_wanted)):
        if isinstance(node, tree.Over):
            inside = [*walking.children(node.call), *node.partition_by, *node.order_by]
            calls += calls_in(inside, kind, context)
        else:
            calls.append(node)
    return calls


def bind_aggregate(frame: Frame, call: tree.Call, context: Context) -> AggregateCall:
    binder, on_table = context.binder(frame), frame.is_table
    if call.distinct and not call.arguments:
        raise Rejected("DISTINCT needs an argument", position=call.position)
    plain = _with_argument(replace(call, distinct=False, filter=None), frame)
    bound = binder.aggregate(plain, on_table and call.name not in BY_COUNTED_VALUES)
    if on_table and bound.function in _WITH_DISTINCT:
        bound = structs.replace(bound, function=_WITH_DISTINCT[bound.function], distinct=True)
    condition = call.filter and binder.predicate(call.filter, "FILTER")
    return structs.replace(bound, distinct=bound.distinct or call.distinct, filter=condition)


def aggregated(
    input: nodes.Step,
    key: Sequence[Expression],
    calls: Sequence[AggregateCall],
    window: nodes.Window | None = None,
    total: bool = False,
) -> nodes.Aggregate:
    """A group of a table counts its rows, after `calls`, so as to end with its last."""
    if calls and nodes.is_table(input) and not total and nodes.COUNT_ROWS not in calls:
        calls = [*calls, nodes.COUNT_ROWS]
    return nodes.Aggregate(input, tuple(key), tuple(calls), window, total=total)


def group(frame: Frame, query: tree.Select, calls: Sequence[tree.Call], context: Context) -> Frame:
    # With no GROUP BY, all is one group.
    nodes_of_key = distinct(frame, query.group_by or [tree.Constant(1)], "GROUP BY")
    key = [bind_key(frame, node, context)[0] for node in nodes_of_key]
    by_node = {frame.qualified(call): bind_aggregate(frame, call, context) for call in calls}
    window = _window(query, frame)
    one_row = not query.group_by and window is None
    step = aggregated(frame.step, key, list(by_node.values()), window, one_row)
    types = column_types(step)
    columns = {node: ColumnAt(i, types[i]) for i, node in enumerate([*nodes_of_key, *by_node])}
    bounds = (len(types) - 2, len(types) - 1) if window else ()
    parts = [KeyPart.of(index, node, nullable=True) for index, node in enumerate(nodes_of_key)]
    return Frame(
        step,
        tuple(map(Slot, types)),
        tuple(parts) if query.group_by else (KeyPart(0),),
        frame.relations,
        key_window(step),
        bounds,
        grouped=(frame, _Groups(frame, nodes_of_key, columns, bounds, context)),
        one_row=one_row,
        of_sources=False,
    )


class _Groups:
    """The scope of what is computed from an Aggregate's row."""

    def __init__(
        self,
        frame: Frame,
        key: Sequence[tree.Expression],
        columns: dict[tree.Expression, ColumnAt],
        bounds: tuple[int, ...],
        context: Context,
    ) -> None:
        self._frame, self._context = frame, context
        self.key, self._columns = key, columns
        named = zip(WINDOW_BOUNDS, bounds, strict=False)
        self._bounds = {name: ColumnAt(index, BIGINT) for name, index in named}

    def resolve(self, node: tree.Expression) -> Expression | None:
        if isinstance(node, tree.Constant):
            return None
        if isinstance(node, tree.ColumnRef) and self._is_bound(node):
            return self._bounds[node.name]
        qualified = self._frame.qualified(node)
        if qualified in self._columns:
            return self._columns[qualified]
        if isinstance(qualified, tree.Arithmetic):
            return self._starting_with_key(qualified)
        if isinstance(node, tree.ColumnRef):
            function = _one_value_of(self._frame, self._context.binder(self._frame).typed(node)[1])
            raise Rejected(
                f"{to_sql(node)} is neither in GROUP BY nor inside an aggregate function",
                hint=f"add it to GROUP BY, or write {function}({to_sql(node)})",
                position=node.position,
            )
        return None

    def _is_bound(self, column: tree.ColumnRef) -> bool:
        if column.name not in self._bounds:
            return False
        if self._frame.is_join and column.source is None:
            raise Rejected(
                f"in a join, {column.name} needs a source's name, as ROWTIME does",
                hint=f"write {next(iter(self._frame.relations))}.{column.name}",
                position=column.position,
            )
        return column.source is None or column.source in self._frame.relations

    def _starting_with_key(self, chain: tree.Arithmetic) -> Expression | None:
        """Chains are flat, so in `a + b + COUNT(*)` the key `a + b` is no node of its own."""
        for key in self.key:
            if isinstance(key, tree.Arithmetic) and (count := len(key.operands)):
                start = tree.Arithmetic(chain.operands[:count], chain.operators[: count - 1])
                if start == key:
                    rest = (key, *chain.operands[count:]), chain.operators[count - 1 :]
                    regrouped = tree.Arithmetic(*rest, position=chain.position)
                    return self._context.binder(self).bind(regrouped)
        return None


def _one_value_of(frame: Frame, of: SqlType) -> str:
    """An aggregate to suggest. A table's rows have no order, so none of them is the latest."""
    if not frame.is_table:
        return "LATEST_BY_OFFSET"
    return "COLLECT_LIST" if isinstance(of, ArrayType | MapType | StructType) else "MAX"


def _with_argument(call: tree.Call, frame: Frame) -> tree.Call:
    """`MAX(*)` and `MAX()` mean `MAX(ROWTIME)`."""
    if call.arguments or call.name == "COUNT":
        return call
    time = tree.ColumnRef("ROWTIME", next(iter(frame.relations)), position=call.position)
    return replace(call, arguments=(time,))


def _window(query: tree.Select, frame: Frame) -> nodes.Window | None:
    if (window := query.window) is None:
        return None
    if problem := _problem(window, frame):
        raise Rejected(problem, position=window.position)
    if window.zone is not None and window.zone not in available_timezones():
        hint = did_you_mean(window.zone, available_timezones())
        raise Rejected(f"there is no zone {window.zone!r}", hint=hint, position=window.position)
    if window.advance_ms and window.size_ms > window.advance_ms * MAX_WINDOWS_PER_RECORD:
        raise LimitExceeded(
            f"a record may fall in at most {MAX_WINDOWS_PER_RECORD} hopping windows",
            hint="advance by more",
            position=window.position,
        )
    return nodes.Window(
        kind=window.kind,
        size_ms=window.size_ms,
        advance_ms=window.advance_ms,
        grace_ms=window.grace_ms,
        retention_ms=window.retention_ms,
        emit_final=query.emit == "FINAL",
        zone=window.zone,
    )


def _problem(window: tree.Window, frame: Frame) -> str | None:
    if frame.is_table:
        return "WINDOW needs a stream, and this query reads a table"
    if window.size_ms == 0:
        return "a window's length must be more than zero"
    if window.advance_ms is not None and not 0 < window.advance_ms <= window.size_ms:
        return "ADVANCE BY must be more than zero, and at most the window's SIZE"
    in_days = window.size_ms % DAY_MS == (window.advance_ms or 0) % DAY_MS == 0
    if window.zone is not None and (window.kind == "SESSION" or not in_days):
        return "a window in a TIME ZONE is TUMBLING or HOPPING, by whole days"
    least = window.size_ms + (window.grace_ms or 0)
    if window.retention_ms is not None and window.retention_ms < least:
        return "RETENTION must be at least the window's length plus its GRACE PERIOD"
    return None
