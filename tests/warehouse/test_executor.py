from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.errors import Denied, LimitExceeded, NotFound, Position, Rejected, TailraceError
from tailrace.warehouse.names import TableName
from tailrace.warehouse.session import Request, Session
from tailrace.warehouse.syntax.lexer import statement_end
from tests.support.waiting import eventually

ENDLESS = "SELECT count() FROM system.numbers WHERE NOT ignore(sleepEachRow(0.001)) SETTINGS max_block_size = 10"

ORDINARY = [
    "SELECT 1 + 2 * 3, -(-1), 1 - (2 - 3), NOT 1 = 2, -0.0, 1e100, 1.0, nan, -inf, 18446744073709551616",
    "SELECT 0.1::Decimal(9, 2), '\\xff\\0''', 'é', $$a'b$$, [1, NULL], (1, 'a').2, map('a', 1)['a'], 0xff",
    "SELECT CASE WHEN 1 THEN 'a' END, CASE 1 WHEN 2 THEN 3 ELSE 4 END, 1 ? 2 : 3, 1 BETWEEN 0 AND 2",
    "SELECT toDate('2020-01-31') + INTERVAL 1 MONTH, EXTRACT(YEAR FROM toDate(0)), trim(BOTH 'x' FROM 'xax')",
    "SELECT COUNT(DISTINCT number), sumIf(number, number > 1), quantilesExactIf(0.5)(number, 1) FROM numbers(5)",
    "SELECT number % 2 AS k, grouping(k), count() FILTER (WHERE k) FROM numbers(5) GROUP BY ROLLUP(k) ORDER BY ALL",
    "SELECT sum(number) OVER w, row_number() OVER (), lag(number) OVER (ORDER BY number) FROM numbers(3)"
    " WINDOW w AS (ORDER BY number ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)",
    "WITH RECURSIVE t AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM t WHERE n < 3) SELECT * FROM t",
    "WITH x -> x + 1 AS next, 2 AS two SELECT next(two), arrayMap((a, b) -> a + b, [1], [2]), arrayMap(negate, [1])",
    "SELECT * APPLY toString, COLUMNS('^a') EXCEPT ab FROM (SELECT 1 AS a, 2 AS ab) ARRAY JOIN [1, 2] AS c",
    "SELECT number FROM numbers(3) ORDER BY number DESC NULLS FIRST WITH FILL FROM 4 LIMIT 1 BY number LIMIT 1, 3",
    "SELECT 1 INTERSECT SELECT 1 UNION DISTINCT (SELECT 2 EXCEPT SELECT 2)",
    "SELECT EXISTS (SELECT 1), 1 = ANY (SELECT 1), 1 IN (1, 2), 'a' ILIKE 'A', NULL IS DISTINCT FROM 1, untuple((1, 2))",
    "SELECT a, b FROM values('a Int8, b String', (1, 'x')) l ASOF LEFT JOIN (SELECT 0::Int8 a, 'x' b) r USING (b, a)",
    'SELECT * FROM format(JSONEachRow, \'{"url": 1, "file": 2}\') WHERE length(toString(file)) > 0',
    "SELECT JSONExtractInt('{\"a\": 1}', 'a'), '{\"a\": 1}'::JSON.a, cityHash64('a'), lower('A'), `a b` FROM (SELECT 1 `a b`)",
    "EXPLAIN SYNTAX oneline = 1 SELECT 1",
]


@pytest.mark.parametrize("query", ORDINARY)
def test_ordinary_sql_gives_what_chdb_itself_gives(warehouse, executor, query):
    with warehouse.store.connect() as connection:
        expected = connection.query(query, "TSVWithNamesAndTypes")
    request = Request(default_format="TSVWithNamesAndTypes")
    assert executor.execute(query, Session(), request).read() == expected


