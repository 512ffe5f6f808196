"""The syntax tree of ksqlDB's expressions and queries. `statements` has the statements.

Names are as the catalog spells them: upper case unless they were quoted. Nodes are equal when
they say the same, wherever they stand. Chains of AND, OR and arithmetic are flat, and the parser
bounds all other nesting, so code may walk a tree by recursion.
"""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal

from tailrace.errors import Position
from tailrace.schema import DecimalType, Primitive


@dataclass(frozen=True)
class Node:
    position: Position | None = field(default=None, compare=False, repr=False, kw_only=True)


# Types


@dataclass(frozen=True)
class NamedType(Node):
    """A name given by CREATE TYPE."""

    name: str


@dataclass(frozen=True)
class ArrayOf(Node):
    item: "Type"


@dataclass(frozen=True)
class MapOf(Node):
    key: "Type"
    value: "Type"


@dataclass(frozen=True)
class StructOf(Node):
    fields: tuple[tuple[str, "Type"], ...]


Type = Primitive | DecimalType | NamedType | ArrayOf | MapOf | StructOf
"""A type as written. `sql.types.resolve` makes it an SqlType."""


# Expressions


@dataclass(frozen=True, eq=False)
class Constant(Node):
    """A literal. `1.5` is a Decimal and `1.5E0` a float; an int fits in 64 bits."""

    value: bool | int | float | Decimal | str | None

    # Python holds 1, 1.0 and True equal, and SQL does not.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash(repr(self.value))


@dataclass(frozen=True)
class ColumnRef(Node):
    """A column, or a bare word such as the `DAYS` in `DATEADD(DAYS, 1, d)`."""

    name: str
    source: str | None = None


@dataclass(frozen=True)
class LambdaVariable(Node):
    """A name that an enclosing lambda binds."""

    name: str


@dataclass(frozen=True)
class Lambda(Node):
    parameters: tuple[str, ...]
    body: "Expression"


@dataclass(frozen=True)
class Call(Node):
    """A function call. `COUNT(*)` has no arguments."""

    name: str
    arguments: tuple["Expression", ...]


@dataclass(frozen=True)
class Sign(Node):
    operator: Literal["+", "-"]
    operand: "Expression"


ArithmeticOperator = Literal["+", "-", "*", "/", "%"]


@dataclass(frozen=True)
class Arithmetic(Node):
    """Two or more operands, taken from left to right, with one operator between each two.

    `a || b` is not here: as in ksqlDB, it is a call of CONCAT.
    """

    operands: tuple["Expression", ...]
    operators: tuple[ArithmeticOperator, ...]


ComparisonOperator = Literal[
    "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"
]


@dataclass(frozen=True)
class Comparison(Node):
    operator: ComparisonOperator
    left: "Expression"
    right: "Expression"


@dataclass(frozen=True)
class Logical(Node):
    operator: Literal["AND", "OR"]
    operands: tuple["Expression", ...]


@dataclass(frozen=True)
class Not(Node):
    """Also stands around NOT BETWEEN, NOT IN and NOT LIKE."""

    operand: "Expression"


@dataclass(frozen=True)
class IsNull(Node):
    operand: "Expression"
    negated: bool = False


@dataclass(frozen=True)
class Between(Node):
    operand: "Expression"
    low: "Expression"
    high: "Expression"


@dataclass(frozen=True)
class In(Node):
    operand: "Expression"
    items: tuple["Expression", ...]


@dataclass(frozen=True)
class Like(Node):
    operand: "Expression"
    pattern: "Expression"
    escape: str | None = None


@dataclass(frozen=True)
class Case(Node):
    """With an operand, each WHEN is a value to compare it to. Without, a condition."""

    operand: "Expression | None"
    branches: tuple[tuple["Expression", "Expression"], ...]
    default: "Expression | None"


@dataclass(frozen=True)
class Cast(Node):
    operand: "Expression"
    type: Type


@dataclass(frozen=True)
class Subscript(Node):
    base: "Expression"
    index: "Expression"


@dataclass(frozen=True)
class Dereference(Node):
    """`base->name`."""

    base: "Expression"
    name: str


@dataclass(frozen=True)
class MakeArray(Node):
    items: tuple["Expression", ...]


@dataclass(frozen=True)
class MakeMap(Node):
    entries: tuple[tuple["Expression", "Expression"], ...]


@dataclass(frozen=True)
class MakeStruct(Node):
    fields: tuple[tuple[str, "Expression"], ...]


Expression = (
    Constant
    | ColumnRef
    | LambdaVariable
    | Lambda
    | Call
    | Sign
    | Arithmetic
    | Comparison
    | Logical
    | Not
    | IsNull
    | Between
    | In
    | Like
    | Case
    | Cast
    | Subscript
    | Dereference
    | MakeArray
    | MakeMap
    | MakeStruct
)


# Queries


@dataclass(frozen=True)
class AllColumns(Node):
    """`*` or `source.*`."""

    source: str | None = None


@dataclass(frozen=True)
class AllFields(Node):
    """`struct->*`."""

    base: Expression


@dataclass(frozen=True)
class Selected(Node):
    expression: Expression
    alias: str | None = None


SelectItem = AllColumns | AllFields | Selected


@dataclass(frozen=True)
class Relation(Node):
    name: str
    alias: str | None = None


@dataclass(frozen=True)
class Within(Node):
    before_ms: int
    after_ms: int
    grace_ms: int | None = None


JoinKind = Literal["INNER", "LEFT", "RIGHT", "OUTER"]


@dataclass(frozen=True)
class Join(Node):
    kind: JoinKind
    right: Relation
    on: Expression
    within: Within | None = None


@dataclass(frozen=True)
class Window(Node):
    kind: Literal["TUMBLING", "HOPPING", "SESSION"]
    size_ms: int
    """For sessions, the gap."""
    advance_ms: int | None = None
    retention_ms: int | None = None
    grace_ms: int | None = None


@dataclass(frozen=True)
class Select(Node):
    """As a statement, a push query if it has `emit` and otherwise a pull query."""

    items: tuple[SelectItem, ...]
    source: Relation
    joins: tuple[Join, ...] = ()
    window: Window | None = None
    where: Expression | None = None
    group_by: tuple[Expression, ...] = ()
    partition_by: tuple[Expression, ...] = ()
    having: Expression | None = None
    emit: Literal["CHANGES", "FINAL"] | None = None
    limit: int | None = None
