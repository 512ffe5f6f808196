"""Rewrites a plan so that nothing is decoded, sent or stored that no later step reads.

In the result, a Project stands right above each step that is not a stateless one, and right below
it. The one below ends with what the step partitions by, such as a group's key or a foreign key.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from tailrace.plan.expressions import (
    AggregateCall,
    ColumnAt,
    Expression,
    columns_used,
    replace_columns,
)
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import column_types, width

Places = dict[int, int]
"""Where each surviving column of a step now is."""


def prune(root: nodes.Sink | nodes.Output) -> nodes.Sink | nodes.Output:
    return replace(root, input=_narrow(root.input, range(width(root.input))))


def _narrow(
    step: nodes.Step, kept: Iterable[int], appended: tuple[Expression, ...] = ()
) -> nodes.Project:
    """The step with just the columns `kept`, followed by some expressions over its old row."""
    types = column_types(step)
    wanted = (*(ColumnAt(index, types[index]) for index in kept), *appended)
    pruned, places = _prune(step, columns_used(*wanted))
    return nodes.Project(pruned, _moved(wanted, places))


def _prune(step: nodes.Step, needed: set[int]) -> tuple[nodes.Step, Places]:
    match step:
        case nodes.Scan():
            return _topped(step, {index: index for index in needed})
        case nodes.Filter():
            inner, places = _prune(step.input, needed | columns_used(step.predicate))
            return nodes.Filter(inner, *_moved([step.predicate], places)), places
        case nodes.Project():
            kept = [step.columns[index] for index in sorted(needed)]
            inner, places = _prune(step.input, columns_used(*kept))
            return nodes.Project(inner, _moved(kept, places)), _in_order(needed)
        case nodes.Rekey():
            inner, key, places = _appending(step.input, step.key, needed)
            return nodes.Rekey(inner, key, step.keeps_window), places
        case nodes.FlatMap():
            inner, arrays, places = _appending(step.input, step.arrays, needed)
            return nodes.FlatMap(inner, arrays), places
        case nodes.Aggregate():
            return _topped(_aggregate(step), {index: index for index in needed})
        case nodes.Join() | nodes.ForeignKeyJoin() | nodes.HashJoin():
            return _topped(*_join(step, needed))
        case nodes.Union():
            branches = tuple(_narrow(branch, sorted(needed)) for branch in step.branches)
            return _topped(nodes.Union(branches), _in_order(needed))
        case nodes.Identify():
            inner, places = _extended(step, needed)
            return _topped(nodes.Identify(inner), places)
        case nodes.TopN():
            return _topped(*_top_n(step, needed))
        case nodes.Over():
            used = {index for each in step.calls for index in _read_by(each.call)}
            inner, places = _extended(step, needed | used, step.partition)
            calls = tuple(replace(each, call=_moved_call(each.call, places)) for each in step.calls)
            over = nodes.Over(inner, _last_columns(inner, len(step.partition)), calls)
            return _topped(over, {index: places[index] for index in needed})


def _extended(
    step: nodes.Identify | nodes.TopN | nodes.Over,
    needed: set[int],
    appended: tuple[Expression, ...] = (),
) -> tuple[nodes.Project, Places]:
    """For a step whose row is its input's and then some more."""
    before = width(step.input)
    places = _in_order(index for index in needed if index < before)
    inner = _narrow(step.input, places, appended)
    return inner, places | {i: i - before + len(inner.columns) for i in needed if i >= before}


def _top_n(step: nodes.TopN, needed: set[int]) -> tuple[nodes.Step, Places]:
    sorted_by = tuple(sort.expression for sort in step.order)
    inner, places = _extended(step, needed, sorted_by + step.partition)
    columns = _last_columns(inner, len(sorted_by) + len(step.partition))
    order = tuple(replace(s, expression=c) for s, c in zip(step.order, columns, strict=False))
    return replace(step, input=inner, order=order, partition=columns[len(order) :]), places


def _read_by(call: AggregateCall) -> set[int]:
    return columns_used(*call.arguments, *filter(None, [call.filter]))


def _moved_call(call: AggregateCall, places: Places) -> AggregateCall:
    condition = call.filter and _moved([call.filter], places)[0]
    return replace(call, arguments=_moved(call.arguments, places), filter=condition)


def _appending(
    step: nodes.Step, appended: tuple[Expression, ...], needed: set[int]
) -> tuple[nodes.Step, tuple[Expression, ...], Places]:
    before = width(step)
    inner, places = _prune(step, {i for i in needed if i < before} | columns_used(*appended))
    after = width(inner)
    added = {before + place: after + place for place in range(len(appended))}
    return inner, _moved(appended, places), places | added


def _aggregate(step: nodes.Aggregate) -> nodes.Aggregate:
    # Every call stays, read or not, so that a new projection finds the same state.
    places = _in_order(columns_used(*step.carried).union(*map(_read_by, step.calls)))
    inner = _narrow(step.input, places, step.key)
    return replace(
        step,
        input=inner,
        key=_last_columns(inner, len(step.key)),
        calls=tuple(_moved_call(call, places) for call in step.calls),
        carried=_moved(step.carried, places),
    )


def _join(
    step: nodes.Join | nodes.ForeignKeyJoin | nodes.HashJoin, needed: set[int]
) -> tuple[nodes.Step, Places]:
    middle = width(step.left)
    end = middle + width(step.right)
    condition = None if isinstance(step, nodes.ForeignKeyJoin) else step.condition
    used = needed | columns_used(*filter(None, [condition]))
    from_left = sorted(index for index in used if index < middle)
    from_right = sorted(index - middle for index in used if middle <= index < end)
    left_key = right_key = tuple[Expression, ...]()
    if isinstance(step, nodes.HashJoin):
        left_key, right_key = step.left_key, step.right_key
    elif isinstance(step, nodes.ForeignKeyJoin):
        left_key = step.foreign_key
    left, right = (
        _narrow(step.left, from_left, left_key),
        _narrow(step.right, from_right, right_key),
    )
    places = _in_order(from_left)
    places |= {middle + index: len(left.columns) + i for i, index in enumerate(from_right)}
    places |= {i: i - end + len(left.columns) + len(right.columns) for i in needed if i >= end}
    left_key, right_key = _last_columns(left, len(left_key)), _last_columns(right, len(right_key))
    step = replace(step, left=left, right=right)
    if isinstance(step, nodes.ForeignKeyJoin):
        step = replace(step, foreign_key=left_key)
    elif isinstance(step, nodes.HashJoin):
        step = replace(step, left_key=left_key, right_key=right_key)
    if condition:
        step = replace(step, condition=_moved([condition], places)[0])
    return step, {index: places[index] for index in needed}


def _topped(step: nodes.Step, places: Places) -> tuple[nodes.Step, Places]:
    types = column_types(step)
    columns = tuple(ColumnAt(places[index], types[places[index]]) for index in sorted(places))
    return nodes.Project(step, columns), _in_order(places)


def _last_columns(step: nodes.Project, count: int) -> tuple[Expression, ...]:
    columns = [ColumnAt(index, type) for index, type in enumerate(column_types(step))]
    return tuple(columns[len(columns) - count :])


def _in_order(indexes: Iterable[int]) -> Places:
    return {index: place for place, index in enumerate(sorted(indexes))}


def _moved(expressions: Iterable[Expression], places: Places) -> tuple[Expression, ...]:
    def move(column: ColumnAt) -> Expression:
        return ColumnAt(places[column.index], column.type)

    return tuple(replace_columns(expression, move) for expression in expressions)
