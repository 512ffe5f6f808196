"""Runs SQL expressions the way a stored plan does: parsed, bound, through JSON, and compiled."""

import msgspec

from tailrace.errors import NotFound
from tailrace.functions import load_registry
from tailrace.plan.binding import Binder
from tailrace.plan.expressions import AggregateCall, ColumnAt, Expression
from tailrace.runtime.expressions import ExpressionWriter, compile_row
from tailrace.sql import tree
from tailrace.sql.parser import parse_expression
from tailrace.sql.types import resolve


def sql_type(text):
    return resolve(parse_expression(f"CAST(NULL AS {text})").type, {})


class Columns:
    """A scope of columns declared as in `a INT, b STRING`."""

    def __init__(self, declared="", module="", properties=None):
        self.fields = sql_type(f"STRUCT<{declared}>").fields if declared else ()
        self.registry = load_registry(module)
        self.binder = Binder(self.registry, self, properties)

    def resolve(self, node):
        if not isinstance(node, tree.ColumnRef):
            return None
        for index, field in enumerate(self.fields):
            if field.name == node.name:
                return ColumnAt(index, field.type)
        raise NotFound(f"there is no column {node.name}")

    def bind(self, sql):
        return stored(self.binder.bind(parse_expression(sql)), Expression)

    def compile(self, sql):
        function = compile_row([self.bind(sql)], self.registry)
        return lambda *row: function(row)[0]

    def rows(self, sql, *row):
        expression, _ = self.binder.table_call(parse_expression(sql))
        return compile_row([stored(expression, Expression)], self.registry)(row)[0]

    def aggregate(self, sql, on_table=False):
        call = self.binder.aggregate(parse_expression(sql), on_table)
        return Fold(stored(call, AggregateCall), self, on_table)


class Fold:
    """An aggregate's generated code."""

    def __init__(self, call, columns, on_table):
        self.type = call.type
        writer = ExpressionWriter(columns.registry)
        code = writer.aggregate(call, undoes=on_table)
        names = [f"row[{index}]" for index in range(len(columns.fields))]

        def define(parameters, *lines):
            exec("\n    ".join([f"def f({parameters}):", *lines]), writer.namespace, made := {})
            return made["f"]

        self.initial = define("", f"return {code.initial()}")
        self.add = define("s, *row", *code.add("s", names), "return s")
        self.merge = define("a, b", f"return {code.merge('a', 'b')}")
        self.result = define("s", f"return {code.result('s')}")
        if on_table:
            self.undo = define("s, *row", *code.undo("s", names), "return s")

    def state(self, rows):
        state = self.initial()
        for row in rows:
            state = self.add(state, *(row if isinstance(row, tuple) else (row,)))
        return state

    def over(self, *rows):
        return self.result(self.state(rows))


def stored(data, type):
    return msgspec.json.decode(msgspec.json.encode(data), type=type)


def value_of(sql):
    return Columns().compile(sql)()


def same(actual, expected):
    """Tells 1 from 1.0 and True, and 1.0 from 1.00, and holds NaN equal to itself."""
    return repr(actual) == repr(expected)
