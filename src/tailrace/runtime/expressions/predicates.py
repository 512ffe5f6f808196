"""Source for comparisons, IN and LIKE."""

from collections.abc import Sequence
from typing import Any

from tailrace.functions.like import like_matcher, like_pieces
from tailrace.functions.values import signed
from tailrace.functions.widening import is_scalar
from tailrace.plan.expressions import Compare, In
from tailrace.runtime.expressions.code import Code, Names, any_fails, listed
from tailrace.schema import BYTES

_SPELLED = {"=": "==", "<>": "!=", "DISTINCT": "!=", "NOT DISTINCT": "=="}


def logical(names: Names, operator: str, operands: Sequence[Code]) -> Code:
    """Three-valued: one false operand decides an AND, and one true operand an OR."""
    if not any(operand.nullable for operand in operands):
        source = f" {operator.lower()} ".join(map(str, operands))
        return Code(f"({source})", nullable=False, fails=any_fails(operands))
    deciding = operator == "OR"
    uses = [names.once(operand) for operand in operands]
    decided = " or ".join(f"{first} is {deciding}" for first, _ in uses)
    unknown = " or ".join(f"{again} is None" for _, again in uses)
    source = f"({deciding} if {decided} else None if {unknown} else {not deciding})"
    return Code(source, fails=any_fails(operands))


def is_null(names: Names, operand: Code, negated: bool) -> Code:
    if operand.known:
        return names.constant((operand.value is None) != negated)
    return Code(f"({operand} is {'not ' * negated}None)", nullable=False, fails=operand.fails)


def comparison(names: Names, node: Compare, left: Code, right: Code) -> Code:
    operator = _SPELLED.get(node.operator, node.operator)
    key = names.bind(signed) if node.left.type == BYTES and operator[0] in "<>" else ""
    never_null = not (left.nullable or right.nullable)
    null_is_unequal = operator == "==" and not (left.nullable and right.nullable)
    if node.operator.endswith("DISTINCT") or null_is_unequal or (never_null and not key):
        source = f"({left} {operator} {right})"
    else:
        source = names.unless_null(
            [left, right], lambda a, b: f"{key}({a}) {operator} {key}({b})", "False"
        )
    return Code(source, nullable=False, fails=left.fails or right.fails)


def membership(
    names: Names, node: In, operand: Code, literals: Sequence[Any], others: Sequence[Code]
) -> Code:
    """The choices that are constant are looked up in a set, however many others there are."""
    constants = [*literals, *(each.value for each in others if each.known)]
    values = [value for value in constants if value is not None]
    among = names.bind(frozenset(values) if is_scalar(node.operand.type) else values)
    if varying := [each for each in others if not each.known]:
        source = names.unless_null(
            [operand], lambda a: f"({a} in {among} or {a} in ({listed(varying)},))", "False"
        )
    else:
        source = f"({operand} in {among})"
    return Code(source, nullable=False, fails=any_fails([operand, *varying]))


def like(names: Names, operand: Code, pattern: Code, escape: str | None) -> Code:
    def matches(text: str, against: str) -> str:
        if pattern.value is None:
            return f"{names.bind(like_matcher)}({against}, {names.constant(escape)})({text})"
        match like_pieces(pattern.value, escape):
            case [str(start), ""]:
                return f"{text}.startswith({names.bind(start)})"
            case ["", str(end)]:
                return f"{text}.endswith({names.bind(end)})"
            case ["", str(middle), ""]:
                return f"{names.bind(middle)} in {text}"
        return f"{names.bind(like_matcher(pattern.value, escape))}({text})"

    source = names.unless_null([operand, pattern], matches)
    return Code(source, operand.nullable or pattern.nullable, any_fails([operand, pattern]))
