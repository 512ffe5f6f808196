"""Calls and aggregate states as version 1 stored them go on, with the types that they had."""

from decimal import Decimal as D
from math import inf

import msgspec
import pytest

from tailrace.migrations.v1.aggregates import state_converter
from tailrace.migrations.v1.result_types import with_old_types
from tailrace.plan.expressions import Expression
from tailrace.runtime.expressions import compile_row
from tailrace.runtime.values import decode, encode
from tailrace.sql.parser import parse_expression
from tests.support.expressions import Columns, same, sql_type


def stored(data):
    return msgspec.json.decode(msgspec.json.encode(data))


def loaded(data, columns):
    expression = msgspec.convert(data, Expression)
    return expression.type, lambda *row: compile_row([expression], columns.registry)(row)[0]


@pytest.mark.parametrize(
    ("sql", "old_type", "expected"),
    [
        ("ROUND(v)", "DECIMAL(3, 0)", D("2")),
        ("ROUND(v, 0)", "DECIMAL(4, 1)", D("2.0")),
        ("CEIL(v)", "DECIMAL(4, 1)", D("2.0")),
    ],
)
def test_rounding_keeps_its_type(sql, old_type, expected):
    columns = Columns("v DECIMAL(4, 1)")
    old = stored(columns.bind(sql)) | {"type": stored(sql_type(old_type))}
    type, function = loaded(with_old_types(old), columns)
    assert type == sql_type(old_type)
    assert same([function(D("1.5")), function(D("999.9"))], [expected, None])


@pytest.mark.parametrize(
    ("declared", "fitting", "too_large"),
    [("INT", 7, 2**31), ("DECIMAL(4, 1)", D("7.0"), D("1000.0"))],
)
def test_a_sum_keeps_its_type(declared, fitting, too_large):
    columns = Columns(f"v {declared}")
    call = stored(columns.binder.aggregate(parse_expression("SUM(v)")))
    column = stored(columns.bind("v"))
    aggregate = {"type": "aggregate", "key": [], "calls": [call | {"type": column["type"]}]}
    having = {"type": "filter", "input": aggregate, "predicate": stored(columns.bind("v > 1"))}
    new = with_old_types({"type": "project", "input": having, "columns": [column]})
    assert new["input"]["input"]["calls"] == [call]
    assert loaded(new["input"]["predicate"], columns)[1](fitting) is True
    type, function = loaded(new["columns"][0], columns)
    assert type == sql_type(declared)
    assert same([function(fitting), function(too_large)], [fitting, None])


@pytest.mark.parametrize("of_table", [False, True])
@pytest.mark.parametrize(
    ("sql", "state_of_1_and_3"),
    [
        ("SUM(v)", 4),
        ("SUM(v * 1.0)", D("4.0")),
        ("SUM(v * 1E0)", 4.0),
        ("SUM(v / 0E0)", inf),
        ("SUM_LIST(ARRAY[v])", 4),
        ("SUM_LIST(ARRAY[v * 1E0])", 4.0),
        ("AVG(v)", [2, 4.0]),
        ("STDDEV_SAMP(v)", [2, 4.0, 2.0]),
        ("CORRELATION(v, v * v)", [2, 4.0, 10.0, 10.0, 82.0, 28.0]),
    ],
)
def test_a_total_goes_on(sql, state_of_1_and_3, of_table):
    columns = Columns("v INT")
    fold, call = columns.aggregate(sql, of_table), columns.binder.aggregate(parse_expression(sql))
    state = fold.add(decode(encode(state_converter(call, of_table)(state_of_1_and_3))), 8)
    assert same(fold.result(state), fold.over(1, 3, 8))
    if of_table and state_of_1_and_3 != inf:
        assert same(fold.result(fold.undo(state, 1)), fold.over(3, 8))


def test_a_set_goes_on():
    columns, sql = Columns("v DOUBLE"), "COLLECT_SET(v)"
    fold, call = columns.aggregate(sql), columns.binder.aggregate(parse_expression(sql))
    state = decode(encode(state_converter(call, False)([2.0, None])))
    assert fold.result(fold.add(fold.add(state, 2.0), 1.0)) == [2.0, None, 1.0]
