"""Implicit conversions. A literal bends further than a column: '10' can be a number."""

from collections.abc import Iterable, Sequence
from decimal import Decimal

from tailrace.errors import LimitExceeded, Rejected
from tailrace.functions.casts import conversion, parse_boolean
from tailrace.functions.java.numbers import parse_decimal
from tailrace.functions.widening import TIMES, is_number, is_scalar, number_type, rank, widest
from tailrace.plan.expressions import (
    Cast,
    Constant,
    Expression,
    MakeArray,
    MakeMap,
    MakeStruct,
    constant,
)
from tailrace.schema import (
    BIGINT,
    BOOLEAN,
    BYTES,
    DOUBLE,
    INTEGER,
    STRING,
    ArrayType,
    DecimalType,
    Field,
    MapType,
    SqlType,
    StructType,
)
from tailrace.sql.limits import MAX_DECIMAL_PRECISION

_READ_FROM_TEXT = (*TIMES, BYTES)


def literal(value: bool | int | float | Decimal | str | None) -> Constant:
    match value:
        case None:
            return constant(None, None)
        case bool():
            return constant(value, BOOLEAN)
        case int():
            return Constant(value, number_type(value))
        case str():
            return constant(value, STRING)
        case float():
            return constant(value, DOUBLE)
    return constant(value, bounded(number_type(value)))


def bounded(type: SqlType) -> SqlType:
    if isinstance(type, DecimalType) and type.precision > MAX_DECIMAL_PRECISION:
        raise LimitExceeded(
            f"this needs {type}, but a decimal has at most {MAX_DECIMAL_PRECISION} digits",
            hint="CAST a part of it to a narrower DECIMAL, or to DOUBLE",
        )
    return type


def convert(expression: Expression, type: SqlType, exact: bool = False) -> Expression:
    """The expression as a value of a type that it is known to convert to.

    Literals are converted here and now, inside constructors too, so a bad one is refused.
    """
    match expression, type:
        case _ if expression.type == type:
            return expression
        case Constant(stored, of), _ if of == INTEGER and type == BIGINT:
            return Constant(stored, type)
        case Constant() as value, _:
            return _converted_constant(value, type, exact)
        case MakeArray(items), ArrayType(item):
            return MakeArray(_each(items, item, exact), type)
        case MakeMap(keys, values), MapType(key, item):
            return MakeMap(_each(keys, key, exact), _each(values, item, exact), type)
        case MakeStruct() as struct, StructType() as wanted:
            given = _fields(struct)
            fields = [
                convert(given.get(f.name, literal(None)), f.type, exact) for f in wanted.fields
            ]
            return MakeStruct(tuple(fields), wanted)
    return Cast(expression, type, exact)


def _each(items: Iterable[Expression], type: SqlType, exact: bool) -> tuple[Expression, ...]:
    return tuple([convert(item, type, exact) for item in items])


def _fields(struct: MakeStruct) -> dict[str, Expression]:
    return dict(zip([field.name for field in struct.type.fields], struct.values, strict=True))


def _converted_constant(given: Constant, type: SqlType, exact: bool) -> Constant:
    if given.value is None or given.type is None:
        return constant(None, type)
    cast = conversion(given.type, type, exact)
    if cast is None:
        raise Rejected(f"{given.type} cannot be converted to {type}")
    try:
        return constant(cast(given.value), type)
    except ValueError as error:
        raise Rejected(f"cannot make a {type}: {error}") from None


def unify(expressions: Sequence[Expression]) -> tuple[tuple[Expression, ...], SqlType | None]:
    """The items of a list in one type, which is None if all are NULL. The first sets its kind."""
    common = _common(None, expressions)
    return (_each(expressions, common, False) if common else tuple(expressions)), common


def _common(type: SqlType | None, expressions: Iterable[Expression]) -> SqlType | None:
    for each in expressions:
        type = _admitting(type, each) if type else each.type
    return type


def _admitting(type: SqlType, expression: Expression) -> SqlType:
    """`type`, widened to hold one more expression."""
    if isinstance(expression, Constant) and expression.type in (
        type,
        INTEGER if type == BIGINT else None,
    ):
        return type  # The usual case in a long list.
    match expression, type:
        case MakeArray(items), ArrayType(item):
            return ArrayType(_common(item, items) or item)
        case MakeMap(keys, values), MapType(key, item):
            return MapType(_common(key, keys) or key, _common(item, values) or item)
        case MakeStruct() as struct, StructType(fields):
            given = _fields(struct)
            known = {f.name: f.type for f in (*struct.type.fields, *fields)}
            return StructType(
                tuple(
                    Field(name, _admitting(of, given[name]) if name in given else of)
                    for name, of in known.items()
                )
            )
        case Constant(None, of), _ if of == STRING:
            return type  # The NULL in ARRAY['3', NULL] bends with its neighbours.
        case Constant(str(text), of), _ if of == STRING and (is_number(type) or type == BOOLEAN):
            return _admitting_text(type, text)
        case Constant(_, of), _ if type == STRING and is_scalar(of) and of != BYTES:
            return type
    other = expression.type or type
    if STRING in (type, other) and (type in TIMES or other in TIMES or type == BYTES):
        return other if type == STRING else type
    if common := widest(type, other, pad=True):
        return common
    raise Rejected(f"{other} cannot stand in a list of {type}", hint="CAST them to one type")


def _admitting_text(type: SqlType, text: str) -> SqlType:
    if type == BOOLEAN:
        if parse_boolean(text) is None:
            raise Rejected(f"{text!r} is not a BOOLEAN")
        return type
    try:
        number = parse_decimal(text)
    except ValueError:
        raise Rejected(f"{text!r} is not a number, so it cannot be a {type}") from None
    whole = text.strip().lstrip("+-").isdigit() and -(2**63) <= number < 2**63
    return widest(type, bounded(number_type(int(number) if whole else number))) or type


def assignable(source: SqlType | None, target: SqlType) -> bool:
    """Whether INSERT may put a value of one type in a column of another."""
    match source, target:
        case ArrayType(old), ArrayType(new):
            return assignable(old, new)
        case MapType(old_key, old), MapType(new_key, new):
            return assignable(old_key, new_key) and assignable(old, new)
        case StructType(given), StructType(fields):
            wanted = {field.name: field.type for field in fields}
            return all(f.name in wanted and assignable(f.type, wanted[f.name]) for f in given)
    return (
        source in (None, target)
        or 0 <= rank(source) <= rank(target)
        or (source == STRING and target in _READ_FROM_TEXT)
    )
