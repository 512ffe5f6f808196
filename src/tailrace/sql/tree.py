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
    distinct: bool = False
    filter: "Expression | None" = None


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


@dataclass(frozen=True)
class Ordering(Node):
    expression: "Expression"
    descending: bool = False
    nulls_first: bool = False


@dataclass(frozen=True)
class Span(Node):
    """The frame of an OVER clause, which ends at the current row."""

    unit: Literal["ROWS", "RANGE"]
    preceding: int | None
    """In rows or milliseconds. None is UNBOUNDED."""


@dataclass(frozen=True)
class Over(Node):
    call: Call
    partition_by: tuple["Expression", ...] = ()
    order_by: tuple[Ordering, ...] = ()
    span: Span | None = None


@dataclass(frozen=True)
class ScalarQuery(Node):
    query: "Select"


@dataclass(frozen=True)
class Exists(Node):
    query: "Select"


@dataclass(frozen=True)
class InQuery(Node):
    operand: "Expression"
    query: "Select"


Subquery = ScalarQuery | Exists | InQuery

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
    | Over
    | Subquery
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
class Derived(Node):
    """A query in FROM."""

    query: "Select | Compound"
    alias: str | None = None


UNBOUNDED_MS = 1 << 60


@dataclass(frozen=True)
class Within(Node):
    """Without a span, the join's condition must give one."""

    before_ms: int | None
    after_ms: int | None
    grace_ms: int | None = None


JoinKind = Literal["INNER", "LEFT", "RIGHT", "OUTER"]


@dataclass(frozen=True)
class Join(Node):
    kind: JoinKind
    right: Relation | Derived
    on: Expression | None
    """None after a comma or CROSS JOIN."""
    within: Within | None = None
    as_of: Expression | None = None


@dataclass(frozen=True)
class Window(Node):
    kind: Literal["TUMBLING", "HOPPING", "SESSION"]
    size_ms: int
    """For sessions, the gap."""
    advance_ms: int | None = None
    retention_ms: int | None = None
    grace_ms: int | None = None
    zone: str | None = None


SetOperator = Literal["UNION ALL", "UNION", "EXCEPT", "INTERSECT"]


@dataclass(frozen=True)
class Compound(Node):
    operator: SetOperator
    operands: tuple["Select | Compound", ...]


@dataclass(frozen=True)
class NamedQuery(Node):
    """One entry of WITH."""

    name: str
    query: "Select"


@dataclass(frozen=True)
class Select(Node):
    """As a statement, a push query if it has `emit` and otherwise a pull query.

    `a UNION b` is read as `SELECT * FROM (a UNION b)`, so that every query is one of these.
    """

    items: tuple[SelectItem, ...]
    source: Relation | Derived
    joins: tuple[Join, ...] = ()
    window: Window | None = None
    where: Expression | None = None
    group_by: tuple[Expression, ...] = ()
    partition_by: tuple[Expression, ...] = ()
    having: Expression | None = None
    emit: Literal["CHANGES", "FINAL"] | None = None
    limit: int | None = None
    distinct: bool = False
    named: tuple[NamedQuery, ...] = ()
    qualify: Expression | None = None
    order_by: tuple[Ordering, ...] = ()
    top: int | None = None
    """The LIMIT of ORDER BY. `limit` is how many rows a client gets."""
    offset: int = 0
