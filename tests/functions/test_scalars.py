"""Each scalar function's results. Every example runs on literals, and again on columns."""

import re
import time
from decimal import Decimal as D
from math import inf, nan, pi

import pytest

from tailrace.functions import load_registry
from tailrace.plan import expressions as ir
from tailrace.runtime.expressions import compile_row, evaluate
from tailrace.runtime.expressions.loading import load_call
from tests.support.expressions import Columns, same, value_of

NO_TEXT = "CAST(NULL AS STRING)"
NO_ARRAY = "CAST(NULL AS ARRAY<INT>)"
NO_MAP = "CAST(NULL AS MAP<STRING, INT>)"
URL = "'https://me@Shop.test:8443/a%20b/c?q=x%26y&flag&q=2#top%21'"
LEAP_NOON = 1_709_208_000_000

EXAMPLES = {
    # Numbers
    "ABS(-3)": 3,
    "ABS(-2147483647 - 1)": None,
    "ABS(-1.50)": D("1.50"),
    "ABS(-2E0)": 2.0,
    "SIGN(-0.2)": -1,
    "CEIL(7)": 7,
    "CEIL(-0.25)": D("0.00"),
    "CEIL(-0.5E0)": -0.0,
    "FLOOR(-1.25)": D("-2.00"),
    "FLOOR(2.9E0)": 2.0,
    "ROUND(2.5E0)": 3,
    "ROUND(-2.5E0)": -2,
    "ROUND(0.49999999999999994E0)": 0,
    "ROUND(1E300)": None,
    "TRUNC(1E19)": None,
    "ROUND(999.9)": D("1000"),
    "CEIL(999.9)": D("1000.0"),
    "TIMESTAMPADD(DAYS, 1, FROM_UNIXTIME(9223372036854775807))": None,
    "FILTER(ARRAY[true, NULL], x => x)": [True],
    "ROUND(-2.50)": D("-2"),
    "ROUND(2.675E0, 2)": 2.68,
    "ROUND(1E22, -3)": 1e22,
    "ROUND(155.55, -1)": D("160.00"),
    "ROUND(155.55, -2000000000)": D("0.00"),
    "ROUND(155.55, 2000000000)": D("155.55"),
    "TRUNC(-2.9E0)": -2,
    "TRUNC(-2.99)": D("-2"),
    "TRUNC(2.99, 1)": D("2.90"),
    "TRUNC(299E0, -2)": 200.0,
    "SQRT(9)": 3.0,
    "SQRT(-1)": nan,
    "CBRT(-64)": -4.0,
    "EXP(1000)": inf,
    "LN(0)": -inf,
    "LOG(1)": 0.0,
    "LOG(2, 8)": 3.0,
    "LOG(1, 8)": nan,
    "POWER(2, 10)": 1024.0,
    "POWER(-8, 0.5)": nan,
    "POWER(0, -1)": inf,
    "POWER(-10, 401)": -inf,
    "PI()": pi,
    "SIN(0)": 0.0,
    "COS(0)": 1.0,
    "TAN(0)": 0.0,
    "COT(0)": inf,
    "ASIN(2)": nan,
    "ACOS(-1)": pi,
    "ATAN(1)": pi / 4,
    "ATAN2(1, 0)": pi / 2,
    "SINH(-1000)": -inf,
    "COSH(-1000)": inf,
    "TANH(1000)": 1.0,
    "DEGREES(PI())": 180.0,
    "RADIANS(90)": pi / 2,
    "GEO_DISTANCE(0, 0, 0, 180)": pi * 6371,
    "GEO_DISTANCE(-90, 0, 90, 0, 'Miles')": pi * 3959,
    "GEO_DISTANCE(91, 0, 0, 0)": None,
    # Choosing
    "COALESCE(NULL, NULL, 3, 4)": 3,
    "COALESCE(1, 2.5)": D("1.0"),
    "IFNULL(NULL, '')": "",
    "IFNULL(0, 1)": 0,
    "NULLIF(1, 2)": 1,
    "AS_VALUE('k')": "k",
    "GREATEST(1, NULL, 3000000000)": 3000000000,
    "GREATEST(1E0, SQRT(-1))": nan,
    "LEAST('b', 'B', NULL)": "B",
    "LEAST(FROM_DAYS(9), '1970-01-03')": 2,
    # Strings
    "UCASE('straße')": "STRASSE",
    "LCASE('ÉA')": "éa",
    "INITCAP('mARY-ann  o''hara')": "Mary-ann  O'hara",
    "TRIM(' \ta b\u00a0 ')": "a b\u00a0",
    "LEN('né')": 2,
    "LEN(TO_BYTES('né', 'utf8'))": 3,
    "CONCAT('a', NULL, 'b')": "ab",
    "CONCAT(TO_BYTES('a', 'ascii'), NULL)": b"a",
    "CONCAT_WS('-', 'a', NULL, '', 'b')": "a--b",
    "CONCAT_WS(NULL, 'a')": None,
    "SUBSTRING('weir', 2)": "eir",
    "SUBSTRING('weir', 0, 2)": "we",
    "SUBSTRING('weir', -3, 2)": "ei",
    "SUBSTRING('weir', -9, 2)": "we",
    "SUBSTRING('weir', 2, -1)": "",
    "SUBSTRING('weir', NULL)": None,
    "INSTR('banana', 'an')": 2,
    "INSTR('banana', 'ana', 1, 2)": 4,
    "INSTR('banana', 'an', -1)": 4,
    "INSTR('banana', 'an', -3)": 2,
    "INSTR('banana', 'x', -1)": 0,
    "INSTR(NULL, 'a')": 0,
    "REPLACE('a.b.c', '.', '$1')": "a$1b$1c",
    "LPAD('7', 4, 'ab')": "aba7",
    "LPAD('weir', 2, '.')": "we",
    "RPAD('7', 4, 'ab')": "7aba",
    "RPAD('7', 4, '')": None,
    "RPAD('7', 2000000000, 'x')": None,
    "SPLIT(',a,,', ',')": ["", "a", "", ""],
    "SPLIT('ab', '')": ["a", "b"],
    "SPLIT_TO_MAP('a=1;;b;a=2;c=', ';', '=')": {"a": "2", "c": ""},
    "ELT(2, 'a', 'b')": "b",
    "ELT(0, 'a')": None,
    "FIELD('b', NULL, 'b')": 2,
    f"FIELD({NO_TEXT}, NULL)": 0,
    "CHR(233)": "é",
    "CHR(55357)": None,
    r"CHR('\ud83d\ude00')": "😀",
    r"CHR('\ud83d')": None,
    "UUID(TO_BYTES('0123456789abcdef', 'ascii'))": "30313233-3435-3637-3839-616263646566",
    "MASK('Éa 4!')": "Xx-n-",
    "MASK('Ab 4', '*', NULL, '#', NULL)": "*b #",
    "MASK_LEFT('Abc12', 2)": "Xxc12",
    "MASK_RIGHT('Abc12', 9)": "Xxxnn",
    "MASK_KEEP_LEFT('Abc12', 2)": "Abxnn",
    "MASK_KEEP_RIGHT('Abc12', 1)": "Xxxn2",
    "MASK_LEFT('Abc12', -1)": None,
    # Conversions
    "TO_BYTES('0aFF', 'HEX')": b"\n\xff",
    "TO_BYTES('/w', 'base64')": b"\xff",
    "TO_BYTES('not base64!', 'base64')": None,
    "FROM_BYTES(TO_BYTES('é', 'utf8'), 'hex')": "C3A9",
    "ENCODE('é', 'utf8', 'hex')": "c3a9",
    "ENCODE('0xa41', 'hex', 'ascii')": "\nA",
    "INT_FROM_BYTES(TO_BYTES('FFFFFFFE', 'hex'))": -2,
    "INT_FROM_BYTES(TO_BYTES('FF', 'hex'))": None,
    "BIGINT_FROM_BYTES(TO_BYTES('0100000000000000', 'hex'), 'little_endian')": 1,
    "DOUBLE_FROM_BYTES(TO_BYTES('3FF8000000000000', 'hex'))": 1.5,
    "INT_FROM_BOOLEAN(true)": 1,
    "MD5('abc')": "900150983cd24fb0d6963f7d28e17f72",
    # Regular expressions
    r"REGEXP_EXTRACT('(\d+)-(\d+)', 'a 12-34', 2)": "34",
    "REGEXP_EXTRACT('a', 'a', 1)": None,
    "REGEXP_EXTRACT_ALL('(a)|b', 'ab', 1)": ["a", None],
    r"REGEXP_REPLACE('ab', '(?<x>a)(b)', '$2${x}\$$10')": "ba$a0",
    "REGEXP_SPLIT_TO_ARRAY('1a22b3', '[0-9]+')": ["", "a", "b", ""],
    "REGEXP_SPLIT_TO_ARRAY('ab', '')": ["a", "b"],
    # Arrays and maps
    "ARRAY_LENGTH(ARRAY[1, NULL])": 2,
    "ARRAY_CONTAINS(ARRAY[1, 2], 2)": True,
    f"ARRAY_CONTAINS({NO_ARRAY}, 2)": False,
    "ARRAY_CONCAT(ARRAY[1], ARRAY[1])": [1, 1],
    f"ARRAY_CONCAT({NO_ARRAY}, ARRAY[1])": [1],
    "ARRAY_DISTINCT(ARRAY[ARRAY[2], ARRAY[1], ARRAY[2]])": [[2], [1]],
    "ARRAY_EXCEPT(ARRAY[3, 1, 3, 2], ARRAY[1])": [3, 2],
    "ARRAY_INTERSECT(ARRAY[3, 1, 3], ARRAY[1, 3])": [3, 1],
    "ARRAY_UNION(ARRAY[3, 3], ARRAY[NULL, 3])": [3, None],
    "ARRAY_REMOVE(ARRAY[1, NULL, 1], NULL)": [1, 1],
    "ARRAY_MAX(ARRAY[1, NULL, 2])": 2,
    "ARRAY_MIN(ARRAY[SQRT(-1), 2])": 2.0,
    "ARRAY_SORT(ARRAY[1, NULL, 2], 'desc')": [2, 1, None],
    "ARRAY_SORT(ARRAY[1], 'sideways')": None,
    "ARRAY_JOIN(ARRAY[1E10, NULL])": "1.0E10,null",
    "ARRAY_JOIN(ARRAY[true, false], NULL)": "truefalse",
    "SLICE(ARRAY[1, 2, 3], 2, NULL)": [2, 3],
    "SLICE(ARRAY[1, 2, 3], 2, 4)": None,
    "GENERATE_SERIES(2, -1)": [2, 1, 0, -1],
    "GENERATE_SERIES(1, 6, 2)": [1, 3, 5],
    "GENERATE_SERIES(1, 6, -2)": None,
    "GENERATE_SERIES(1, 9000000000)": None,
    "MAP_KEYS(MAP('b' := 1, 'c' := 2, 'a' := 3))": ["a", "b", "c"],
    "MAP_VALUES(MAP('b' := 1, 'c' := 2, 'a' := 3))": [3, 1, 2],
    "MAP_UNION(MAP('a' := 1, 'b' := 1), MAP('a' := 2))": {"a": 2, "b": 1},
    f"MAP_UNION({NO_MAP}, NULL)": None,
    "AS_MAP(ARRAY['a', 'b'], ARRAY[1])": {"a": 1, "b": None},
    "ENTRIES(MAP('d' := 1, 'c' := 2), true)": [{"K": "c", "V": 2}, {"K": "d", "V": 1}],
    "TRANSFORM(ARRAY[1, 2], x => x * 1.5)": [D("1.5"), D("3.0")],
    "TRANSFORM(ARRAY[1, NULL], x => x + 1)": [2, None],
    "TRANSFORM(MAP('a' := 1), (k, v) => UCASE(k), (k, v) => v > 0)": {"A": True},
    "TRANSFORM(MAP('a' := 1, 'A' := 2), (k, v) => UCASE(k), (k, v) => v)": None,
    "FILTER(ARRAY[1, NULL, 3], x => x > 1)": [3],
    "FILTER(MAP('a' := 1, 'b' := 2), (k, v) => v = 2)": {"b": 2},
    "REDUCE(ARRAY['a', 'b'], '', (s, x) => x + s)": "ba",
    f"REDUCE({NO_MAP}, 7, (s, k, v) => s + v)": 7,
    # JSON
    """EXTRACTJSONFIELD('{"a": [{"b c": 1.10}]}', '$.a[0]["b c"]')""": "1.10",
    """EXTRACTJSONFIELD('{"a": {"b": [null, "é"]}}', '$.a')""": '{"b":[null,"é"]}',
    """EXTRACTJSONFIELD('{"a": 1}', '$.a.b')""": None,
    r"""EXTRACTJSONFIELD('{"a": "\ud83d"}', '$.a')""": "?",
    "IS_JSON_STRING(' null ')": True,
    "IS_JSON_STRING('NaN')": False,
    "IS_JSON_STRING('{} x')": False,
    "IS_JSON_STRING(NULL)": False,
    "JSON_ARRAY_CONTAINS('[true, 1.5]', 1)": False,
    "JSON_ARRAY_CONTAINS('[true, 1.5]', 1.5E0)": True,
    "JSON_ARRAY_CONTAINS('[null]', NULL)": True,
    "JSON_ARRAY_LENGTH('[1, [2, 3]]')": 2,
    """JSON_ITEMS('[{"a": 1}, "b"]')""": ['{"a":1}', '"b"'],
    """JSON_KEYS('{"b": 1, "a": 2}')""": ["b", "a"],
    "JSON_KEYS('[]')": None,
    """JSON_RECORDS('{"a": "x", "b": {"c": 1}}')""": {"a": "x", "b": '{"c":1}'},
    """JSON_CONCAT('{"a": 1}', '{"a": 2, "b": 3}')""": '{"a":2,"b":3}',
    "JSON_CONCAT('[1]', '2', '{}')": "[1,2,{}]",
    "TO_JSON_STRING(NULL)": "null",
    "TO_JSON_STRING(STRUCT(z := 1E7, a := ARRAY[FROM_DAYS(1)], m := TO_BYTES('a', 'utf8')))": (
        '{"A":["1970-01-02"],"M":"YQ==","Z":1.0E7}'
    ),
    # URLs
    f"URL_EXTRACT_PROTOCOL({URL})": "https",
    f"URL_EXTRACT_HOST({URL})": "Shop.test",
    f"URL_EXTRACT_PORT({URL})": 8443,
    f"URL_EXTRACT_PATH({URL})": "/a b/c",
    f"URL_EXTRACT_QUERY({URL})": "q=x&y&flag&q=2",
    f"URL_EXTRACT_FRAGMENT({URL})": "top!",
    f"URL_EXTRACT_PARAMETER({URL}, 'q')": "x&y",
    f"URL_EXTRACT_PARAMETER({URL}, 'flag')": None,
    "URL_EXTRACT_HOST('http://[::1]:80')": "[::1]",
    "URL_EXTRACT_PATH('mailto:me@shop.test')": None,
    "URL_EXTRACT_PATH('http://shop.test/a b')": None,
    "URL_ENCODE_PARAM('é ~*')": "%C3%A9+%7E*",
    "URL_DECODE_PARAM('%C3%A9+x')": "é x",
    "URL_DECODE_PARAM('100%')": None,
    # Dates and times
    "UNIX_TIMESTAMP(FROM_UNIXTIME(5))": 5,
    "FROM_UNIXTIME(5)": 5,
    "FROM_DAYS(-3)": -3,
    "UNIX_DATE('1970-02-01')": 31,
    "TIMESTAMPADD(HOURS, 2, FROM_UNIXTIME(1))": 7_200_001,
    "TIMESTAMPSUB(SECOND, 2, FROM_UNIXTIME(1))": -1999,
    "TIMEADD(MINUTES, 2, '23:59')": 60_000,
    "TIMESUB(MINUTES, 2, '00:01')": 86_340_000,
    "DATEADD(HOURS, 47, FROM_DAYS(1))": 2,
    "DATESUB(HOURS, 1, FROM_DAYS(1))": 0,
    "CONVERT_TZ('2024-02-29T07:00', 'America/New_York', 'UTC')": LEAP_NOON,
    "CONVERT_TZ('2024-02-29T12:00', '+01:00', '+0130')": LEAP_NOON + 1_800_000,
    "FORMAT_TIMESTAMP('2024-07-01T12', 'HH:mm z', 'Europe/Paris')": "14:00 CEST",
    f"TIMESTAMPTOSTRING({LEAP_NOON}, 'd MMM yy')": "29 Feb 24",
    "PARSE_TIMESTAMP('29/02/2024 13', 'dd/MM/yyyy HH', 'Europe/Paris')": LEAP_NOON,
    "STRINGTOTIMESTAMP('2024022912', 'yyyyMMddHH')": LEAP_NOON,
    "FORMAT_DATE(FROM_DAYS(0), 'EEEE[ HH]')": "Thursday",
    "DATETOSTRING(31, 'MMMM')": "February",
    "PARSE_DATE('1970-2-1 and more', 'yyyy-MM-dd')": 31,
    "PARSE_DATE('1970-02-30', 'yyyy-MM-dd')": None,
    "PARSE_DATE('1970-02-01 09', 'yyyy-MM-dd HH')": None,
    "STRINGTODATE('1970-02-01', 'yyyy-MM-dd')": 31,
    "FORMAT_TIME('13:05', 'h:mm a')": "1:05 PM",
    "PARSE_TIME('12:01 am', 'hh:mm a')": 60_000,
    "PARSE_TIME('2024 12', 'yyyy HH')": None,
}


