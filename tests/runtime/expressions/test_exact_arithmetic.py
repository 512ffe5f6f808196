"""Expressions and aggregates against exact fractions: a value is right or NULL, never another."""

import math
import random
import statistics
from decimal import Decimal as D
from fractions import Fraction
from typing import NamedTuple

import pytest

from tailrace.functions.failures import take_failures
from tailrace.runtime.values import decode, encode
from tailrace.schema import BIGINT, INTEGER, DecimalType
from tests.support.expressions import Columns

VALUES = {
    "i INT": [0, 1, -1, 7, 65537, 2**31 - 1, -(2**31)],
    "b BIGINT": [0, -1, 3, 2**32 + 1, 2**63 - 1, -(2**63)],
    "n DECIMAL(4, 1)": [D("0.0"), D("-0.5"), D("2.5"), D("999.9"), D("-999.9")],
    "w DECIMAL(30, 9)": [D("0E-9"), D("1E-9"), D("-2.250000000"), D("9" * 21 + "." + "9" * 9)],
    "d DOUBLE": [0.1, -0.3, 1.5, 1e17, -1e17, 2.0**-80, 1e150, 123456.789],
}
COLUMNS = Columns(", ".join(VALUES))
NAMES = [declared.split()[0] for declared in VALUES]
HALF = Fraction(1, 2)
BITS = {INTEGER: 32, BIGINT: 64}


def random_row(chance):
    return tuple(chance.choice([None, *values, *values]) for values in VALUES.values())


def fits(value, type):
    if isinstance(type, DecimalType):
        return abs(value) < 10 ** (type.precision - type.scale)
    return -(2 ** (BITS[type] - 1)) <= value < 2 ** (BITS[type] - 1)


def cut_or_rounded(value, type):
    if not isinstance(type, DecimalType):
        return math.trunc(value)
    unit = Fraction(1, 10**type.scale)
    return math.floor(abs(value) / unit + HALF) * unit * (-1 if value < 0 else 1)


# Each takes the result's type and the operands.
FORMS = {
    "({} + {})": lambda _, a, b: a + b,
    "({} - {})": lambda _, a, b: a - b,
    "({} * {})": lambda _, a, b: a * b,
    "({} / {})": lambda type, a, b: cut_or_rounded(a / b, type) if b else None,
    "({} % {})": lambda _, a, b: a - math.trunc(a / b) * b if b else None,
    "(- {})": lambda _, a: -a,
    "ABS({})": lambda _, a: abs(a),
    "CEIL({})": lambda _, a: math.ceil(a),
    "FLOOR({})": lambda _, a: math.floor(a),
    "TRUNC({})": lambda _, a: math.trunc(a),
    "ROUND({})": lambda _, a: math.floor(a + HALF),
    "ROUND({}, -1)": lambda _, a: math.floor(a / 10 + HALF) * 10,
    "CAST({} AS INT)": lambda type, a: cut_or_rounded(a, type),
    "CAST({} AS BIGINT)": lambda type, a: cut_or_rounded(a, type),
    "CAST({} AS DECIMAL(12, 1))": lambda type, a: cut_or_rounded(a, type),
}


class Exact(NamedTuple):
    value: Fraction | None
    overflows: bool = False
    """Some step does not fit its type, so NULL is allowed."""


def applied(form, type, operands):
    if any(each.value is None for each in operands):
        return Exact(None)
    value = FORMS[form](type, *(each.value for each in operands))
    if value is None:
        return Exact(None)
    if any(each.overflows for each in operands):
        return Exact(Fraction(value), overflows=True)
    assert fits(value, type) or type in BITS or form.startswith("CAST"), (form, type, value)
    return Exact(Fraction(value), overflows=not fits(value, type))


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.soak)])
def test_an_exact_number_is_right_or_null_and_null_only_if_it_must_be(count):
    chance = random.Random(13)
    rows = [random_row(chance) for _ in range(30)]
    leaves = [
        (name, [Exact(None if row[at] is None else Fraction(row[at])) for row in rows])
        for at, name in enumerate(NAMES[:-1])
    ]
    leaves += [(text, [Exact(Fraction(text))] * len(rows)) for text in ("2", "-1", "2147483647")]
    made = []
    for _ in range(count):
        form = chance.choice(list(FORMS))
        pools = [chance.choice([leaves, made or leaves]) for _ in range(form.count("{}"))]
        texts, columns = zip(*map(chance.choice, pools), strict=True)
        sql = form.format(*texts)
        type, function = COLUMNS.bind(sql).type, COLUMNS.compile(sql)
        expected = [applied(form, type, operands) for operands in zip(*columns, strict=True)]
        for row, exact in zip(rows, expected, strict=True):
            take_failures()
            if (value := function(*row)) is not None:
                assert Fraction(value) == exact.value, (sql, row)
                assert fits(Fraction(value), type), (sql, row)
            elif exact.value is not None:
                assert exact.overflows, (sql, row)
                assert take_failures()[0] == 1, (sql, row)
        if len(sql) < 40:
            made.append((sql, expected))


def test_a_long_chain_of_integers_is_right_or_null():
    chance, given = random.Random(3), 0
    for _ in range(60):
        signs = chance.choices("+-*", weights=(3, 3, 1), k=chance.randint(2, 14))
        sql = "i" + "".join(f" {sign} {chance.choice(['i', 'b', '7', '65537'])}" for sign in signs)
        function = COLUMNS.compile(sql)
        for i, b, *others in (random_row(chance) for _ in range(20)):
            if (value := function(i, b, *others)) is not None:
                assert value == eval(sql, {"i": i, "b": b}), (sql, i, b)
                assert fits(value, COLUMNS.bind(sql).type)
                given += 1
    assert given > 300


def exact_sum(values):
    return sum(map(Fraction, values)) if values else None


def integer_sum(values):
    return total if (total := exact_sum(values)) is not None and fits(total, BIGINT) else None


def rounded(value):
    return pytest.approx(float(value), rel=1e-15, abs=0)


AGGREGATES = {
    "SUM(i)": integer_sum,
    "SUM(b)": integer_sum,
    "SUM(n)": exact_sum,
    "SUM(w)": exact_sum,
    "SUM(d)": lambda values: float(exact_sum(values)) if values else None,
    "AVG(i)": lambda values: rounded(exact_sum(values) / len(values)) if values else None,
    "AVG(d)": lambda values: rounded(exact_sum(values) / len(values)) if values else None,
    "STDDEV_SAMP(d)": lambda values: rounded(statistics.stdev(values)) if values[1:] else None,
}


@pytest.mark.parametrize("on_table", [False, True])
@pytest.mark.parametrize("sql", AGGREGATES)
def test_an_aggregate_equals_that_of_the_rows_that_remain(sql, on_table):
    chance, fold = random.Random(17), COLUMNS.aggregate(sql, on_table)
    at = NAMES.index(sql[-2])
    for _ in range(20):
        rows, state = [], fold.initial()
        for _ in range(25):
            if on_table and rows and chance.random() < 0.5:
                state = fold.undo(state, *rows.pop(chance.randrange(len(rows))))
            elif chance.random() < 0.2:
                rows += (session := [random_row(chance) for _ in range(3)])
                state = fold.merge(state, fold.state(session))
            else:
                rows.append(random_row(chance))
                state = fold.add(state, *rows[-1])
            state = decode(encode(state))
            expected = AGGREGATES[sql]([row[at] for row in rows if row[at] is not None])
            assert fold.result(state) == expected, rows
