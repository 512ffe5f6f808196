"""Walks an expression's syntax tree, asking a scope what its names mean."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, Protocol

from tailrace.errors import LimitExceeded, NotFound, Rejected, TailraceError
from tailrace.functions import Registry
from tailrace.functions.aggregator import Setup
from tailrace.plan import expressions as ir
from tailrace.plan.binding import operators
from tailrace.plan.binding.calls import bind_call, size_limit
from tailrace.plan.binding.coercion import assignable, convert, literal
from tailrace.plan.binding.operators import NULL_HINT, Mistyped, named, require
from tailrace.plan.expressions import Expression
from tailrace.schema import (
    BIGINT,
    BOOLEAN,
    INTEGER,
    STRING,
    TIMESTAMP,
    ArrayType,
    SqlType,
    StructType,
)
from tailrace.sql import tree, walking
from tailrace.sql.printer import to_sql
from tailrace.sql.types import resolve

MAX_REPEATED_NODES = 100_000
"""BETWEEN and `CASE x WHEN` repeat an operand, so nesting them multiplies an expression."""
_QUOTED_LENGTH = 120
_TIME_PSEUDOCOLUMNS = ("ROWTIME", "WINDOWSTART", "WINDOWEND")
_COMPARISONS: dict[str, Any] = {
    "IS DISTINCT FROM": "DISTINCT",
    "IS NOT DISTINCT FROM": "NOT DISTINCT",
}


class Scope(Protocol):
    def resolve(self, node: tree.Expression) -> Expression | None:
        """What a node stands for, or None to have it bound from its parts.

        It is asked about each node, outermost first, and must answer for a column or raise.
        """


class Binder:
    def __init__(
        self,
        registry: Registry,
        scope: Scope,
        properties: Mapping[str, object] | None = None,
        types: Mapping[str, SqlType] | None = None,
    ) -> None:
        self._registry = registry
        self._scope = scope
        self._properties = properties or {}
        self._types = types or {}
        self._variables: list[tuple[str, ir.Variable]] = []
        self._repeated = 0

    def bind(self, node: tree.Expression) -> Expression:
        with _errors_at(node):
            own = self._variables and self._uses_variable(node)
            known = None if own else self._scope.resolve(node)
            return known or self._from_parts(node)

    def typed(self, node: tree.Expression) -> tuple[Expression, SqlType]:
        bound = self.bind(node)
        if bound.type is None:
            raise Rejected("a bare NULL has no type", hint=NULL_HINT, position=node.position)
        return bound, bound.type

    def predicate(self, node: tree.Expression, clause: str = "WHERE") -> Expression:
        with _errors_at(node):
            return require(self.typed(node)[0], BOOLEAN, clause)

    def assigned(self, node: tree.Expression, type: SqlType) -> Expression:
        """A value for a column of the type. It may be widened, but is never rounded."""
        bound = self._assigned_parts(node, type) or self._item(node)
        if bound.type == type or (bound.type, type) == (INTEGER, BIGINT):
            return convert(bound, type, exact=True)
        with _errors_at(node):
            if not assignable(bound.type, type):
                raise Mistyped(f"the column is {type}, and this is {named(bound.type)}")
            return convert(bound, type, exact=True)

    def _assigned_parts(self, node: tree.Expression, type: SqlType) -> Expression | None:
        """A struct whose fields take their types from the column, so that they may be NULL."""
        if not (isinstance(node, tree.MakeStruct) and isinstance(type, StructType)):
            return None
        wanted = {field.name: field.type for field in type.fields}
        values = [
            self.assigned(value, wanted[name]) if name in wanted else self.bind(value)
            for name, value in node.fields
        ]
        with _errors_at(node):
            return operators.make_struct([name for name, _ in node.fields], values)

    def aggregate(self, call: tree.Call, on_table: bool = False) -> ir.AggregateCall:
        with _errors_at(call):
            function = self._registry.get(call.name)
            if function.name == "COUNT" and not call.arguments:
                return ir.AggregateCall("COUNT", (literal(1),), (), BIGINT)
            resolved, bound = bind_call(function, call.arguments, self)
            count = sum(not parameter.literal for parameter in resolved.parameters)
            options = tuple(each for each in bound[count:] if isinstance(each, ir.Constant))
            make = resolved.variant.implementation
            aggregator = make(Setup(resolved.types), *[option.value for option in options])
            if on_table and aggregator.undo is None:
                raise Rejected(
                    f"{function.name} cannot aggregate a table, as it cannot take back a row"
                    " that is updated or deleted",
                    hint="aggregate a stream",
                )
            limit = size_limit(aggregator.limit_property, self._properties)
            return ir.AggregateCall(function.name, bound[:count], options, resolved.returns, limit)

    def table_call(self, call: tree.Call) -> tuple[Expression, SqlType]:
        """An expression that gives an array with an item for each row, and the items' type."""
        with _errors_at(call):
            function = self._registry.get(call.name)
            resolved, arguments = bind_call(function, call.arguments, self)
            return ir.Call(function.name, arguments, ArrayType(resolved.returns)), resolved.returns

    def bind_lambda(self, node: tree.Lambda, types: tuple[SqlType, ...]) -> ir.Lambda:
        outer = self._variables
        taken = [name for name, _ in outer]
        for name in node.parameters:
            if name in taken:
                raise Rejected(f"the lambda variable {name} is in use", position=node.position)
            taken.append(name)
        parameters = tuple(ir.Variable(len(outer) + at, type) for at, type in enumerate(types))
        self._variables = [*outer, *zip(node.parameters, parameters, strict=True)]
        try:
            return ir.Lambda(parameters, self.bind(node.body))
        finally:
            self._variables = outer

    def _uses_variable(self, node: tree.Expression) -> bool:
        return any(isinstance(part, tree.LambdaVariable) for part in walking.walk(node))

    def _all(self, nodes: tuple[tree.Expression, ...]) -> list[Expression]:
        return [self.bind(node) for node in nodes]

    def _item(self, node: tree.Expression) -> Expression:
        """A list can have 100,000 literals, and no scope need be asked about those."""
        if isinstance(node, tree.Constant) and not isinstance(node.value, Decimal):
            return literal(node.value)
        return self.bind(node)  # A decimal can be refused, and that needs its position.

    def _from_parts(self, node: tree.Expression) -> Expression:
        match node:
            case tree.Constant(value):
                return literal(value)
            case tree.ColumnRef(name):
                raise NotFound(f"there is no column {name} here")
            case tree.LambdaVariable(name):
                return self._variable(name)
            case tree.Lambda():
                raise Rejected("a lambda can only be an argument of a function such as TRANSFORM")
            case tree.Call():
                return self._call(node)
            case tree.Over():
                raise Rejected("OVER can stand only in the SELECT list, QUALIFY and ORDER BY")
            case tree.ScalarQuery() | tree.Exists() | tree.InQuery():
                raise Rejected("a subquery cannot stand here", hint="move it to WHERE")
            case tree.Sign(sign, operand):
                return operators.signed(sign, self.bind(operand))
            case tree.Arithmetic(operands, signs):
                return operators.arithmetic(self._all(operands), signs)
            case tree.Comparison(operator, left, right):
                return self._compare(operator, left, self.bind(left), right)
            case tree.Logical(word, operands):
                return ir.Logical(
                    word, tuple(require(o, BOOLEAN, word) for o in self._all(operands))
                )
            case tree.Not(operand):
                return ir.Not(require(self.bind(operand), BOOLEAN, "NOT"))
            case tree.IsNull(operand, negated):
                test = ir.IsNull(self.bind(operand))
                return ir.Not(test) if negated else test
            case tree.Between(operand, low, high):
                bound = self._repeating(operand, 2)
                bounds = ((">=", low), ("<=", high))
                return ir.Logical(
                    "AND", tuple(self._compare(o, operand, bound, b) for o, b in bounds)
                )
            case tree.In(operand, items):
                choices = [_beside(operand, self._item(item)) for item in items]
                return operators.is_in(self.bind(operand), choices)
            case tree.Like(operand, pattern, escape):
                return operators.like(self.bind(operand), self.bind(pattern), escape)
            case tree.Case():
                return self._case(node)
            case tree.Cast(operand, written):
                return operators.cast(self.bind(operand), resolve(written, self._types))
            case tree.Subscript(base, index):
                return operators.subscript(self.bind(base), self.bind(index))
            case tree.Dereference(base, name):
                return operators.field_of(self.bind(base), name)
            case tree.MakeArray(items):
                return operators.make_array(self._all(items))
            case tree.MakeMap(entries):
                keys = [self.bind(key) for key, _ in entries]
                return operators.make_map(keys, [self.bind(value) for _, value in entries])
            case tree.MakeStruct(fields):
                values = [self.bind(value) for _, value in fields]
                return operators.make_struct([name for name, _ in fields], values)

    def _variable(self, name: str) -> Expression:
        if variable := dict(self._variables).get(name):
            return variable
        raise Rejected(f"an aggregate or table function cannot use the lambda variable {name}")

    def _call(self, call: tree.Call) -> Expression:
        function = self._registry.get(call.name)
        if function.kind != "SCALAR":
            kind = "an aggregate" if function.kind == "AGGREGATE" else "a table"
            raise Rejected(f"{function.name} is {kind} function, and cannot be used here")
        if call.distinct or call.filter:
            raise Rejected(f"{function.name} is no aggregate, so it takes no DISTINCT or FILTER")
        resolved, arguments = bind_call(function, call.arguments, self)
        return ir.Call(function.name, arguments, resolved.returns)

    def _compare(
        self, operator: str, left_node: tree.Expression, left: Expression, node: tree.Expression
    ) -> Expression:
        right = _beside(left_node, self.bind(node))
        return operators.compare(_COMPARISONS.get(operator, operator), _beside(node, left), right)

    def _case(self, node: tree.Case) -> Expression:
        if node.operand is None:
            conditions = [self.bind(when) for when, _ in node.branches]
        else:
            bound = self._repeating(node.operand, len(node.branches))
            conditions = [self._compare("=", node.operand, bound, w) for w, _ in node.branches]
        results = [self.bind(then) for _, then in node.branches]
        default = self.bind(node.default) if node.default else literal(None)
        return operators.case(conditions, [*results, default])

    def _repeating(self, node: tree.Expression, times: int) -> Expression:
        bound = self.bind(node)
        self._repeated += (times - 1) * sum(1 for _ in ir.walk(bound))
        if self._repeated > MAX_REPEATED_NODES:
            raise LimitExceeded(
                f"written out, the operands of BETWEEN and CASE exceed {MAX_REPEATED_NODES} parts"
            )
        return bound


def _beside(other: tree.Expression, operand: Expression) -> Expression:
    """ROWTIME and the window bounds are numbers, but may be compared with a timestamp's text."""
    is_time = isinstance(other, tree.ColumnRef) and other.name in _TIME_PSEUDOCOLUMNS
    if is_time and isinstance(operand, ir.Constant) and operand.type == STRING:
        moment = convert(operand, TIMESTAMP)
        assert isinstance(moment, ir.Constant)
        return ir.constant(moment.value, BIGINT)
    return operand


@contextmanager
def _errors_at(node: tree.Expression) -> Iterator[None]:
    """Points an error at the innermost node that it came from."""
    try:
        yield
    except Mistyped as error:
        text = to_sql(node)
        text = text if len(text) <= _QUOTED_LENGTH else f"{text[:_QUOTED_LENGTH]}..."
        message = f"{error.message}, in {text}"
        raise Rejected(message, hint=error.hint, position=node.position) from None
    except TailraceError as error:
        error.position = error.position or node.position
        raise