def on_columns(sql):
    """The call with its arguments in a row, so that nothing is computed ahead of time."""
    call, registry, row, arguments = Columns().bind(sql), load_registry(), [], []
    for argument in call.arguments:
        if argument.type is None:
            arguments.append(argument)
        else:
            arguments.append(ir.ColumnAt(len(row), argument.type))
            row.append(evaluate(argument, registry))
    over_row = ir.Call(call.function, tuple(arguments), call.type)
    return compile_row([over_row], registry)(tuple(row))[0]


@pytest.mark.parametrize("run", [value_of, on_columns])
def test_functions_give_their_documented_results(run):
    results = {sql: run(sql) for sql in EXAMPLES}
    assert {sql: got for sql, got in results.items() if not same(got, EXAMPLES[sql])} == {}


def test_every_scalar_function_has_an_example():
    scalars = {f.name for f in load_registry().functions() if f.kind == "SCALAR"}
    assert scalars - {sql.partition("(")[0] for sql in EXAMPLES} == {"RANDOM"}


def test_inline_forms_agree_with_the_functions_they_stand_for():
    registry, compared = load_registry(), 0
    for sql, expected in EXAMPLES.items():
        call = Columns().bind(sql)
        resolved = load_call(registry, call.function, call.arguments, call.type)
        if resolved.variant.inline:
            values = [evaluate(argument, registry) for argument in call.arguments]
            if resolved.variant.takes_nulls or None not in values:
                assert same(resolved.callable()(*values), expected), sql
                compared += 1
    assert compared > 20


