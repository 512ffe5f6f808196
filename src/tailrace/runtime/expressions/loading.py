"""Finds the code for the calls in a stored plan."""

from collections.abc import Callable, Sequence

from tailrace.errors import Rejected
from tailrace.functions import Registry
from tailrace.functions.aggregator import Aggregator, Setup
from tailrace.functions.resolution import Argument, LambdaArgument, Resolved, resolve
from tailrace.functions.signatures import UNIT
from tailrace.plan.expressions import AggregateCall, Expression, Lambda, Unit
from tailrace.schema import ArrayType, SqlType


def load_call(
    registry: Registry, name: str, arguments: Sequence[Expression], planned: SqlType
) -> Resolved:
    function = registry.get(name)
    resolved = resolve(function, [_argument(each) for each in arguments])
    gives = ArrayType(resolved.returns) if function.kind == "TABLE" else resolved.returns
    if gives != planned:
        raise Rejected(
            f"{name} gave {planned} when the query was created, but now gives {gives}",
            hint="restore the function, or create the query again",
        )
    return resolved


def load_aggregator(registry: Registry, call: AggregateCall, undoes: bool) -> Aggregator:
    resolved = load_call(registry, call.function, (*call.arguments, *call.options), call.type)
    options = [option.value for option in call.options]
    make: Callable[..., Aggregator] = resolved.variant.implementation
    return make(Setup(resolved.types, call.limit, undoes), *options)


def _argument(expression: Expression) -> Argument:
    match expression:
        case Unit():
            return UNIT
        case Lambda(parameters, body):
            return LambdaArgument(len(parameters), lambda _: body.type)
    return expression.type
