"""Which types convert without a CAST, and the types of arithmetic."""

from decimal import Decimal

from tailrace.schema import (
    BIGINT,
    DATE,
    DOUBLE,
    INTEGER,
    TIME,
    TIMESTAMP,
    ArrayType,
    DecimalType,
    Field,
    MapType,
    Primitive,
    SqlType,
    StructType,
)
from tailrace.sql.limits import MAX_DECIMAL_PRECISION

TIMES = (DATE, TIME, TIMESTAMP)
_RANKS: dict[SqlType | None, int] = {INTEGER: 0, BIGINT: 1, DOUBLE: 3}
_MIN_QUOTIENT_SCALE = 6


def rank(type: SqlType | None) -> int:
    """A number's place in INTEGER, BIGINT, DECIMAL, DOUBLE. It is -1 for other types."""
    return 2 if isinstance(type, DecimalType) else _RANKS.get(type, -1)


def is_number(type: SqlType | None) -> bool:
    return rank(type) >= 0


def is_scalar(type: SqlType | None) -> bool:
    return isinstance(type, Primitive | DecimalType)


def as_decimal(type: SqlType) -> DecimalType:
    """The decimal type that holds every value of an exact number type."""
    if isinstance(type, DecimalType):
        return type
    return DecimalType(10 if type == INTEGER else 19, 0)


def with_digits(type: DecimalType, more: int) -> DecimalType:
    """With more digits before the point, as far as a decimal can have them."""
    return DecimalType(min(type.precision + more, MAX_DECIMAL_PRECISION), type.scale)


def number_type(value: int | Decimal) -> SqlType:
    """The type of an exact literal."""
    if isinstance(value, int):
        return INTEGER if -(2**31) <= value < 2**31 else BIGINT
    scale = max(0, -int(value.as_tuple().exponent))
    return DecimalType(max(1, value.adjusted() + 1) + scale, scale)


def widest(a: SqlType, b: SqlType, pad: bool = False) -> SqlType | None:
    """The narrowest type that both widen to, if any. With `pad`, a struct may gain fields."""
    match a, b:
        case _ if a == b:
            return a
        case _ if is_number(a) and is_number(b):
            return _widest_number(a, b)
        case ArrayType(left), ArrayType(right):
            item = widest(left, right, pad)
            return ArrayType(item) if item else None
        case MapType() as left_map, MapType() as right_map:
            key = widest(left_map.key, right_map.key)
            value = widest(left_map.value, right_map.value, pad)
            return MapType(key, value) if key and value else None
        case StructType() as left_struct, StructType() as right_struct:
            return _widest_struct(left_struct, right_struct, pad)
    return None


def _widest_number(a: SqlType, b: SqlType) -> SqlType:
    wider = max(a, b, key=rank)
    if not isinstance(wider, DecimalType):
        return wider
    x, y = as_decimal(a), as_decimal(b)
    scale = max(x.scale, y.scale)
    return DecimalType(max(x.precision - x.scale, y.precision - y.scale) + scale, scale)


def _widest_struct(a: StructType, b: StructType, pad: bool) -> StructType | None:
    left, right = ({field.name: field.type for field in each.fields} for each in (a, b))
    if left.keys() != right.keys() and not pad:
        return None
    every = left | right
    fields = [
        Field(name, wider)
        for name, type in every.items()
        if (wider := widest(left.get(name, type), type, pad))
    ]
    return StructType(tuple(fields)) if len(fields) == len(every) else None


def arithmetic_type(operator: str, left: SqlType, right: SqlType) -> SqlType:
    """The type of an operation on two numbers. No decimal result can overflow it."""
    wider = max(left, right, key=rank)
    if not isinstance(wider, DecimalType):
        return wider
    a, b = as_decimal(left), as_decimal(right)
    whole_digits = (a.precision - a.scale, b.precision - b.scale)
    scale = max(a.scale, b.scale)
    match operator:
        case "*":
            return DecimalType(a.precision + b.precision + 1, a.scale + b.scale)
        case "/":
            scale = max(_MIN_QUOTIENT_SCALE, a.scale + b.precision + 1)
            return DecimalType(whole_digits[0] + b.scale + scale, scale)
        case "%":
            return DecimalType(max(1, min(whole_digits) + scale), scale)
    return DecimalType(max(whole_digits) + scale + 1, scale)