def test_random_values_are_made_anew_for_each_row():
    number, text = Columns().compile("RANDOM()"), Columns().compile("UCASE(UUID())")
    assert len({number() for _ in range(20)}) == len({text() for _ in range(20)}) == 20
    assert 0 <= number() < 1
    assert re.fullmatch(r"[0-9A-F]{8}-[0-9A-F]{4}-4[0-9A-F]{3}-[0-9A-F]{4}-[0-9A-F]{12}", text())


def test_the_clock_is_read_for_each_row():
    now, today = Columns().compile("UNIX_TIMESTAMP()"), Columns().compile("UNIX_DATE()")
    before = time.time_ns() // 10**6
    millis, days = now(), today()
    after = time.time_ns() // 10**6
    assert before <= millis <= after
    assert before // 86_400_000 <= days <= after // 86_400_000


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [(1, 1, None), (None, 1, None), (None, None, None), (1, 2, 1), (1, None, 1), (0, None, 0)],
)
def test_nullif_is_null_when_equal_or_first_is_null_and_otherwise_the_first(a, b, expected):
    columns = Columns("a INT, b INT")
    assert same(columns.compile("NULLIF(a, b)")(a, b), expected)
    assert same(columns.compile("NULLIF(ABS(a), ABS(b))")(a, b), expected)


def test_table_functions_give_a_value_for_each_row():
    columns = Columns("items ARRAY<INT>")
    assert columns.rows("EXPLODE(items)", [1, None]) == [1, None]
    assert columns.rows("EXPLODE(items)", None) is None
    assert columns.rows("CUBE_EXPLODE(items)", [1, None, 3]) == [
        [None, None, None],
        [None, None, 3],
        [1, None, None],
        [1, None, 3],
    ]
    assert columns.rows("CUBE_EXPLODE(items)", [1] * 40) is None
