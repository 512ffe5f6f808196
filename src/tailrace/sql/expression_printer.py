"""Writes expressions and types as text, with only the brackets that they need."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal

from tailrace.schema import DecimalType, Primitive, quoted
from tailrace.sql import tree
from tailrace.sql.lexer import RESERVED
from tailrace.sql.tree import Expression

Role = Literal["source", "column", "function", "type", "query", "variable"]
Value = bool | int | float | Decimal | str | None

_PLAIN_NAME = re.compile(r"[A-Z_][A-Z0-9_@]*")
# Bare, these would open another construct in some place where a name can stand.
_KEYWORDS = RESERVED | {
    *("ALL", "ARRAY", "CONNECTOR", "CONNECTORS", "DECIMAL", "EMIT", "EXTENDED", "FUNCTION"),
    *("MAP", "STREAMS", "STRUCT", "TABLES", "EXISTS", "RECURSIVE"),
}
_OR, _AND, _NOT, _PREDICATE, _SUM, _PRODUCT, _SIGN, _PRIMARY = range(8)


class ExpressionPrinter:
    """Every name and literal passes through `name` or `literal`, which a subclass may replace."""

    def name(self, name: str, role: Role) -> str:
        return name if _PLAIN_NAME.fullmatch(name) and name not in _KEYWORDS else quoted(name)

    def literal(self, value: Value) -> str:
        match value:
            case None:
                return "NULL"
            case bool():
                return "TRUE" if value else "FALSE"
            case str():
                return "'" + value.replace("'", "''") + "'"
            case float():
                return repr(value).upper() if "e" in repr(value) else f"{value!r}E0"
            case Decimal():
                return f"{value:f}" if "." in f"{value:f}" else f"{value:f}."
        return str(value)

    def type(self, written: tree.Type) -> str:
        match written:
            case Primitive() | DecimalType():
                return str(written)
            case tree.NamedType(name):
                return self.name(name, "type")
            case tree.ArrayOf(item):
                return f"ARRAY<{self.type(item)}>"
            case tree.MapOf(key, value):
                return f"MAP<{self.type(key)}, {self.type(value)}>"
            case tree.StructOf(fields):
                parts = [f"{self.name(name, 'column')} {self.type(of)}" for name, of in fields]
                return f"STRUCT<{', '.join(parts)}>"

    def expression(self, node: Expression, least: int = _OR) -> str:
        """In brackets if it binds more loosely than `least`."""
        level = _level(node)
        text = self._primary(node) if level == _PRIMARY else self._operation(node, level)
        return f"({text})" if level < least else text

    def expressions(self, nodes: Iterable[Expression]) -> str:
        return ", ".join([self.expression(node) for node in nodes])

    def base(self, node: Expression) -> str:
        """What stands before `[` or `->`."""
        return self.expression(node, _PRIMARY)

    def _value(self, node: Expression) -> str:
        return self.expression(node, _SUM)

    def _operation(self, node: Expression, level: int) -> str:
        match node:
            case tree.Logical(operator, operands):
                return f" {operator} ".join([self.expression(each, level + 1) for each in operands])
            case tree.Not(operand):
                return f"NOT {self.expression(operand, _NOT)}"
            case tree.Arithmetic(operands, operators):
                first, *rest = [self.expression(each, level + 1) for each in operands]
                return first + "".join(map(" {} {}".format, operators, rest))
            case tree.Sign(operator, tree.Constant() as operand):
                return f"{operator}({self.expression(operand)})"
            case tree.Sign(operator, operand):
                return f"{operator}{self.base(operand)}"
            case tree.Lambda(parameters, body):
                names = ", ".join(self.name(name, "variable") for name in parameters)
                return f"({names}) => {self.expression(body)}"
        return self._predicate(node)

    def _predicate(self, node: Expression) -> str:
        match node:
            case tree.Comparison(operator, left, right):
                return f"{self._value(left)} {operator} {self._value(right)}"
            case tree.IsNull(operand, negated):
                return f"{self._value(operand)} IS {'NOT NULL' if negated else 'NULL'}"
            case tree.Between(operand, low, high):
                return f"{self._value(operand)} BETWEEN {self._value(low)} AND {self._value(high)}"
            case tree.In(operand, items):
                return f"{self._value(operand)} IN ({self.expressions(items)})"
            case tree.InQuery(operand, query):
                return f"{self._value(operand)} IN ({self.query(query)})"
            case tree.Like(operand, pattern, escape):
                text = f"{self._value(operand)} LIKE {self._value(pattern)}"
                return text if escape is None else f"{text} ESCAPE {self.literal(escape)}"
        raise TypeError(node)

    def _primary(self, node: Expression) -> str:
        match node:
            case tree.Constant(value):
                return self.literal(value)
            case tree.ColumnRef(name, source):
                qualifier = "" if source is None else f"{self.name(source, 'source')}."
                return qualifier + self.name(name, "column")
            case tree.LambdaVariable(name):
                return self.name(name, "variable")
            case tree.Call(name, arguments, distinct, condition):
                is_star = name == "COUNT" and not arguments and not distinct
                inside = "*" if is_star else "DISTINCT " * distinct + self.expressions(arguments)
                text = f"{self.name(name, 'function')}({inside})"
                return f"{text} FILTER (WHERE {self.expression(condition)})" if condition else text
            case tree.Over():
                return self._over(node)
            case tree.ScalarQuery(query):
                return f"({self.query(query)})"
            case tree.Exists(query):
                return f"EXISTS ({self.query(query)})"
            case tree.Case():
                return self._case(node)
            case tree.Cast(operand, target):
                return f"CAST({self.expression(operand)} AS {self.type(target)})"
            case tree.Subscript(base, index):
                return f"{self.base(base)}[{self.expression(index)}]"
            case tree.Dereference(base, name):
                return f"{self.base(base)}->{self.name(name, 'column')}"
        return self._constructor(node)

    def _constructor(self, node: Expression) -> str:
        match node:
            case tree.MakeArray(items):
                return f"ARRAY[{self.expressions(items)}]"
            case tree.MakeMap(entries):
                parts = [f"{self.expression(k)} := {self.expression(v)}" for k, v in entries]
                return f"MAP({', '.join(parts)})"
            case tree.MakeStruct(fields):
                parts = [f"{self.name(n, 'column')} := {self.expression(v)}" for n, v in fields]
                return f"STRUCT({', '.join(parts)})"
        raise TypeError(node)

    def query(self, query: tree.Select) -> str:
        raise NotImplementedError

    def orderings(self, order_by: Iterable[tree.Ordering]) -> str:
        return ", ".join(
            self.expression(each.expression)
            + " DESC" * each.descending
            + " NULLS FIRST" * each.nulls_first
            for each in order_by
        )

    def _over(self, node: tree.Over) -> str:
        parts = [f"PARTITION BY {self.expressions(node.partition_by)}"] if node.partition_by else []
        if node.order_by:
            parts.append(f"ORDER BY {self.orderings(node.order_by)}")
        if span := node.span:
            start = "UNBOUNDED" if span.preceding is None else self.literal(span.preceding)
            parts.append(f"{span.unit} {start} PRECEDING")
        return f"{self.expression(node.call)} OVER ({' '.join(parts)})"

    def _case(self, node: tree.Case) -> str:
        parts = ["CASE"] if node.operand is None else ["CASE", self.expression(node.operand)]
        for when, then in node.branches:
            parts += ["WHEN", self.expression(when), "THEN", self.expression(then)]
        if node.default is not None:
            parts += ["ELSE", self.expression(node.default)]
        return " ".join([*parts, "END"])


def _level(node: Expression) -> int:
    match node:
        case tree.Lambda() | tree.Logical("OR"):
            return _OR
        case tree.Logical():
            return _AND
        case tree.Not():
            return _NOT
        case tree.Comparison() | tree.IsNull() | tree.Between() | tree.In() | tree.Like():
            return _PREDICATE
        case tree.InQuery():
            return _PREDICATE
        case tree.Arithmetic(_, operators):
            return _SUM if operators[0] in "+-" else _PRODUCT
        case tree.Sign():
            return _SIGN
    return _PRIMARY
