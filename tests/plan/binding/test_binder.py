from decimal import Decimal as D

import pytest

from tailrace.errors import LimitExceeded, Rejected
from tailrace.functions import load_registry
from tailrace.runtime.expressions import evaluate
from tailrace.sql.parser import parse_expression
from tests.support.expressions import Columns, same, sql_type

COLUMNS = Columns(
    "i INT, b BIGINT, d DOUBLE, n DECIMAL(5, 2), s STRING, flag BOOLEAN, day DATE, t TIME,"
    " items ARRAY<INT>, m MAP<STRING, INT>, point STRUCT<x INT, y INT>"
)


@pytest.mark.parametrize(
    ("sql", "type"),
    [
        ("2147483648", "BIGINT"),
        ("0.05", "DECIMAL(3, 2)"),
        ("i + b", "BIGINT"),
        ("n * d", "DOUBLE"),
        ("n + i", "DECIMAL(13, 2)"),
        ("n * n", "DECIMAL(11, 4)"),
        ("n / n", "DECIMAL(13, 8)"),
        ("b % n", "DECIMAL(5, 2)"),
        ("CASE WHEN flag THEN i WHEN NOT flag THEN NULL ELSE b END", "BIGINT"),
        ("ARRAY[i, '7', NULL]", "ARRAY<INT>"),
        ("ARRAY[i, '7.5']", "ARRAY<DECIMAL(11, 1)>"),
        ("ARRAY[s, 1, true]", "ARRAY<STRING>"),
        ("ARRAY[point, STRUCT(x := b, z := s)]", "ARRAY<STRUCT<x BIGINT, z STRING, y INT>>"),
        ("COALESCE(b, 0)", "BIGINT"),
        ("GREATEST(n, 1.125)", "DECIMAL(6, 3)"),
        ("GREATEST(i, n, d)", "DOUBLE"),
        ("ROUND(n)", "DECIMAL(4, 0)"),
        ("ROUND(n, 1)", "DECIMAL(6, 2)"),
        ("ROUND(d)", "BIGINT"),
        ("TRANSFORM(items, x => TRANSFORM(items, y => x * y * d))", "ARRAY<ARRAY<DOUBLE>>"),
        ("REDUCE(m, b, (total, k, v) => v)", "BIGINT"),
    ],
)
def test_types_are_inferred(sql, type):
    assert COLUMNS.bind(sql).type == sql_type(type)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("i + NULL", "+ cannot be applied to INTEGER and NULL, in I + NULL"),
        ("NULL / n", "/ cannot be applied to NULL and DECIMAL(5, 2), in NULL / N"),
        ("NULL * NULL", "* cannot be applied to NULL and NULL, in NULL * NULL"),
        ("ABS(d + NULL)", "+ cannot be applied to DOUBLE and NULL, in D + NULL"),
    ],
)
def test_a_null_literal_in_arithmetic_is_refused_naming_the_expression_and_types(sql, message):
    with pytest.raises(Rejected) as refusal:
        COLUMNS.bind(sql)
    assert refusal.value.message == message


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("s - s", "- cannot be applied to STRING and STRING"),
        ("-s", "- needs a number"),
        ("i = '1'", "INTEGER and STRING cannot be compared"),
        ("items < items", "cannot be compared with <"),
        ("day = t", "DATE and TIME cannot be compared"),
        ("day > 'soon'", "'soon' is not a date"),
        ("i = NULL", "use IS NULL"),
        ("flag AND i", "AND needs a BOOLEAN, not INTEGER"),
        ("i LIKE 'a'", "LIKE needs a STRING"),
        ("i IN (1, s)", "STRING cannot stand in a list of INTEGER"),
        ("i IN ('one')", "'one' is not a number"),
        ("i IN ('1e999999')", "at most 1000 digits"),
        ("CASE WHEN flag THEN s ELSE i END", "need one type, not STRING and INTEGER"),
        ("CASE WHEN flag THEN NULL END", "every result of this CASE is NULL"),
        ("CAST(flag AS INT)", "BOOLEAN cannot be cast to INTEGER"),
        ("CAST(items AS ARRAY<DATE>)", "cannot be cast"),
        ("items['a']", "cannot be indexed by STRING"),
        ("point->xx", "did you mean X?"),
        ("ARRAY[NULL]", "needs an item that is not a bare NULL"),
        ("MAP(items := 1)", "key cannot be a ARRAY"),
        ("STRUCT(a := NULL)", "the field A has no type"),
        ("UCAS(s)", "did you mean UCASE?"),
        ("UCASE(i)", r"UCASE does not take \(INTEGER\)\nhint: it takes UCASE\(text STRING\)"),
        ("LEAST(NULL, NULL)", "CAST the arguments"),
        ("EXPLODE(items)", "EXPLODE is a table function"),
        ("DATEADD(WEEKS, 1, day)", "WEEKS is not a unit of time"),
        ("FILTER(items, x => x)", "FILTER does not take"),
        ("FILTER(items, x => REDUCE(items, true, (x, y) => x))", "variable X is in use"),
        ("REGEXP_EXTRACT('(', s)", "REGEXP_EXTRACT cannot use this pattern"),
        ("FORMAT_DATE(day, 'HH')", "no field for the letter H"),
        ("FORMAT_TIMESTAMP(s, 'HH', '../Mars')", "is not a time zone"),
        ("EXTRACTJSONFIELD(s, 'a.b')", "is not a path"),
    ],
)
def test_mistakes_are_refused_by_name(sql, message):
    with pytest.raises(Rejected, match=message):
        COLUMNS.bind(sql)


