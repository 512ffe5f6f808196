"""Names an expression that has failed. A plan has no names for columns, so their types stand in."""

from collections.abc import Sequence

from tailrace.plan import expressions as ir
from tailrace.plan.expressions import Expression

_LEVELS = 4
_PARTS = 4
_MAX_LENGTH = 200


def label_of(node: Expression) -> str:
    """Such as `CAST(STRING AS INTEGER) / 2`."""
    return _text(node, _LEVELS)[:_MAX_LENGTH]


def _text(node: Expression, levels: int) -> str:
    def parts(nodes: Sequence[Expression]) -> list[str]:
        return [_text(each, levels - 1) for each in nodes[:_PARTS]] + ["..."] * (
            len(nodes) > _PARTS
        )

    def chain(nodes: Sequence[Expression], operators: Sequence[str]) -> str:
        first, *rest = parts(nodes)
        text = first + "".join(
            f" {sign} {part}" for sign, part in zip(operators, rest, strict=False)
        )
        return text if levels == _LEVELS else f"({text})"

    match node:
        case ir.ColumnAt() | ir.Variable():
            return str(node.type)
        case ir.Constant():
            value = node.value
            return (
                "NULL" if value is None else repr(value) if isinstance(value, str) else str(value)
            )
        case ir.Unit(name):
            return name
        case _ if not levels:
            return "..."
        case ir.Cast(operand, type):
            return f"CAST({_text(operand, levels - 1)} AS {type})"
        case ir.Negate(operand):
            return f"-{_text(operand, levels - 1)}"
        case ir.Arithmetic(operands, operators):
            return chain(operands, operators)
        case ir.Compare(operator, left, right):
            return chain([left, right], [operator])
        case ir.Logical(word, operands):
            return chain(operands, [word] * _PARTS)
    name = node.function if isinstance(node, ir.Call) else node.__class__.__name__.upper()
    return f"{name}({', '.join(parts(list(ir.children(node))))})"
