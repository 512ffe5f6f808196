"""Binds a call's arguments, and fits them to one variant of the function."""

from collections.abc import Callable, Mapping
from typing import Protocol

from tailrace.errors import Rejected
from tailrace.functions import Function
from tailrace.functions.resolution import Argument, LambdaArgument, Resolved, resolve
from tailrace.functions.scalar.times import UNIT_MILLIS
from tailrace.functions.signatures import UNIT, Checked, Parameter
from tailrace.plan import expressions as ir
from tailrace.plan.binding.coercion import convert
from tailrace.plan.expressions import Expression
from tailrace.schema import SqlType
from tailrace.sql import tree


class Operands(Protocol):
    def bind(self, node: tree.Expression) -> Expression: ...

    def bind_lambda(self, node: tree.Lambda, types: tuple[SqlType, ...]) -> ir.Lambda: ...


def bind_call(
    function: Function, nodes: tuple[tree.Expression, ...], binder: Operands
) -> tuple[Resolved, tuple[Expression, ...]]:
    # A lambda is bound once the arguments before it have given its parameters their types.
    bound: dict[int, Expression] = {}

    def body_type(at: int, node: tree.Lambda) -> Callable[[tuple[SqlType, ...]], SqlType | None]:
        def bind(types: tuple[SqlType, ...]) -> SqlType | None:
            bound[at] = typed = binder.bind_lambda(node, types)
            return typed.body.type

        return bind

    arguments: list[Argument] = []
    for at, node in enumerate(nodes):
        if isinstance(node, tree.Lambda):
            arguments.append(LambdaArgument(len(node.parameters), body_type(at, node)))
        elif unit := _unit(function, at, node):
            bound[at] = unit
            arguments.append(UNIT)
        else:
            bound[at] = binder.bind(node)
            arguments.append(bound[at].type)
    resolved = resolve(function, arguments)
    wanted = enumerate(zip(resolved.parameters, resolved.types, strict=True))
    return resolved, tuple([_fitted(function, bound[at], *target) for at, target in wanted])


def _unit(function: Function, at: int, node: tree.Expression) -> ir.Unit | None:
    if not isinstance(node, tree.ColumnRef) or node.source:
        return None
    if not any(p.type == UNIT for v in function.variants for p in v.parameters[at : at + 1]):
        return None
    name = node.name.removesuffix("S") + "S"
    if name not in UNIT_MILLIS:
        raise Rejected(
            f"{node.name} is not a unit of time",
            hint=f"use one of {', '.join(UNIT_MILLIS)}",
            position=node.position,
        )
    return ir.Unit(name)


def _fitted(
    function: Function, argument: Expression, parameter: Parameter, type: SqlType | None
) -> Expression:
    if type is None:
        return argument
    if isinstance(argument, ir.Lambda):
        return ir.Lambda(argument.parameters, convert(argument.body, type))
    value = argument.value if isinstance(argument, ir.Constant) else None
    if parameter.literal and value is None:
        raise Rejected(f"{function.name}'s {parameter.name} must be a literal, and not NULL")
    if isinstance(parameter.type, Checked) and value is not None:
        try:
            parameter.type.check(value)
        except ValueError as error:
            raise Rejected(f"{function.name} cannot use this {parameter.name}: {error}") from None
    return convert(argument, type)


def size_limit(name: str | None, properties: Mapping[str, object]) -> int | None:
    """None for no limit, which a negative number also means."""
    if name is None or (given := properties.get(name)) is None:
        return None
    digits = str(given).removeprefix("-")
    if not digits.isdecimal() or len(digits) > 10:
        raise Rejected(f"{name} must be a whole number of at most 10 digits, not {given!r}")
    return int(digits) if digits == str(given) else None
