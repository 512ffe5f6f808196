import random
import re
from decimal import Decimal as D
from math import inf, nan

import pytest

from tailrace.runtime.expressions import ExpressionWriter, compile_predicate
from tailrace.sql.limits import MAX_NESTING
from tests.support.expressions import Columns, same

pytestmark = pytest.mark.filterwarnings("error::SyntaxWarning")

ROW = {
    "i INT": -7,
    "b BIGINT": 2**63 - 1,
    "d DOUBLE": 2.5,
    "n DECIMAL(5, 2)": D("-1.25"),
    "s STRING": "a%b\nc",
    "yes BOOLEAN": True,
    "day DATE": 1,
    "items ARRAY<INT>": [1, None, 3],
    "m MAP<STRING, INT>": {"a": 1},
    "point STRUCT<x INT, y INT>": {"X": 1, "Y": None},
    "no_int INT": None,
    "no_flag BOOLEAN": None,
    "no_text STRING": None,
    "no_point STRUCT<x INT, y INT>": None,
}
COLUMNS = Columns(", ".join(ROW))

EXAMPLES = {
    "b + 1": None,
    "-(-b - 1)": None,
    "i * 1000000000 + b * 0": None,
    "d / 0": inf,
    "(d - d) / 0": nan,
    "d % 0": nan,
    "-d % 2": -0.5,
    "i / 2 * d": -7.5,
    "n * 0": D("0.00"),
    "n + i": D("-8.25"),
    "n % 1": D("-0.25"),
    "n / 3": D("-0.4166666666667"),
    "n + n + d": 0.0,
    "n * b * b * 0 + b * 1.0 * b": D(f"{(2**63 - 1) ** 2}.00"),
    "n = -1.25E0": True,
    "day < FROM_UNIXTIME(86400001)": True,
    "day = '1970-01-02'": True,
    "TO_BYTES('é', 'utf8') < TO_BYTES(s, 'utf8')": True,
    "point = STRUCT(y := no_int, x := 1)": True,
    "no_int = no_int": False,
    "no_int <> 1": False,
    "no_int IS NOT DISTINCT FROM NULL": True,
    "no_int + 1 IS NULL": True,
    "b + 1 IS NULL": True,
    "b + 1 > 0": None,
    "no_int + 1 > 0": False,
    "CAST(s AS INT) IS NULL": True,
    "UCASE(CAST(CAST(s AS INT) AS STRING)) IS NULL": True,
    "yes OR no_flag": True,
    "no_flag OR yes": True,
    "no_flag OR NOT yes": None,
    "no_flag AND yes": None,
    "no_flag AND NOT yes": False,
    "no_text LIKE 'p%' OR d > 2": True,
    "1 / (i + 7) > 0 OR yes": True,
    "NOT (1 / (i + 7) > 0 AND NOT yes)": True,
    "CAST('perhaps' AS BOOLEAN)": None,
    "CAST(SQRT(-d) AS BIGINT)": None,
    "CAST(n * b AS BIGINT)": None,
    "CAST(MAP(1.1 := 1, 1.2 := 2) AS MAP<INT, INT>)": None,
    "NOT no_flag": None,
    "no_int IN (1, NULL, no_int)": False,
    "i IN (-7.0, 2)": True,
    "items IN (ARRAY['1', NULL, '3'])": True,
    "s LIKE 'a%'": True,
    "s LIKE '%c'": True,
    "s LIKE '%b_c%'": True,
    "s LIKE 'a!%b__' ESCAPE '!'": True,
    "s LIKE '.%'": False,
    "s LIKE s": True,
    "no_text NOT LIKE '%a%'": None,
    "CASE i WHEN 1 THEN 'one' WHEN -7 THEN 'seven' END": "seven",
    "CASE WHEN yes THEN 1 ELSE 1 / 0 END": 1,
    "CASE WHEN no_flag THEN 1 ELSE 2 END": 2,
    "CASE WHEN b + 1 > 0 THEN 1 ELSE 2 END": None,
    "items[-1]": 3,
    "items[0]": None,
    "items[i + 8]": 1,
    "items[i]": None,
    "m[no_text]": None,
    "no_point->x IS NULL": True,
    "ARRAY[1 / (i + 7), i]": [None, -7],
    "STRUCT(a := no_int + 1, b := s + no_text)": {"A": None, "B": None},
    "MAP(no_text := i)": {"null": -7},
    "TRANSFORM(items, x => IFNULL(x + i, 0))": [-6, 0, -4],
    "TRANSFORM(ARRAY[1], x => ARRAY[REDUCE(ARRAY[2], i, (t, y) => ABS(t / x) + y)])": [[9]],
    "CAST(b AS INT)": None,
    "CAST(d * 1E30 AS INT)": None,
    "CAST(n AS INT)": -1,
    "CAST(n AS DECIMAL(2, 1))": D("-1.3"),
    "CAST(d * 4 AS DECIMAL(2, 1))": None,
    "CAST(' 12 ' AS INT)": 12,
    "CAST('1_0' AS INT)": None,
    "CAST('2147483648' AS INT)": None,
    "CAST('inf' AS DOUBLE)": None,
    "CAST('Y' AS BOOLEAN)": True,
    "CAST(d * 1E7 AS STRING)": "2.5E7",
    "CAST(n * 0.0000001 AS STRING)": "-0.000000125",
    "CAST(items AS STRING)": "[1, null, 3]",
    "CAST(ARRAY[m] AS STRING)": "[{a=1}]",
    "CAST(point AS STRING)": "Struct{X=1}",
    "CAST(point AS STRUCT<z INT, x STRING>)": {"Z": None, "X": "1"},
    "CAST(CAST(day AS TIMESTAMP) AS STRING)": "1970-01-02T00:00:00.000",
    "CAST(FROM_UNIXTIME(i) AS DATE)": -1,
    "CAST('1970-01-01T24' AS TIMESTAMP)": 86_400_000,
    "CAST('24:01' AS TIME)": None,
}


