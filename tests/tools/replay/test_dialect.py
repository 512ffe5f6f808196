"""Statements as people write them for ksqlDB, with the results that its reference gives."""

from decimal import Decimal as D

import pytest

from tests.support.replays import run, written


def stream(columns, name="s", value_format="JSON"):
    return (
        f"CREATE STREAM {name} (k STRING KEY, {columns})"
        f" WITH (KAFKA_TOPIC='{name}', VALUE_FORMAT='{value_format}');"
    )


def selected(expression, columns, value):
    query = f"CREATE STREAM o AS SELECT k, {expression} AS r FROM s;"
    ((_, result),) = written([stream(columns), query], [("s", "k", value)])
    return result["R"]


def refusal(*statements):
    error = run(list(statements))["error"]
    assert error["kind"] == "rejected"
    return error["message"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("CAST(t AS INT) IS NULL", True),
        ("CAST(t AS INT) > 1 OR t = 'abc'", True),
        ("CASE WHEN CAST(t AS DOUBLE) IS NOT NULL THEN 'number' ELSE 'text' END", "text"),
        ("CAST(t AS INT) NOT IN (1, 2)", True),
        ("'n=' + CAST(n + 1 AS STRING)", None),
        ("CAST(n + 1 AS INT) IS NULL", True),
        ("NOT (n + 1 > 1E0)", True),
    ],
)
def test_a_cast_that_fails_is_null_to_what_stands_around_it(expression, expected):
    assert selected(expression, "t STRING, n INT", {"t": "abc"}) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("LEN(t)", 5),
        ("SUBSTRING(t, 2, 2)", "😀"),
        ("SUBSTRING(t, -2)", "éB"),
        ("SUBSTRING(t, 1, 2)", "a?"),
        ("INSTR(t, 'B')", 5),
        ("INSTR(t, '😀', -1)", 2),
        ("LPAD(t, 7, '😀')", "😀a😀éB"),
        ("RPAD(t, 6, '.')", "a😀éB."),
        ("MASK(t)", "x--xX"),
        ("MASK(t, 'X', 'x', 'n', NULL)", "x😀xX"),
        ("MASK_KEEP_LEFT(t, 3)", "a😀xX"),
        ("MASK(t, 'XX')", None),
    ],
)
def test_text_is_measured_in_utf16_units(expression, expected):
    assert selected(expression, "t STRING", {"t": "a😀éB"}) == expected


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("(?i)café", ["CAFé"]),
        ("(?iu)café", ["CAFé", "CAFÉ"]),
        ("(?i)[a-fé]+", ["CAFé", "CAF"]),
        ("(?i)f[^é]", ["FÉ"]),
        (r"(?i)\Qfé\E", ["Fé"]),
        (r"(?i)f\u00e9{1,2}", ["Fé"]),
    ],
)
def test_a_regular_expression_folds_only_ascii_unless_told(pattern, expected):
    expression = f"REGEXP_EXTRACT_ALL('{pattern}', t)"
    assert selected(expression, "t STRING", {"t": "CAFé CAFÉ"}) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("FROM_BYTES(CAST('aGk=' AS BYTES), 'utf8')", "hi"),
        ("CAST('not base64!' AS BYTES)", None),
        ("b IN ('AAAABw==', 'aGk=')", True),
        ("INT_FROM_BYTES(b, 'MIDDLE_ENDIAN')", None),
        ("FROM_BYTES(RPAD(b, 60, b), 'base64') LIKE '%' + CHR(13) + CHR(10) + '____'", True),
        ("LEN(ENCODE(RPAD('', 60, 'a'), 'ascii', 'base64'))", 80),
        ("""EXTRACTJSONFIELD('{"a": {"b": 1}}', '$[a][b]')""", "1"),
    ],
)
def test_bytes_and_text_convert(expression, expected):
    assert selected(expression, "b BYTES", {"b": "AAAABw=="}) == expected


