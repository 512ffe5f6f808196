"""Parses expressions, one function for each level of precedence, loosest first."""

import re
from collections.abc import Callable
from typing import Literal

from tailrace.errors import Position, Rejected
from tailrace.schema import WINDOW_BOUNDS
from tailrace.sql import tree, walking
from tailrace.sql.limits import MAX_NESTING
from tailrace.sql.parser.cursor import Cursor, check_depth, too_deep
from tailrace.sql.parser.literals import (
    UNITS,
    at_literal,
    decimal_of,
    duration,
    literal,
    whole_number,
)
from tailrace.sql.parser.types import new_field_name, written_type
from tailrace.sql.tree import ArithmeticOperator, ComparisonOperator, Expression
from tailrace.sql.types import PRIMITIVES

Rule = Callable[[Cursor], Expression]

_COMPARISONS: dict[str, ComparisonOperator] = {
    "=": "=",
    "<>": "<>",
    "!=": "<>",
    "<": "<",
    "<=": "<=",
    ">": ">",
    ">=": ">=",
}
_SPAN_UNITS: tuple[Literal["ROWS", "RANGE"], ...] = ("ROWS", "RANGE")
_DECIMAL = re.compile(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)")


def expression(cursor: Cursor) -> Expression:
    first_token = cursor.consumed
    with cursor.nested() as outermost:
        result = _logical(cursor, "OR", _conjunction)
    # One pair of brackets can hold several levels of the tree, and later passes recurse on those.
    if outermost and cursor.consumed - first_token > MAX_NESTING:
        check_depth(result)
    return result


def _conjunction(cursor: Cursor) -> Expression:
    return _logical(cursor, "AND", _negation)


def _logical(cursor: Cursor, operator: Literal["AND", "OR"], operand: Rule) -> Expression:
    start = cursor.token.position
    first = operand(cursor)
    if not cursor.at(operator):
        return first
    operands = [first]
    if isinstance(first, tree.Logical) and first.operator == operator:
        operands = list(first.operands)
    while cursor.accept(operator):
        operands.append(operand(cursor))
    return tree.Logical(operator, tuple(operands), position=cursor.since(start))


def _negation(cursor: Cursor) -> Expression:
    start = cursor.token.position
    if not cursor.accept("NOT"):
        return _predicate(cursor)
    with cursor.nested():
        return tree.Not(_negation(cursor), position=cursor.since(start))


def _predicate(cursor: Cursor) -> Expression:
    start = cursor.token.position
    left = _concatenation(cursor)
    if cursor.token.kind == "symbol" and cursor.token.value in _COMPARISONS:
        operator = _COMPARISONS[cursor.advance().value]
        return tree.Comparison(operator, left, _concatenation(cursor), position=cursor.since(start))
    if cursor.accept("IS"):
        return _is(cursor, left, start)
    if cursor.accept("NOT"):
        test = _TESTS[cursor.expect_any(*_TESTS)](cursor, left, start)
        return tree.Not(test, position=test.position)
    if keyword := cursor.accept_any(_TESTS):
        return _TESTS[keyword](cursor, left, start)
    return left


def _is(cursor: Cursor, left: Expression, start: Position) -> Expression:
    negated = cursor.accept("NOT")
    if cursor.expect_any("NULL", "DISTINCT") == "NULL":
        return tree.IsNull(left, negated, position=cursor.since(start))
    cursor.expect("FROM")
    operator: ComparisonOperator = "IS NOT DISTINCT FROM" if negated else "IS DISTINCT FROM"
    return tree.Comparison(operator, left, _concatenation(cursor), position=cursor.since(start))


def _between(cursor: Cursor, left: Expression, start: Position) -> Expression:
    low = _concatenation(cursor)
    cursor.expect("AND")
    return tree.Between(left, low, _concatenation(cursor), position=cursor.since(start))