def test_ordinary_definitions_keep_their_meaning(sql):
    sql(
        """CREATE TABLE t (
            id UInt32 CODEC(Delta, ZSTD(1)), e Enum('a' = 1) DEFAULT 'a', n Nested(x Int8),
            s LowCardinality(String) TTL day + INTERVAL 1 DAY, day Date DEFAULT '2100-01-01',
            INDEX i s TYPE bloom_filter(0.01) GRANULARITY 1, CONSTRAINT c CHECK id > 0,
            INDEX words s TYPE text(tokenizer = splitByNonAlpha),
            PROJECTION p (SELECT e, count() GROUP BY e)
        ) ORDER BY id TTL day + INTERVAL 1 DAY RECOMPRESS CODEC(ZSTD(3))
        SETTINGS index_granularity = 64, lightweight_mutation_projection_mode = 'drop'""",
        "CREATE INDEX j ON t (id) TYPE minmax",
        "DROP INDEX j ON t",
        "INSERT INTO t (id, s) VALUES (1, 'a;b') (1 + 1, DEFAULT), (3, {s:String}); -- three",
        "INSERT INTO t (id, s) SELECT n * 2, 'in' FROM input('n UInt8') FORMAT CSV\n2\n",
        "DELETE FROM t WHERE id = 2",
        "ALTER TABLE t RENAME COLUMN s TO s2",
        "CREATE FUNCTION shout AS x -> upper(x)",
        parameters={"s": "p"},
    )
    assert sql("SELECT id, shout(s2) FROM t ORDER BY id") == [(1, "A;B"), (3, "P"), (4, "IN")]
    with pytest.raises(NotFound, match="shout"):
        sql("DROP FUNCTION IF EXISTS shout", "SELECT shout('a')")


def test_a_statement_is_classified_without_being_run(sql, executor):
    t = (TableName("test", "t"),)
    for text, expected in {
        "SELECT * FROM t": ("read", (), False),
        "INSERT INTO t VALUES (1)": ("write", t, False),
        "DELETE FROM t ON CLUSTER default WHERE 1": ("write", t, True),
        "CREATE TABLE t ON CLUSTER default (x Int8) ENGINE = Memory": ("define", t, True),
        "DROP DATABASE d": ("define", (TableName("d", ""),), False),
        "SYSTEM STOP CONSUME t": ("control", t, False),
        "SET max_threads = 1": ("session", (), False),
    }.items():
        statement = executor.prepare(text, sql.session)
        assert (statement.effect, statement.tables, statement.on_cluster) == expected
    assert sql("SHOW TABLES") == []


def test_a_session_keeps_its_settings_parameters_and_temporary_tables(sql, executor):
    sql(
        "SET max_block_size = 7, param_p = 'a'",
        "CREATE TEMPORARY TABLE t (x Int8)",
        "INSERT INTO t VALUES (1)",
    )
    query = (
        "SELECT getSetting('max_block_size'), {p:String}, x, getSetting('max_rows_to_sort') FROM t"
    )
    assert sql(query, settings={"max_rows_to_sort": "5"}, parameters={"p": "b"}) == [(7, "b", 1, 5)]
    assert sql(query) == [(7, "a", 1, 0)]
    assert sql("SELECT x FROM t, system.macros LIMIT 1", settings={"readonly": 1}) == [(1,)]
    assert sql("SHOW TEMPORARY TABLES") == [("t",)]
    with pytest.raises(NotFound):
        executor.execute("SELECT * FROM t", Session())


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE t (x Int8) ENGINE = Memory",
        "INSERT INTO t VALUES (1)",
        "KILL QUERY WHERE 1",
        "SELECT 1 INTO OUTFILE 'x'",
    ],
)
def test_a_read_only_session_only_reads(executor, statement):
    for session in (Session(read_only=True), Session(settings={"readonly": 1})):
        with pytest.raises(Denied) as refused:
            executor.execute(statement, session)
        assert refused.value.code == 164


def test_an_error_has_its_place(sql):
    with pytest.raises(Rejected) as refused:
        sql("SELECT 'é',\n  1 +* FROM FROM t")
    assert (refused.value.code, refused.value.position.line) == (62, 2)
    with pytest.raises(NotFound) as refused:
        sql("SELECT dummy,\n  `nope` FROM system.one")
    assert refused.value.position == Position(2, 3, 6)
    with pytest.raises(Rejected, match="Multi-statements") as refused:
        sql("SELECT 1; SELECT 2")
    assert refused.value.position == Position(1, 9)


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("SELECT '" + "x" * (1 << 20) + "'", "at most 1048576 characters"),
        ("SELECT " + "abs(" * 260 + "1" + ")" * 260, "too deep"),
        ("SELECT " + "(" * 5000 + "1" + ")" * 5000, "depth"),
        (f"{ENDLESS}, max_execution_time = 0.05", "Timeout"),
        (
            "SELECT groupArray(number) FROM numbers(1e9) SETTINGS max_memory_usage = '10M'",
            "emory limit",
        ),
        ("SELECT 1 SETTINGS max_execution_time = -1", "at most 600"),
        ("SET max_memory_usage = '1T'", "at most 4294967296"),
    ],
    ids=range(7),
)
def test_limits_give_a_clear_refusal(executor, statement, reason):
    with pytest.raises(LimitExceeded, match=reason):
        executor.execute(statement, Session()).read()


