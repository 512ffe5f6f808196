"""Typed expressions, as the plain data that stored plans hold.

Names are gone: a column is a position in a row, and every implicit conversion is an explicit
`Cast`. A function is kept by name, and found again from its arguments' types when a plan loads.
Every node has a `type`, which is None only for a bare NULL, an interval unit and a lambda.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tailrace.schema import BOOLEAN, BYTES, DOUBLE, DecimalType, SqlType, StructType

ArithmeticOperator = Literal["+", "-", "*", "/", "%"]
ComparisonOperator = Literal["=", "<>", "<", "<=", ">", ">=", "DISTINCT", "NOT DISTINCT"]


class _Node(Struct, frozen=True, tag_field="node", tag=str.lower):
    pass


class _Predicate(_Node, frozen=True):
    @property
    def type(self) -> SqlType:
        return BOOLEAN


class ColumnAt(_Node, frozen=True):
    index: int
    type: SqlType


class Constant(_Node, frozen=True):
    """A scalar, or a NULL of any type. Make one with `constant`, and read it with `value`."""

    stored: bool | int | str | None
    type: SqlType | None

    @property
    def value(self) -> Any:
        if not isinstance(self.stored, str):
            return self.stored
        if isinstance(self.type, DecimalType):
            return Decimal(self.stored)
        if self.type == DOUBLE:
            return float(self.stored)
        return b64decode(self.stored) if self.type == BYTES else self.stored


class Unit(_Node, frozen=True):
    """An interval unit, such as the first argument of TIMESTAMPADD."""

    name: str
    type: None = None


class Cast(_Node, frozen=True):
    operand: "Expression"
    type: SqlType
    exact: bool = False
    """Fail rather than round a decimal."""
    written: bool = False
    """The statement says CAST, so a failure inside it is a NULL to what stands around it."""


class Negate(_Node, frozen=True):
    operand: "Expression"
    type: SqlType


class Arithmetic(_Node, frozen=True):
    """A chain taken from left to right, flat so that a long one is not deep. `+` joins strings."""

    operands: tuple["Expression", ...]
    operators: tuple[ArithmeticOperator, ...]
    types: tuple[SqlType, ...]
    """The type after each operator."""

    @property
    def type(self) -> SqlType:
        return self.types[-1]


class Compare(_Predicate, frozen=True):
    """False, not NULL, when either side is NULL. Only the DISTINCT operators match NULLs."""

    operator: ComparisonOperator
    left: "Expression"
    right: "Expression"


class Logical(_Predicate, frozen=True):
    operator: Literal["AND", "OR"]
    operands: tuple["Expression", ...]


class Not(_Predicate, frozen=True):
    operand: "Expression"


class IsNull(_Predicate, frozen=True):
    operand: "Expression"


class In(_Predicate, frozen=True):
    operand: "Expression"
    choices: tuple["Expression", ...]


class Like(_Predicate, frozen=True):
    operand: "Expression"
    pattern: "Expression"
    escape: str | None = None


class Case(_Node, frozen=True):
    conditions: tuple["Expression", ...]
    results: tuple["Expression", ...]
    default: "Expression"
    type: SqlType


class Subscript(_Node, frozen=True):
    """An array's item, counted from 1 or from -1, or a map's value."""

    operand: "Expression"
    index: "Expression"
    type: SqlType


class FieldOf(_Node, frozen=True):
    operand: "Expression"
    name: str
    type: SqlType


class MakeArray(_Node, frozen=True):
    items: tuple["Expression", ...]
    type: SqlType


class MakeMap(_Node, frozen=True):
    keys: tuple["Expression", ...]
    values: tuple["Expression", ...]
    type: SqlType


class MakeStruct(_Node, frozen=True):
    values: tuple["Expression", ...]
    type: StructType


class Variable(_Node, frozen=True):
    """A lambda's parameter. Numbers run on from those of the lambdas around it."""

    number: int
    type: SqlType


class Lambda(_Node, frozen=True):
    parameters: tuple[Variable, ...]
    body: "Expression"
    type: None = None


class Call(_Node, frozen=True):
    """A scalar function. Or a table function, whose value is an array with an item a row."""

    function: str
    arguments: tuple["Expression", ...]
    type: SqlType


Expression = (
    ColumnAt
    | Constant
    | Unit
    | Cast
    | Negate
    | Arithmetic
    | Compare
    | Logical
    | Not
    | IsNull
    | In
    | Like
    | Case
    | Subscript
    | FieldOf
    | MakeArray
    | MakeMap
    | MakeStruct
    | Variable
    | Lambda
    | Call
)


class AggregateCall(Struct, frozen=True):
    """An aggregate function. It is not an expression: its result reaches one as a column."""

    function: str
    arguments: tuple[Expression, ...]
    """Evaluated for each row."""
    options: tuple[Constant, ...]
    """The literal arguments that follow them, such as TOPK's k."""
    type: SqlType
    limit: int | None = None
    """The cap on a collection's size that was set when the query was planned."""
    distinct: bool = False
    filter: Expression | None = None


def constant(value: object, type: SqlType | None) -> Constant:
    """A constant in a form that JSON keeps exactly, be it NaN, a padded decimal or bytes."""
    if isinstance(value, bytes):
        return Constant(b64encode(value).decode(), type)
    if isinstance(value, float | Decimal):
        return Constant(str(value), type)
    if value is None or isinstance(value, int | str):
        return Constant(value, type)
    raise TypeError(f"{value!r} is not a scalar")


def children(expression: Expression) -> Iterator[Expression]:
    for name in expression.__struct_fields__:
        part: Any = getattr(expression, name)
        if _are_nodes(part):
            yield from part
        elif isinstance(part, _Node):
            yield getattr(expression, name)


def _are_nodes(part: object) -> bool:
    return isinstance(part, tuple) and all(isinstance(item, _Node) for item in part[:1])


def walk(expression: Expression) -> Iterator[Expression]:
    """The expression and everything in it."""
    pending = [expression]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, Constant):
            pending.extend(children(node))


def columns_used(*expressions: Expression) -> set[int]:
    return {n.index for e in expressions for n in walk(e) if isinstance(n, ColumnAt)}


def replace_columns(expression: Expression, by: Callable[[ColumnAt], Expression]) -> Expression:
    """The same expression over another row."""
    if isinstance(expression, ColumnAt):
        return by(expression)
    if isinstance(expression, Constant):
        return expression
    changes: dict[str, object] = {}
    for name in expression.__struct_fields__:
        part: Any = getattr(expression, name)
        if _are_nodes(part):
            changes[name] = tuple([replace_columns(item, by) for item in part])
        elif isinstance(part, _Node):
            changes[name] = replace_columns(getattr(expression, name), by)
    return replace(expression, **changes)