def _in(cursor: Cursor, left: Expression, start: Position) -> Expression:
    if cursor.at("(") and cursor.at_query(skip=1):
        return tree.InQuery(left, cursor.subquery(), position=cursor.since(start))
    cursor.expect("(")
    items = cursor.separated(_list_item)
    cursor.expect(")")
    return tree.In(left, items, position=cursor.since(start))


def _list_item(cursor: Cursor) -> Expression:
    """A list can have 100,000 literals, so a lone one skips the levels of precedence."""
    if at_literal(cursor) and cursor.peek(1 + (cursor.token.kind == "symbol")).text == ",":
        return literal(cursor)
    return expression(cursor)


def _like(cursor: Cursor, left: Expression, start: Position) -> Expression:
    pattern, escape = _concatenation(cursor), None
    if cursor.at("ESCAPE") and cursor.peek(1).kind == "string":
        cursor.advance()
        _, escape, _, position = cursor.advance()
        if len(escape) != 1:
            raise Rejected("ESCAPE takes exactly one character", position=position)
    return tree.Like(left, pattern, escape, position=cursor.since(start))


_TESTS = {"BETWEEN": _between, "IN": _in, "LIKE": _like}


def _concatenation(cursor: Cursor) -> Expression:
    start = cursor.token.position
    parts = [_arithmetic(cursor, ("+", "-"), _product)]
    while cursor.accept("||"):
        parts.append(_arithmetic(cursor, ("+", "-"), _product))
    if len(parts) == 1:
        return parts[0]
    return tree.Call("CONCAT", tuple(parts), position=cursor.since(start))


def _product(cursor: Cursor) -> Expression:
    return _arithmetic(cursor, ("*", "/", "%"), _signed)


def _arithmetic(cursor: Cursor, level: tuple[ArithmeticOperator, ...], operand: Rule) -> Expression:
    start = cursor.token.position
    first = operand(cursor)
    if cursor.token.kind != "symbol" or cursor.token.value not in level:
        return first
    operands: list[Expression] = [first]
    operators: list[ArithmeticOperator] = []
    if isinstance(first, tree.Arithmetic) and first.operators[0] in level:
        operands, operators = list(first.operands), list(first.operators)

    def so_far() -> Expression:
        at = cursor.since(start)
        return (
            tree.Arithmetic(tuple(operands), tuple(operators), position=at)
            if operators
            else operands[0]
        )

    while operator := cursor.accept_any(level):
        if operator in "+-" and cursor.at("INTERVAL") and cursor.peek(1).kind == "string":
            operands, operators = [_shifted(cursor, so_far(), operator)], []
        else:
            operators.append(operator)
            operands.append(operand(cursor))
    return so_far()


