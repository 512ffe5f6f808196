"""Source for arithmetic. A NULL number makes it raise, as it does in ksqlDB."""

from collections.abc import Callable, Sequence
from typing import Any

from tailrace.functions.casts import BITS
from tailrace.functions.java import numbers
from tailrace.functions.java.numbers import EXACT, wrap_source
from tailrace.plan.expressions import Arithmetic
from tailrace.runtime.expressions.code import Code, Names, any_fails, listed
from tailrace.schema import DOUBLE, STRING, DecimalType, SqlType

_STEPS_A_STATEMENT = 4
_ON_DECIMALS: dict[str, Callable[..., Any]] = {
    "+": EXACT.add,
    "-": EXACT.subtract,
    "*": numbers.decimal_product,
    "%": numbers.decimal_remainder,
}


def negation(names: Names, operand: Code, type: SqlType) -> Code:
    if bits := BITS.get(type):
        source = wrap_source(f"-{operand}", names.temporary(), bits)
    else:
        source = f"(-{operand})" if type == DOUBLE else f"{names.bind(EXACT.minus)}({operand})"
    return Code(source, nullable=False, fails=operand.fails or operand.nullable)


def concatenation(names: Names, operands: Sequence[Code]) -> Code:
    """Java's `+`, which spells a NULL out."""
    parts = []
    for operand in operands:
        first, again = names.once(operand) if operand.nullable else (operand.source, "")
        parts.append(f"('null' if {first} is None else {again})" if again else first)
    source = f"({parts[0]} + {parts[1]})" if len(parts) == 2 else f"''.join(({listed(parts)}))"
    return Code(source, nullable=False, fails=any_fails(operands))


def arithmetic(names: Names, chain: Arithmetic, operands: Sequence[Code]) -> Code:
    if chain.type == STRING:
        return concatenation(names, operands)
    steps = list(zip(chain.operators, chain.types, strict=True))
    source, before = operands[0].source, chain.operands[0].type
    total, statements = names.temporary(), []
    for at, (operator, type) in enumerate(steps):
        if type == DOUBLE and isinstance(before, DecimalType):
            source = f"float({source})"
        source, before = _step(names, source, operator, operands[at + 1], type), type
        # Wrapping once, after a run of +, - and *, gives what wrapping after each would.
        goes_on = steps[at + 1 : at + 2] in ([("+", type)], [("-", type)], [("*", type)])
        pauses = at % _STEPS_A_STATEMENT == _STEPS_A_STATEMENT - 1 and at + 1 < len(steps)
        if (bits := BITS.get(type)) and (pauses or not goes_on) and operator != "%":
            source = wrap_source(source, names.temporary(), bits)
        if pauses:  # A long chain is a flat sequence of assignments, as Python limits nesting.
            statements.append(f"{total} := {source}")
            source = total
    if statements:
        source = f"({listed(statements)}, {source})[-1]"
    return Code(source, nullable=False, fails=True)


def _step(names: Names, left: str, operator: str, right: Code, type: SqlType) -> str:
    if isinstance(type, DecimalType):
        if operator == "/":
            return f"{names.bind(numbers.decimal_quotient)}({left}, {right}, {type.scale})"
        return f"{names.bind(_ON_DECIMALS[operator])}({left}, {right})"
    if operator in "+-*":
        return f"({left} {operator} {right})"
    by_positive = right.value is not None and right.value > 0
    if type == DOUBLE:
        if operator == "/" and by_positive:
            return f"({left} / {right})"
        on_doubles = numbers.double_quotient if operator == "/" else numbers.double_remainder
        return f"{names.bind(on_doubles)}({left}, {right})"
    if by_positive:  # Python rounds down, and Java towards zero.
        first, again = names.once(Code(left))
        sign = "//" if operator == "/" else "%"
        return f"({again} {sign} {right} if {first} >= 0 else -(-{again} {sign} {right}))"
    on_integers = numbers.quotient if operator == "/" else numbers.remainder
    return f"{names.bind(on_integers)}({left}, {right})"
