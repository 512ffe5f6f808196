"""Whatever the binder accepts must compile, never raise, and give a value of its type."""

import random
from decimal import Decimal as D
from math import inf, nan

import pytest

from tailrace.errors import Rejected
from tailrace.functions.failures import take_failures
from tailrace.functions.signatures import LambdaOf
from tailrace.schema import ArrayType, DecimalType, MapType, StructType
from tests.support.expressions import Columns

VALUES = {
    "i INT": [0, -1, 3, 2**31 - 1, -(2**31)],
    "b BIGINT": [0, 2, 2**63 - 1, -(2**63)],
    "d DOUBLE": [0.0, -1.5, 1e308, inf, nan],
    "n DECIMAL(4, 2)": [D("0.00"), D("-99.99"), D("1.50")],
    "s STRING": ["", "a", "12", "😀 é", '{"a": [1]}', "2024-01-01", "hex", "yyyy", "UTC"],
    "raw BYTES": [b"", b"\xff\x00\x00\x01"],
    "flag BOOLEAN": [True, False],
    "day DATE": [0, -(2**31), 20_000],
    "t TIME": [0, 86_399_999],
    "at TIMESTAMP": [0, -1, 2**63 - 1],
    "items ARRAY<INT>": [[], [2, None, 1]],
    "m MAP<STRING, DOUBLE>": [{}, {"a": nan, "b": None}],
    "point STRUCT<x INT>": [{"X": 1}, {"X": None}],
}
COLUMNS = Columns(", ".join(VALUES))
LEAVES = [name.split()[0] for name in VALUES] + ["NULL", "-1", "2", "0.5", "1E20", "'a'", "true"]
FORMS = [
    *(f"({{}} {sign} {{}})" for sign in ("+", "-", "*", "/", "%", "=", "<", "<>", "AND", "OR")),
    *(f"CAST({{}} AS {declared.split(' ', 1)[1]})" for declared in VALUES),
    "(- {})",
    "(NOT {})",
    "({} IS NULL)",
    "({} IS DISTINCT FROM {})",
    "({} LIKE {})",
    "({} IN ({}, {}))",
    "({} BETWEEN {} AND {})",
    "CASE WHEN {} THEN {} ELSE {} END",
    "({})[{}]",
    "({})->x",
    "ARRAY[{}, {}]",
    "MAP({} := {})",
    "STRUCT(x := {})",
    "TRANSFORM({}, v# => COALESCE(v#, {}))",
    "DATEADD(DAYS, {}, {})",
    "TIMESTAMPSUB(DAYS, {}, {})",
]
CALLS = sorted(
    {
        f"{function.name}({', '.join(['{}'] * len(variant.parameters))})"
        for function in COLUMNS.registry.functions()
        for variant in function.variants
        if function.kind == "SCALAR"
        and not any(isinstance(p.type, LambdaOf) for p in variant.parameters)
    }
)
KINDS = {"BOOLEAN": bool, "DOUBLE": float, "STRING": str, "BYTES": bytes}
LIMITS = {"INTEGER": 2**31, "DATE": 2**31, "BIGINT": 2**63, "TIMESTAMP": 2**63}


def fits(value, sql_type):
    match sql_type:
        case _ if value is None:
            return True
        case ArrayType(item):
            return type(value) is list and all(fits(each, item) for each in value)
        case MapType(key, item):
            return all(fits(k, key) and fits(v, item) for k, v in value.items())
        case StructType(fields):
            names = [field.name for field in fields]
            return list(value) == names and all(fits(value[f.name], f.type) for f in fields)
        case DecimalType(precision, scale):
            if value and value.adjusted() >= precision - scale:
                return False
            return value.as_tuple().exponent == -scale and (value or not value.is_signed())
    if sql_type.name in KINDS:
        return type(value) is KINDS[sql_type.name]
    limit = LIMITS.get(sql_type.name)
    return type(value) is int and (-limit <= value < limit if limit else 0 <= value < 86_400_000)


@pytest.mark.filterwarnings("error::SyntaxWarning")
@pytest.mark.parametrize("attempts", [4000, pytest.param(50_000, marks=pytest.mark.soak)])
def test_accepted_expressions_give_values_of_their_type(attempts):
    chance, accepted = random.Random(11), []
    rows = [[chance.choice([None, *each]) for each in VALUES.values()] for _ in range(25)]
    for attempt in range(attempts):
        form = chance.choice(chance.choice([FORMS, CALLS])).replace("#", str(attempt))
        pools = [chance.choice([LEAVES, accepted or LEAVES]) for _ in range(form.count("{}"))]
        sql = form.format(*map(chance.choice, pools))
        try:
            sql_type = COLUMNS.bind(sql).type
        except Rejected:
            continue
        function = COLUMNS.compile(sql)
        for row in rows:
            assert fits(function(*row), sql_type), (sql, row)
        # NULL is a value, and must not be counted as a failure.
        assert [each for each in take_failures()[1] if "NoneType" in each.reason] == [], sql
        if len(sql) < 120:
            accepted.append(sql)
    assert len(accepted) > attempts // 20
