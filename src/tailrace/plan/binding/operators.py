"""The typing rules of operators and constructors, over operands that are already bound."""

from collections.abc import Sequence

from tailrace.errors import NotFound, Rejected, did_you_mean
from tailrace.functions.casts import conversion
from tailrace.functions.widening import (
    TIMES,
    arithmetic_type,
    is_number,
    is_scalar,
    rank,
    widest,
)
from tailrace.plan import expressions as ir
from tailrace.plan.binding.coercion import bounded, convert, unify
from tailrace.plan.expressions import Expression
from tailrace.schema import (
    BIGINT,
    BOOLEAN,
    DATE,
    DOUBLE,
    INTEGER,
    STRING,
    TIMESTAMP,
    ArrayType,
    Field,
    MapType,
    SqlType,
    StructType,
)

NULL_HINT = "give the NULL a type, as in CAST(NULL AS STRING)"


class Mistyped(Rejected):
    """Operands do not suit their operator. The binder adds the expression's text."""


def named(type: SqlType | None) -> str:
    return "NULL" if type is None else str(type)


def require(expression: Expression, type: SqlType, what: str) -> Expression:
    if expression.type not in (type, None):
        raise Mistyped(f"{what} needs a {type}, not {expression.type}")
    return convert(expression, type)


def signed(operator: str, operand: Expression) -> Expression:
    if operand.type is None or not is_number(operand.type):
        raise Mistyped(f"{operator} needs a number, not {named(operand.type)}")
    return ir.Negate(operand, operand.type) if operator == "-" else operand


def arithmetic(
    operands: Sequence[Expression], operators: tuple[ir.ArithmeticOperator, ...]
) -> Expression:
    if any(operand.type == STRING for operand in operands):
        operands = [each if each.type else convert(each, STRING) for each in operands]
    left = operands[0].type
    types: list[SqlType] = []
    for operator, operand in zip(operators, operands[1:], strict=True):
        right = operand.type
        if left and right and is_number(left) and is_number(right):
            left = bounded(arithmetic_type(operator, left, right))
        elif not (left and operator == "+" and left == right == STRING):
            raise Mistyped(f"{operator} cannot be applied to {named(left)} and {named(right)}")
        types.append(left)
    converted = [
        convert(operand, DOUBLE) if type == DOUBLE else operand
        for operand, type in zip(operands, [types[0], *types], strict=True)
    ]
    return ir.Arithmetic(tuple(converted), operators, tuple(types))


def compare(operator: ir.ComparisonOperator, left: Expression, right: Expression) -> Expression:
    a, b = left.type, right.type
    if a is None or b is None:
        if operator.endswith("DISTINCT"):
            return ir.Compare(operator, left, right)
        raise Mistyped("a comparison with NULL is never true", hint="use IS NULL or IS NOT NULL")
    common = _compared_as(a, b)
    ordered = operator in ("<", "<=", ">", ">=")
    if common is None or (ordered and (common == BOOLEAN or not is_scalar(common))):
        raise Mistyped(f"{a} and {b} cannot be compared with {operator}")
    if is_number(common) and common != DOUBLE:
        return ir.Compare(operator, left, right)  # Exact numbers compare as they are.
    return ir.Compare(operator, convert(left, common), convert(right, common))


def _compared_as(a: SqlType, b: SqlType) -> SqlType | None:
    if {a, b} == {DATE, TIMESTAMP}:
        return TIMESTAMP
    if STRING in (a, b) and (a in TIMES or b in TIMES):
        return b if a == STRING else a
    return widest(a, b)


def is_in(operand: Expression, items: Sequence[Expression]) -> Expression:
    (operand, *choices), _ = unify([operand, *items])
    return ir.In(operand, tuple(choices))


def like(operand: Expression, pattern: Expression, escape: str | None) -> Expression:
    if escape is not None and len(escape) != 1:
        raise Mistyped("ESCAPE needs a single character")
    return ir.Like(require(operand, STRING, "LIKE"), require(pattern, STRING, "LIKE"), escape)


def case(conditions: Sequence[Expression], results: Sequence[Expression]) -> Expression:
    """The last of `results` is that of ELSE."""
    types = [result.type for result in results if result.type]
    if not types:
        raise Mistyped("every result of this CASE is NULL, so it has no type", hint=NULL_HINT)
    common = types[0]
    for type in types[1:]:
        wider = widest(common, type)
        if wider is None:
            raise Mistyped(f"the results of a CASE need one type, not {common} and {type}")
        common = wider
    *branches, default = [convert(result, common) for result in results]
    tests = tuple([require(condition, BOOLEAN, "WHEN") for condition in conditions])
    return ir.Case(tests, tuple(branches), default, common)


def cast(operand: Expression, type: SqlType) -> Expression:
    if operand.type in (None, type) and isinstance(operand, ir.Constant | ir.ColumnAt):
        return convert(operand, type)
    if conversion(operand.type or type, type):
        return ir.Cast(operand, type, written=True)
    raise Mistyped(f"{operand.type} cannot be cast to {type}")


def subscript(base: Expression, index: Expression) -> Expression:
    match base.type:
        case ArrayType(item) if index.type in (INTEGER, BIGINT):
            return ir.Subscript(base, index, item)
        case MapType(key, value) if is_scalar(key) and _finds(index.type, key):
            return ir.Subscript(base, convert(index, key) if key == DOUBLE else index, value)
    raise Mistyped(f"{named(base.type)} cannot be indexed by {named(index.type)}")


def _finds(index: SqlType | None, key: SqlType) -> bool:
    return index == key or 0 <= rank(index) <= rank(key)


def field_of(base: Expression, name: str) -> Expression:
    if not isinstance(base.type, StructType):
        raise Mistyped(f"-> needs a STRUCT, not {named(base.type)}")
    fields = {field.name: field.type for field in base.type.fields}
    if name not in fields:
        raise NotFound(f"{base.type} has no field {name}", hint=did_you_mean(name, fields))
    return ir.FieldOf(base, name, fields[name])


def make_array(items: Sequence[Expression]) -> Expression:
    converted, type = _typed_list(items, "an ARRAY needs an item")
    return ir.MakeArray(converted, ArrayType(type))


def make_map(keys: Sequence[Expression], values: Sequence[Expression]) -> Expression:
    converted_keys, key = _typed_list(keys, "a MAP needs a key")
    if not is_scalar(key):
        raise Mistyped(f"a MAP's key cannot be a {key}")
    converted_values, value = _typed_list(values, "a MAP needs a value")
    return ir.MakeMap(converted_keys, converted_values, MapType(key, value))


def _typed_list(items: Sequence[Expression], needs: str) -> tuple[tuple[Expression, ...], SqlType]:
    converted, type = unify(items)
    if type is None:
        raise Mistyped(f"{needs} that is not a bare NULL, to give it a type", hint=NULL_HINT)
    return converted, type


def make_struct(names: Sequence[str], values: Sequence[Expression]) -> Expression:
    fields = []
    for name, value in zip(names, values, strict=True):
        if value.type is None:
            raise Mistyped(f"the field {name} has no type", hint=NULL_HINT)
        fields.append(Field(name, value.type))
    return ir.MakeStruct(tuple(values), StructType(tuple(fields)))