def _shifted(cursor: Cursor, time: Expression, sign: ArithmeticOperator) -> Expression:
    """`time + INTERVAL '5' MINUTE`. ROWTIME and a window's bounds are counts of milliseconds."""
    if walking.below(time, MAX_NESTING):
        raise too_deep(cursor.token.position)
    length = _interval(cursor)
    if isinstance(time, tree.ColumnRef) and time.name in ("ROWTIME", *WINDOW_BOUNDS):
        return tree.Arithmetic((time, tree.Constant(length)), (sign,), position=time.position)
    # The functions take an INTEGER, which holds only 24 days in milliseconds.
    word = max((word for word, ms in UNITS.items() if length % ms == 0), key=UNITS.__getitem__)
    unit, count = tree.ColumnRef(f"{word}S"), tree.Constant(length // UNITS[word])
    name = "TIMESTAMPADD" if sign == "+" else "TIMESTAMPSUB"
    return tree.Call(name, (unit, count, time), position=time.position)


def _signed(cursor: Cursor) -> Expression:
    start = cursor.token.position
    if at_literal(cursor) or not (cursor.at("-") or cursor.at("+")):
        return _access(cursor)
    operator: Literal["+", "-"] = "-" if cursor.advance().value == "-" else "+"
    with cursor.nested():
        return tree.Sign(operator, _signed(cursor), position=cursor.since(start))


def _access(cursor: Cursor) -> Expression:
    start = cursor.token.position
    base = _primary(cursor)
    for _ in range(MAX_NESTING + 1):
        if cursor.accept("["):
            index = expression(cursor)
            cursor.expect("]")
            base = tree.Subscript(base, index, position=cursor.since(start))
        elif not cursor.at("->", "*") and cursor.accept("->"):
            name = cursor.any_name("a field's name")
            base = tree.Dereference(base, name, position=cursor.since(start))
        elif cursor.at("AT", "TIME", "ZONE"):
            raise Rejected(
                "AT TIME ZONE does not convert a time in ksqlDB's dialect",
                hint="write CONVERT_TZ(timestamp, 'UTC', 'Europe/Paris')",
                position=cursor.token.position,
            )
        else:
            return base
    raise too_deep(cursor.token.position)


def _primary(cursor: Cursor) -> Expression:
    start = cursor.token.position
    if at_literal(cursor):
        return literal(cursor)
    if cursor.at("(") and cursor.at_query(skip=1):
        return tree.ScalarQuery(cursor.subquery(), position=cursor.since(start))
    if cursor.at("EXISTS", "(") and cursor.at_query(skip=2):
        cursor.advance()
        return tree.Exists(cursor.subquery(), position=cursor.since(start))
    if cursor.accept("("):
        inner = expression(cursor)
        cursor.expect(")")
        return inner
    for opening, rule in _CONSTRUCTS:
        if cursor.accept(*opening):
            return rule(cursor, start)
    if cursor.at("SELECT"):
        raise cursor.unexpected("an expression", "put a subquery in brackets")
    return _named(cursor, start)


def _named(cursor: Cursor, start: Position) -> Expression:
    name = cursor.name("an expression")
    if cursor.accept("("):
        return _call(cursor, name.upper(), start)
    if cursor.accept("."):
        return tree.ColumnRef(cursor.any_name("a column"), name, position=cursor.since(start))
    if cursor.token.kind == "string" and name in ("DECIMAL", "DATE", "TIME", "TIMESTAMP"):
        return _typed_literal(name, cursor.string(), cursor.since(start))
    if name in cursor.lambda_parameters:
        return tree.LambdaVariable(name, position=start)
    return tree.ColumnRef(name, position=start)


def _call(cursor: Cursor, name: str, start: Position) -> Expression:
    distinct = cursor.accept("DISTINCT")
    arguments = () if not distinct and cursor.accept("*", ")") else cursor.until(")", _argument)
    condition = None
    if cursor.at("FILTER", "("):
        cursor.expect("FILTER", "(", "WHERE")
        condition = expression(cursor)
        cursor.expect(")")
    call = tree.Call(name, arguments, distinct, condition, position=cursor.since(start))
    if not cursor.at("OVER", "("):
        return call
    cursor.expect("OVER", "(")
    partition_by = cursor.separated(expression) if cursor.accept("PARTITION", "BY") else ()
    order_by = cursor.separated(ordering) if cursor.accept("ORDER", "BY") else ()
    span = _span(cursor)
    cursor.expect(")")
    return tree.Over(call, partition_by, order_by, span, position=cursor.since(start))


def ordering(cursor: Cursor) -> tree.Ordering:
    start, value = cursor.token.position, expression(cursor)
    descending = cursor.accept_any(("ASC", "DESC")) == "DESC"
    nulls_first = cursor.accept("NULLS") and cursor.expect_any("FIRST", "LAST") == "FIRST"
    return tree.Ordering(value, descending, nulls_first, position=cursor.since(start))


def _span(cursor: Cursor) -> tree.Span | None:
    start = cursor.token.position
    if (unit := cursor.accept_any(_SPAN_UNITS)) is None:
        return None
    between = cursor.accept("BETWEEN")
    preceding: int | None = 0
    if not cursor.accept("CURRENT", "ROW"):
        if cursor.accept("UNBOUNDED"):
            preceding = None
        elif unit == "ROWS" or cursor.at("PRECEDING", skip=1):
            preceding = whole_number(cursor)
        else:
            preceding = _interval(cursor)
        cursor.expect("PRECEDING")
    if between:
        cursor.expect("AND")
        if not cursor.accept("CURRENT", "ROW"):
            raise cursor.unexpected("CURRENT ROW", "a frame of a stream ends at the current row")
    return tree.Span(unit, preceding, position=cursor.since(start))


def _interval(cursor: Cursor) -> int:
    """`10 SECONDS`, or the same as other dialects write it: `INTERVAL '10' SECOND`."""
    if cursor.accept("INTERVAL") and cursor.token.kind == "string" and cursor.token.value.isdigit():
        cursor.token = cursor.token._replace(kind="integer")
    return duration(cursor)


def _typed_literal(type_name: str, text: str, at: Position) -> Expression:
    if type_name != "DECIMAL":
        return tree.Cast(tree.Constant(text, position=at), PRIMITIVES[type_name], position=at)
    if not _DECIMAL.fullmatch(text):
        raise Rejected("this is not a decimal number", position=at)
    return tree.Constant(decimal_of(text, at), position=at)


def _argument(cursor: Cursor) -> Expression:
    start = cursor.token.position
    if cursor.at("=>", skip=1):
        parameters: tuple[str, ...] = (cursor.name(),)
    elif cursor.at("(") and (cursor.at(",", skip=2) or cursor.at(")", "=>", skip=2)):
        cursor.advance()
        parameters = cursor.until(")", Cursor.name)
    else:
        return expression(cursor)
    if len(set(parameters)) < len(parameters):
        raise Rejected("the lambda names a parameter twice", position=cursor.since(start))
    cursor.expect("=>")
    outer = cursor.lambda_parameters
    cursor.lambda_parameters = outer + parameters
    body = expression(cursor)
    cursor.lambda_parameters = outer
    return tree.Lambda(parameters, body, position=cursor.since(start))


def _case(cursor: Cursor, start: Position) -> Expression:
    operand = None if cursor.at("WHEN") else expression(cursor)
    cursor.expect("WHEN")
    branches = [_pair(cursor, "THEN")]
    while cursor.accept("WHEN"):
        branches.append(_pair(cursor, "THEN"))
    default = expression(cursor) if cursor.accept("ELSE") else None
    cursor.expect("END")
    return tree.Case(operand, tuple(branches), default, position=cursor.since(start))


def _pair(cursor: Cursor, separator: str = ":=") -> tuple[Expression, Expression]:
    first = expression(cursor)
    cursor.expect(separator)
    return first, expression(cursor)


def _cast(cursor: Cursor, start: Position) -> Expression:
    operand = expression(cursor)
    cursor.expect("AS")
    target = written_type(cursor)
    cursor.expect(")")
    return tree.Cast(operand, target, position=cursor.since(start))


def _array(cursor: Cursor, start: Position) -> Expression:
    return tree.MakeArray(cursor.until("]", expression), position=cursor.since(start))


def _map(cursor: Cursor, start: Position) -> Expression:
    entries = cursor.until(")", _pair)
    keys = [key for key, _ in entries if isinstance(key, tree.Constant)]
    if len(set(keys)) < len(keys):
        raise Rejected("the MAP has a key twice", position=cursor.since(start))
    return tree.MakeMap(entries, position=cursor.since(start))


def _struct(cursor: Cursor, start: Position) -> Expression:
    seen: set[str] = set()

    def field(cursor: Cursor) -> tuple[str, Expression]:
        name = new_field_name(cursor, seen)
        cursor.expect(":=")
        return name, expression(cursor)

    return tree.MakeStruct(cursor.until(")", field), position=cursor.since(start))


_CONSTRUCTS = (
    (("CASE",), _case),
    (("CAST", "("), _cast),
    (("ARRAY", "["), _array),
    (("MAP", "("), _map),
    (("STRUCT", "("), _struct),
)
