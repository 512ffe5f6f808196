"""Plans OVER and ORDER BY ... LIMIT: rankings become a top N, and the rest runs along a stream."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast, get_args

from tailrace.errors import Rejected
from tailrace.functions.widening import is_scalar
from tailrace.plan import expressions as ir
from tailrace.plan.binding.coercion import unify
from tailrace.plan.context import Context
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import key_types
from tailrace.plan.select.frame import Frame, KeyPart
from tailrace.plan.select.grouping import bind_aggregate
from tailrace.plan.select.keys import bind_key, keyed_by, unwindowed
from tailrace.schema import BIGINT
from tailrace.sql import tree
from tailrace.sql.printer import to_sql

_RANKINGS: tuple[nodes.RankFunction, ...] = get_args(nodes.RankFunction)

Limits = Mapping[tree.Expression, int]
"""The greatest value that some conditions allow each of some expressions."""


def limits_in(conditions: Sequence[tree.Expression]) -> dict[tree.Expression, int]:
    limits: dict[tree.Expression, int] = {}
    for node, most in (found for each in conditions for found in _limit(each)):
        limits[node] = max(min(most, limits.get(node, most)), 0)
    return limits


def _limit(condition: tree.Expression) -> Iterator[tuple[tree.Expression, int]]:
    match condition:
        case (
            tree.Comparison("<=" | "=", node, tree.Constant(int(most)))
            | tree.Comparison(">=" | "=", tree.Constant(int(most)), node)
            | tree.Between(node, _, tree.Constant(int(most)))
        ):
            yield node, most
        case tree.Comparison("<", node, tree.Constant(int(past))) | tree.Comparison(
            ">", tree.Constant(int(past)), node
        ):
            yield node, past - 1
        case tree.In(node, items):
            values = [item.value for item in items if isinstance(item, tree.Constant)]
            if len(numbers := [v for v in values if isinstance(v, int)]) == len(items):
                yield node, max(numbers)


def sort_by(value: ir.Expression, ordering: tree.Ordering) -> nodes.Sort:
    if not is_scalar(value.type):
        raise Rejected(f"values of the type {value.type} have no order", position=ordering.position)
    return nodes.Sort(value, ordering.descending, ordering.nulls_first)


def with_analytics(
    frame: Frame, overs: Sequence[tree.Over], limits: Limits, as_stream: bool, context: Context
) -> Frame:
    """Computes each OVER. With `as_stream`, rows that are numbered by time stay a stream."""
    overs = cast(list[tree.Over], list(dict.fromkeys(map(frame.qualified, overs))))
    rankings = [over for over in overs if over.call.name in _RANKINGS]
    for over in rankings:
        if over.call.arguments or over.call.filter or over.span or not over.order_by:
            problem = f"{over.call.name}() takes an ORDER BY, and no argument, FILTER or frame"
            raise Rejected(problem, position=over.position)
    if as_stream or not any(over in limits for over in rankings):
        rankings = [o for o in rankings if o.call.name != "ROW_NUMBER" or not _in_time(frame, o)]
    by_partition: dict[tuple[tree.Expression, ...], list[tree.Over]] = {}
    for over in overs:
        if over not in rankings:
            by_partition.setdefault(over.partition_by, []).append(over)
    for together in by_partition.values():
        frame = _along_stream(frame, together, context)
    return _ranked(frame, rankings, limits, context) if rankings else frame


def _in_time(frame: Frame, over: tree.Over) -> bool:
    match over.order_by:
        case (tree.Ordering(node, descending=False),):
            return frame.is_time(node)
    return False


def _along_stream(frame: Frame, overs: Sequence[tree.Over], context: Context) -> Frame:
    for over in overs:
        if frame.is_table:
            raise Rejected(
                f"{over.call.name} OVER needs a stream, since a change to a table could alter "
                "every later row",
                hint="use GROUP BY in a subquery, and join its result",
                position=over.position,
            )
        if not _in_time(frame, over):
            raise Rejected(
                f"{over.call.name} OVER takes a stream's rows in order of time",
                hint="write ORDER BY ROWTIME, or the stream's TIMESTAMP column, and nothing else",
                position=over.position,
            )
    frame = unwindowed(frame)
    partition = tuple(bind_key(frame, node, context)[0] for node in overs[0].partition_by)
    calls = tuple(_over_call(frame, over, context) for over in overs)
    step = nodes.Over(frame.step, partition, calls)
    result = frame.extended(step, (each.call.type for each in calls))
    for index, over in enumerate(overs, len(frame.slots)):
        result = result.knowing(over, result.column(index))
    return keyed_by(result, frame.key)


def _over_call(frame: Frame, over: tree.Over, context: Context) -> nodes.OverCall:
    call = over.call
    if call.name == "ROW_NUMBER":
        return nodes.OverCall(nodes.COUNT_ROWS, "ROWS", None)
    if call.name == "LAG":
        return _lag(frame, over, context)
    if call.name == "LEAD" or context.functions.kind(call.name) != "AGGREGATE":
        hint = "OVER follows an aggregate function, LAG, ROW_NUMBER, RANK or DENSE_RANK"
        raise Rejected(f"{call.name} takes no OVER", hint=hint, position=call.position)
    span = over.span or tree.Span("RANGE", None)
    return nodes.OverCall(bind_aggregate(frame, call, context), span.unit, span.preceding)


def _lag(frame: Frame, over: tree.Over, context: Context) -> nodes.OverCall:
    defaults = (tree.Constant(1), tree.Constant(None))
    match (*over.call.arguments, *defaults[max(len(over.call.arguments) - 1, 0) :]):
        case (value, tree.Constant(int(distance)), default) if distance >= 0 and not over.span:
            binder = context.binder(frame)
            arguments, of = unify([binder.typed(value)[0], binder.bind(default)])
            assert of is not None
            return nodes.OverCall(ir.AggregateCall("LAG", arguments, (), of), "ROWS", distance)
    raise Rejected(
        "LAG takes a value, perhaps a number of rows and a default, and no frame",
        position=over.position,
    )


def _ranked(frame: Frame, overs: Sequence[tree.Over], limits: Limits, context: Context) -> Frame:
    first = overs[0]
    if any((o.partition_by, o.order_by) != (first.partition_by, first.order_by) for o in overs):
        raise Rejected(
            "the rankings of one SELECT must have the same PARTITION BY and ORDER BY",
            hint="put one of them in a subquery",
            position=overs[-1].position,
        )
    limited = next((over for over in overs if over in limits), None)
    if limited is None:
        raise Rejected(
            f"{first.call.name}() needs a limit, since one row could change the rank of all others",
            hint=f"add QUALIFY {to_sql(first)} <= 10, or filter on it in an outer query",
            position=first.position,
        )
    by, *functions = (cast(nodes.RankFunction, over.call.name) for over in (limited, *overs))
    partition = [bind_key(frame, node, context)[0] for node in first.partition_by]
    order = tuple(sort_by(context.binder(frame).typed(o.expression)[0], o) for o in first.order_by)
    frame = unwindowed(frame)
    step = nodes.TopN(frame.step, tuple(partition), order, by, limits[limited], tuple(functions))
    numbers = tuple(over for over in overs if over.call.name == "ROW_NUMBER")
    result = _after_top_n(frame, step, first.partition_by, numbers)
    for index, over in enumerate(overs, len(frame.slots)):
        result = result.knowing(over, result.column(index))
    return result


def first_rows(frame: Frame, order: tuple[nodes.Sort, ...], count: int, skipped: int) -> Frame:
    """ORDER BY with LIMIT and OFFSET."""
    frame = unwindowed(frame)
    functions: tuple[nodes.RankFunction, ...] = ("ROW_NUMBER",) if skipped else ()
    step = nodes.TopN(frame.step, (), order, "ROW_NUMBER", count + skipped, functions)
    result = replace(_after_top_n(frame, step, (), ()), one_row=count <= 1 or frame.one_row)
    if not skipped:
        return result
    number = result.column(len(frame.slots))
    return result.filtered(ir.Compare(">", number, ir.constant(skipped, BIGINT)))


def _after_top_n(
    frame: Frame,
    step: nodes.TopN,
    partition_by: Sequence[tree.Expression],
    numbers: tuple[tree.Expression, ...],
) -> Frame:
    parts = list(frame.key)
    if not frame.is_table:
        own = {node for part in frame.key for node in part.names}
        parts = [
            replace(KeyPart.of(0, node, nullable=True), wants_json=node not in own)
            for node in partition_by
        ]
        parts += [KeyPart(0, numbers, frozenset(numbers))] * step.has_positions
    result = frame.extended(step, [BIGINT] * len(step.functions) + key_types(step))
    key = (replace(p, index=i) for i, p in enumerate(parts, len(result.slots) - len(parts)))
    return replace(result, key=tuple(key), of_sources=False)