def test_expressions_give_their_results():
    results = {sql: COLUMNS.compile(sql)(*ROW.values()) for sql in EXAMPLES}
    assert {sql: got for sql, got in results.items() if not same(got, EXAMPLES[sql])} == {}


@pytest.mark.parametrize("row", [tuple(ROW.values()), (None,) * len(ROW)])
def test_a_filter_keeps_a_row_only_if_its_expression_is_true(row):
    for sql in EXAMPLES:
        value = COLUMNS.compile(sql)(*row)
        if str(COLUMNS.bind(sql).type) == "BOOLEAN":
            keeps = compile_predicate(COLUMNS.bind(f"({sql}) AND true"), COLUMNS.registry)
            assert keeps(row) is (value is True), sql


def test_like_agrees_with_a_regular_expression():
    chance, columns = random.Random(5), Columns("s STRING")
    for _ in range(200):
        pattern = "".join(chance.choices("ab%%_", k=chance.randint(0, 5)))
        like = columns.compile(f"s LIKE '{pattern}'")
        regex = pattern.replace("%", ".*").replace("_", ".")
        for text in ("".join(chance.choices("ab", k=size)) for size in range(7)):
            assert like(text) is bool(re.fullmatch(regex, text)), (pattern, text)


def test_like_does_not_backtrack():
    assert Columns("s STRING").compile(f"s LIKE '{'%a' * 40}%b'")("a" * 5000) is False


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (" + ".join(["i * 2 / 2"] * 2000), 6000),
        (" / ".join(["i"] + ["1"] * 2000), 3),
        (" OR ".join(f"i = {n}" for n in range(2000, 0, -1)), True),
        (f"i IN ({', '.join(f'i * {n}' for n in range(2000))})", True),
        (f"i IN (i + 1, -1, {', '.join(map(str, range(20_000, 2, -1)))}, NULL)", True),
        (f"CASE {' '.join(f'WHEN i = {n} THEN {n} - 3' for n in range(2000))} END", 0),
        (f"LEN({' || '.join(['CAST(i AS STRING)'] * 2000)})", 2000),
        (f"COALESCE({'NULL, ' * 2000} i)", 3),
    ],
    ids=["sum", "quotient", "or", "in", "in literals", "case", "concat", "coalesce"],
)
def test_long_expressions_compile(sql, expected):
    assert same(Columns("i INT").compile(sql)(3), expected)


@pytest.mark.parametrize(
    ("around", "levels"),
    [
        ("ABS({})", 1),
        ("IFNULL({}, 0)", 1),
        ("({}) / 1 / 1 / 1 / 1 / 1", 1),
        ("ARRAY[{}][1]", 2),
        ("CASE WHEN i > 0 THEN {} END", 1),
        ("REDUCE(ARRAY[i], 0, (s#, x#) => x# - i + {})", 3),
    ],
)
def test_the_deepest_expressions_that_parse_compile(around, levels):
    sql = "i"
    for level in range((MAX_NESTING - 3) // levels):
        sql = around.replace("#", str(level)).format(sql)
    assert Columns("i INT").compile(sql)(3) == 3


def source_of(sql, columns=COLUMNS):
    writer = ExpressionWriter(columns.registry)
    names = [f"c{index}" for index in range(len(columns.fields))]
    return "\n".join(writer.assign("out", columns.bind(sql), names)), writer.namespace


def test_text_from_the_user_never_becomes_source():
    text = '"); raise SystemExit # _xc0 {0}'
    sql = f"STRUCT(`{text}` := '{text}' + s)->`{text}` LIKE '%{text}%'"
    assert "SystemExit" not in source_of(sql)[0]
    assert COLUMNS.compile(sql)(*ROW.values()) is True


@pytest.mark.parametrize(
    "sql",
    [
        "i > 5 AND s = 'x' AND d BETWEEN 1.5 AND 2",
        "i * 2 + b / 10 - i % 3",
        "d * 1.2 / 100",
        "UCASE(SUBSTRING(TRIM(s), 1, 3))",
        "CASE WHEN s LIKE 'a%' OR i IN (1, 2) THEN point->x ELSE IFNULL(i, 0) END",
        "day > CAST('2024-01-01' AS DATE)",
    ],
)
def test_common_expressions_call_no_helper_on_ascii_text(sql):
    # A call after `else` is for other text, or an overflow.
    statement = re.search("out = .*", source_of(sql)[0])[0]
    assert re.findall(r"(?<! else )_xk\d+\(", statement) == []
