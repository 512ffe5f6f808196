"""Expressions as plain functions of a row, for pull queries and INSERT VALUES."""

from collections.abc import Callable, Sequence
from typing import Any

from tailrace.errors import Rejected
from tailrace.functions import Registry
from tailrace.functions.failures import reason_of
from tailrace.plan.expressions import Constant, Expression, columns_used
from tailrace.runtime.expressions.code import Names
from tailrace.runtime.expressions.emitter import Emitter
from tailrace.runtime.expressions.writer import ExpressionWriter
from tailrace.schema import Row


def compile_row(expressions: Sequence[Expression], registry: Registry) -> Callable[[Row], Row]:
    writer, columns = ExpressionWriter(registry), _columns(expressions)
    values = [writer.value(expression, columns) for expression in expressions]
    body = [line for lines, _ in values for line in lines]
    body.append(f"return ({''.join(f'{source}, ' for _, source in values)})")
    return Names(writer.namespace).define("row", body)


def compile_predicate(expression: Expression, registry: Registry) -> Callable[[Row], bool]:
    writer = ExpressionWriter(registry)
    lines, source = writer.condition(expression, _columns([expression]))
    return Names(writer.namespace).define("row", [*lines, f"return bool({source})"])


def evaluate(expression: Expression, registry: Registry) -> Any:
    """The value of an expression that reads no column. Here a failure is an error, not NULL."""
    if isinstance(expression, Constant):
        return expression.value
    names = Names({})
    code = Emitter(registry, names, guard_items=False).emit(expression, lenient=True)
    if code.known:
        return code.value
    try:
        return names.define("", [f"return {code}"])()
    except Exception as error:
        raise Rejected(f"the value cannot be computed: {reason_of(error)}") from error


def _columns(expressions: Sequence[Expression]) -> list[str]:
    return [f"row[{index}]" for index in range(max(columns_used(*expressions), default=-1) + 1)]
