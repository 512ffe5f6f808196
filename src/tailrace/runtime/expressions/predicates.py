"""Source for comparisons, IN and LIKE."""

from collections.abc import Sequence

from tailrace.functions.like import like_matcher, like_pieces
from tailrace.functions.values import signed
from tailrace.functions.widening import is_scalar
from tailrace.plan.expressions import Compare, In
from tailrace.runtime.expressions.code import Code, Names, any_fails, listed
from tailrace.schema import BYTES

_SPELLED = {"=": "==", "<>": "!=", "DISTINCT": "!=", "NOT DISTINCT": "=="}


def truth(code: Code) -> Code:
    """A BOOLEAN that is acted on. NULL there is a failure, and `None > 0` raises."""
    return Code(f"({code} > 0)", nullable=False, fails=True) if code.nullable else code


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


def membership(names: Names, node: In, operand: Code, choices: Sequence[Code]) -> Code:
    if all(choice.known for choice in choices):
        values = [choice.value for choice in choices if choice.value is not None]
        among = frozenset(values) if is_scalar(node.operand.type) else values
        source = f"({operand} in {names.bind(among)})"
    else:
        source = names.unless_null([operand], lambda a: f"{a} in ({listed(choices)},)", "False")
    return Code(source, nullable=False, fails=any_fails([operand, *choices]))


def like(names: Names, operand: Code, pattern: Code, escape: str | None) -> Code:
    """Every form raises on NULL, so that NOT LIKE does not hold for it either."""
    if pattern.value is None:
        source = f"{names.bind(like_matcher)}({pattern}, {names.constant(escape)})({operand})"
        return Code(source, nullable=False, fails=True)
    match like_pieces(pattern.value, escape):
        case [str(start), ""]:
            source = f"str.startswith({operand}, {names.bind(start)})"
        case ["", str(end)]:
            source = f"str.endswith({operand}, {names.bind(end)})"
        case ["", str(middle), ""]:
            source = f"({names.bind(middle)} in {operand})"
        case _:
            source = f"{names.bind(like_matcher(pattern.value, escape))}({operand})"
    return Code(source, nullable=False, fails=operand.fails or operand.nullable)