def test_insert_reads_text_for_a_bytes_column_as_base64():
    source = stream("b BYTES, many ARRAY<BYTES>")
    assert written([source, "INSERT INTO s VALUES ('k', 'aGk=', ARRAY['aGk=']);"], []) == [
        ("k", {"B": "aGk=", "MANY": ["aGk="]})
    ]
    assert "cannot make a BYTES" in refusal(source, "INSERT INTO s (b) VALUES ('h!');")


@pytest.mark.parametrize("joined", ["", "LEFT JOIN t ON s.k = t.k"])
def test_an_aggregate_without_an_argument_is_of_rowtime(joined):
    statements = [
        stream("n INT"),
        "CREATE TABLE t (k STRING PRIMARY KEY, m INT) WITH (KAFKA_TOPIC='t', FORMAT='JSON');",
        "CREATE TABLE o AS SELECT s.k, MAX(*) AS last, AVG() AS mean, COUNT(*) AS n"
        f" FROM s {joined} GROUP BY s.k;",
    ]
    assert written(statements, [("s", "k", {"n": 9})] * 2) == [
        ("k", {"LAST": 0, "MEAN": D("0.0"), "N": 1}),
        ("k", {"LAST": 1, "MEAN": D("0.5"), "N": 2}),
    ]


def test_types_may_have_sizes_and_a_trailing_array():
    answer = run([stream("a INT(11), b TIMESTAMP(3), c VARCHAR(20) ARRAY, d INT ARRAY ARRAY")])
    assert answer["sources"][0]["schema"] == (
        "`K` STRING KEY, `A` INTEGER, `B` TIMESTAMP, `C` ARRAY<STRING>, `D` ARRAY<ARRAY<INTEGER>>"
    )
    assert "nested more than" in refusal(stream("a INT" + " ARRAY" * 5000))


def test_at_time_zone_points_to_the_function_that_converts():
    query = "CREATE STREAM o AS SELECT k, t AT TIME ZONE 'UTC' FROM s;"
    assert "CONVERT_TZ" in refusal(stream("t TIMESTAMP"), query)


@pytest.mark.parametrize(
    ("expression", "message"),
    [("MAP('a' := 1, 'a' := 2)", "a key twice"), ("LEN(DISTINCT n)", "DISTINCT")],
)
def test_wrong_sql_is_refused_by_name(expression, message):
    query = f"CREATE TABLE o AS SELECT k, {expression}, COUNT(*) FROM s GROUP BY k;"
    assert message in refusal(stream("n INT"), query)


@pytest.mark.parametrize(("text", "expected"), [("1970-01-15", 14), ("1970-03-15", None)])
def test_a_day_of_the_year_must_agree_with_the_month(text, expected):
    assert selected("PARSE_DATE(t, 'yyyy-MM-DD')", "t STRING", {"t": text}) == expected


def test_a_script_in_the_style_of_a_tutorial_runs_unchanged():
    script = """
    -- Where the couriers are.
    set 'auto.offset.reset' = 'earliest';
    define format = 'json';
    create stream pings (courierId varchar, lat double, `Lon` double) /* no key */
      with (kafka_topic = 'pings', value_format = '${format}', partitions = 1);
    create table lastSeen as
      select courierId, latest_by_offset(lat) as lat, latest_by_offset(`Lon`) lon
      from pings group by courierId emit changes;
    create table rings as
      select round(geo_distance(lat, lon, 0.0, 0.0), -2) as km,
             collect_list(courierId) as couriers, count() as count
      from lastSeen group by round(geo_distance(lat, lon, 0.0, 0.0), -2);
    insert into pings (courierId, lat, `Lon`) values ('ann', 0, 0.1);
    insert into pings (courierId, lat, `Lon`) values ('bo', -0.1, 0);
    insert into pings values ('ann', 1, 0);
    select * from rings where km <= 100;
    """
    rows = [item["row"]["columns"] for item in run([script])["responses"][-1]["query"][1:]]
    assert sorted(rows) == [[0, ["bo"], 1], [100, ["ann"], 1]]
