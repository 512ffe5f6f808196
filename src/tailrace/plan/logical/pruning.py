"""Rewrites a plan so that nothing is decoded, sent or stored that no later step reads.

In the result, a Project stands right above each Scan, Aggregate and join, and right below each
Aggregate and join. The one below ends with the group's key or the foreign key.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from tailrace.plan.expressions import ColumnAt, Expression, columns_used, replace_columns
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import column_types, key_types, width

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
            return nodes.Rekey(inner, key), places
        case nodes.FlatMap():
            inner, arrays, places = _appending(step.input, step.arrays, needed)
            return nodes.FlatMap(inner, arrays), places
        case nodes.Aggregate():
            return _topped(_aggregate(step), {index: index for index in needed})
        case nodes.Join() | nodes.ForeignKeyJoin():
            return _topped(*_join(step, needed))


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
    arguments = [argument for call in step.calls for argument in call.arguments]
    places = _in_order(columns_used(*arguments, *step.carried))
    inner = _narrow(step.input, places, step.key)
    return replace(
        step,
        input=inner,
        key=_last_columns(inner, len(step.key)),
        calls=tuple(replace(call, arguments=_moved(call.arguments, places)) for call in step.calls),
        carried=_moved(step.carried, places),
    )


def _join(step: nodes.Join | nodes.ForeignKeyJoin, needed: set[int]) -> tuple[nodes.Step, Places]:
    middle = width(step.left)
    end = middle + width(step.right)
    from_left = sorted(index for index in needed if index < middle)
    from_right = sorted(index - middle for index in needed if middle <= index < end)
    foreign_key = step.foreign_key if isinstance(step, nodes.ForeignKeyJoin) else ()
    left, right = _narrow(step.left, from_left, foreign_key), _narrow(step.right, from_right)
    places = _in_order(from_left)
    places |= {middle + index: len(left.columns) + i for i, index in enumerate(from_right)}
    step = replace(step, left=left, right=right)
    if isinstance(step, nodes.ForeignKeyJoin):
        return replace(step, foreign_key=_last_columns(left, len(foreign_key))), places
    key_start = len(left.columns) + len(right.columns)
    places |= {end + i: key_start + i for i in range(len(key_types(step))) if end + i in needed}
    return step, places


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
