"""Finds rankings whose rows never go and never fall, such as the greatest counts over a stream."""

from tailrace.plan.expressions import ColumnAt, Constant, Expression
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import width
from tailrace.schema import BIGINT, INTEGER, TIMESTAMP


def only_rises(top: nodes.TopN) -> bool:
    """Whether a row that is not among the first can enter only by a change of its own."""
    step, expressions = top.input, [*top.partition, *(sort.expression for sort in top.order)]
    while isinstance(step, nodes.Project | nodes.Rekey):
        expressions = [_before(step, each) for each in expressions]
        step = step.input
    # A dense rank also improves when two rows above it come to tie.
    if top.by == "DENSE_RANK" or not isinstance(step, nodes.Aggregate):
        return False
    if nodes.is_table(step.input) or (step.window and step.window.kind == "SESSION"):
        return False
    partition, order = expressions[: len(top.partition)], expressions[len(top.partition) :]
    return all(_is_fixed(step, each) for each in partition) and all(
        _is_fixed(step, each) or _rises(step, each, sort)
        for each, sort in zip(order, top.order, strict=True)
    )


def _before(step: nodes.Project | nodes.Rekey, expression: Expression) -> Expression:
    """A column as the step computes it. Other expressions stay, and count as unknown."""
    if not isinstance(expression, ColumnAt):
        return expression
    if isinstance(step, nodes.Project):
        return step.columns[expression.index]
    added = expression.index - width(step.input)
    return step.key[added] if added >= 0 else expression


def _is_fixed(step: nodes.Aggregate, expression: Expression) -> bool:
    """The key and the window's bounds are."""
    computed = range(len(step.key), len(step.key) + len(step.carried) + len(step.calls))
    is_column = isinstance(expression, ColumnAt) and expression.index not in computed
    return is_column or isinstance(expression, Constant)


def _rises(step: nodes.Aggregate, expression: Expression, sort: nodes.Sort) -> bool:
    first_call = len(step.key) + len(step.carried)
    if not isinstance(expression, ColumnAt) or expression.index < first_call:
        return False
    call = step.calls[expression.index - first_call]
    if call.function == "COUNT":
        return sort.descending
    is_extreme = call.function == ("MAX" if sort.descending else "MIN")
    return is_extreme and not sort.nulls_first and call.type in (INTEGER, BIGINT, TIMESTAMP)