def test_a_deep_statement_within_the_limit_runs(sql):
    assert sql("SELECT " + "abs(" * 200 + "1" + ")" * 200) == [(1,)]


def running(sql):
    return [id for (id,) in sql("SELECT query_id FROM system.processes WHERE query_id = 'q'")]


@pytest.mark.parametrize("by_statement", [False, True])
def test_a_query_is_cancelled_by_its_id(sql, executor, by_statement):
    with ThreadPoolExecutor() as pool:
        job = pool.submit(executor.execute, ENDLESS, Session(), Request(query_id="q"))
        eventually(lambda: running(sql))
        try:
            with pytest.raises(Rejected, match="already running"):
                sql("SELECT 1", query_id="q")
        finally:
            killed = (
                sql("KILL QUERY WHERE query_id = 'q'") if by_statement else executor.cancel("q")
            )
        assert killed
        assert job.exception().code == 394
    assert running(sql) == []


def test_a_result_waits_for_its_reader_and_ends_when_closed(sql, executor):
    result = executor.execute("SELECT * FROM system.numbers", Session(), Request(query_id="q"))
    with result:
        assert result.fetch().startswith(b"0\n1\n2\n")
        assert running(sql) == ["q"]
    assert running(sql) == []


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT 'a\\';', `;` -- ;\n /* ; /* ; */ ; */ FROM t;",
        "INSERT INTO t VALUES ('a;b');",
        'INSERT INTO t FORMAT JSONEachRow {"a": ";"};',
        "INSERT INTO format SELECT format FROM values(1);",
        "INSERT INTO t FORMAT CSV\nit's;1\n2;3",
    ],
)
def test_a_script_is_split_at_the_end_of_a_statement(statement):
    assert statement_end(f"x;{statement}\n\nSELECT 1;", 2) == 2 + len(statement)


@pytest.mark.parametrize("data", ["VALUES (1), (200)", "FORMAT CSV 1\n200"])
@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        (", CONSTRAINT small CHECK n < 100) ORDER BY n", "Constraint `small`"),
        (", m Int8 DEFAULT throwIf(n > 100, 'no default')) ORDER BY n", "no default"),
        (", m Int8 MATERIALIZED throwIf(n > 100, 'no value')) ORDER BY n", "no value"),
        (") PARTITION BY throwIf(n > 100, 'no partition') ORDER BY n", "no partition"),
        (") ORDER BY n SETTINGS max_parts_in_total = 0", "Too many parts"),
    ],
)
def test_an_insert_that_the_table_refuses_is_an_error(sql, definition, cause, data):
    sql(f"CREATE TABLE t (n Int32{definition}")
    with pytest.raises(TailraceError, match=cause):
        sql(f"INSERT INTO t (n) {data}")
    assert sql("SELECT count() FROM t") == [(0,)]


def test_an_insert_that_fails_in_a_view_is_an_error(sql):
    sql(
        "CREATE TABLE feed (s String) ENGINE = Null",
        "CREATE MATERIALIZED VIEW v ENGINE = Memory AS SELECT toUInt32(s) AS n FROM feed",
    )
    with pytest.raises(TailraceError, match="Cannot parse string 'abc' as UInt32"):
        sql("INSERT INTO feed VALUES ('abc')")


def test_an_upload_that_breaks_off_writes_nothing(sql):
    def data():
        yield b"1\n" * 1000
        raise ConnectionError

    sql("CREATE TABLE t (n Int32) ORDER BY n")
    small_blocks = {"max_insert_block_size": 10, "min_insert_block_size_rows": 10}
    with pytest.raises(ConnectionError):
        sql("INSERT INTO t FORMAT CSV", data=data(), settings=small_blocks)
    assert sql("SELECT count() FROM t") == [(0,)]


def test_an_insert_reads_its_data_by_its_own_settings(sql):
    sql(
        "CREATE TABLE t (n Int32, _file String, s String DEFAULT 'unset') ORDER BY n",
        "INSERT INTO t SETTINGS format_csv_delimiter = '|' FORMAT CSV 1|a|b",
        'INSERT INTO t FORMAT JSONEachRow {"n": 2}',
        "INSERT INTO t FORMAT CSV 3,c,d",
        "INSERT INTO t FORMAT Parquet",
    )
    assert sql("SELECT * FROM t ORDER BY n") == [(1, "a", "b"), (2, "", "unset"), (3, "c", "d")]
