"""Source for arithmetic. It gives NULL for a NULL operand, and raises on overflow."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tailrace.functions.casts import BITS, conversion
from tailrace.functions.java import numbers
from tailrace.functions.java.numbers import EXACT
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
    bits = BITS.get(type)

    def negated(value: str) -> str:
        if bits:
            return _checked(names, f"-{value}", bits)
        return f"-{value}" if type == DOUBLE else f"{names.bind(EXACT.minus)}({value})"

    source = names.unless_null([operand], negated)
    return Code(source, operand.nullable, fails=operand.fails or bits is not None)


def arithmetic(names: Names, chain: Arithmetic, operands: Sequence[Code]) -> Code:
    def computed(*values: str) -> str:
        if chain.type == STRING:
            return " + ".join(values) if len(values) == 2 else f"''.join(({listed(values)}))"
        present = [
            replace(code, source=value) for code, value in zip(operands, values, strict=True)
        ]
        return _steps(names, chain, present)

    never_fails = chain.type == STRING or set(chain.types) == {DOUBLE}
    return Code(
        names.unless_null(operands, computed),
        nullable=any(operand.nullable for operand in operands),
        fails=any_fails(operands) or not never_fails,
    )


def _checked(names: Names, source: str, bits: int) -> str:
    """Source that raises on overflow. A value that fits costs one test."""
    name, half = names.temporary(), 1 << (bits - 1)
    overflow = f"{names.bind(numbers.fit_integer)}({name}, {bits})"
    return f"({name} if {-half} <= ({name} := {source}) < {half} else {overflow})"


def _steps(names: Names, chain: Arithmetic, operands: Sequence[Code]) -> str:
    steps = list(zip(chain.operators, chain.types, strict=True))
    source, before = operands[0].source, chain.operands[0].type
    total, statements = names.temporary(), []
    for at, (operator, type) in enumerate(steps):
        if type == DOUBLE and isinstance(before, DecimalType):
            source = f"{names.bind(conversion(before, DOUBLE))}({source})"
        source, before = _step(names, source, operator, operands[at + 1], type), type
        # Python's integers are exact, so a run of +, - and * needs only one check, at its end.
        goes_on = steps[at + 1 : at + 2] in ([("+", type)], [("-", type)], [("*", type)])
        pauses = at % _STEPS_A_STATEMENT == _STEPS_A_STATEMENT - 1 and at + 1 < len(steps)
        if (bits := BITS.get(type)) and (pauses or not goes_on) and operator != "%":
            source = _checked(names, source, bits)
        if pauses:  # A long chain is a flat sequence of assignments, as Python limits nesting.
            statements.append(f"{total} := {source}")
            source = total
    return f"({listed(statements)}, {source})[-1]" if statements else source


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