def test_an_error_points_at_the_innermost_wrong_part():
    with pytest.raises(Rejected) as refusal:
        COLUMNS.bind("1 +\n  LEN(UCASE(i))")
    assert (refusal.value.position.line, refusal.value.position.column) == (2, 7)


def test_operands_that_multiply_are_refused_before_they_grow():
    sql = "i"
    for _ in range(12):
        sql = f"CASE {sql} WHEN 1 THEN 1 WHEN 2 THEN 2 WHEN 3 THEN 3 WHEN 4 THEN 4 END"
    with pytest.raises(LimitExceeded, match="exceed 100000 parts"):
        COLUMNS.bind(sql)


def test_rowtime_compares_with_the_text_of_a_timestamp():
    columns = Columns("rowtime BIGINT")
    between = columns.compile("ROWTIME BETWEEN '1970' AND '1970-01-01T01:00:01+01:00'")
    assert [between(time) for time in (-1, 0, 1000, 1001)] == [False, True, True, False]


def inserted(sql, type):
    bound = Columns().binder.assigned(parse_expression(sql), sql_type(type))
    return evaluate(bound, load_registry())


@pytest.mark.parametrize(
    ("sql", "type", "value"),
    [
        ("1", "DOUBLE", 1.0),
        ("1.5", "DECIMAL(4, 2)", D("1.50")),
        ("NULL", "ARRAY<INT>", None),
        ("'1970-01-02'", "DATE", 1),
        ("MAP('a' := ARRAY[1 + 1])", "MAP<STRING, ARRAY<DOUBLE>>", {"a": [2.0]}),
        (
            "STRUCT(c := NULL, b := 1)",
            "STRUCT<a INT, b INT, c INT>",
            {"A": None, "B": 1, "C": None},
        ),
    ],
)
def test_inserted_values_widen_to_their_column(sql, type, value):
    assert same(inserted(sql, type), value)


@pytest.mark.parametrize(
    ("sql", "type", "message"),
    [
        ("'1'", "INT", "the column is INTEGER, and this is STRING"),
        ("3000000000", "INT", "this is BIGINT"),
        ("1.255", "DECIMAL(4, 2)", r"1.255 does not fit DECIMAL\(4, 2\)"),
        ("1.25 * 0.5", "DECIMAL(4, 2)", "0.625 does not fit"),
        ("STRUCT(a := 1, z := 2)", "STRUCT<a INT>", "the column is STRUCT"),
        ("ARRAY[1 / 0]", "ARRAY<INT>", "division by zero"),
        ("CAST('x' AS INT)", "INT", "'x' is not a whole number"),
    ],
)
def test_an_inserted_value_is_never_bent_to_fit(sql, type, message):
    with pytest.raises(Rejected, match=message):
        inserted(sql, type)
