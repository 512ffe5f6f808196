import pytest

from tailrace.errors import NotFound, Rejected, Unsupported
from tests.support.waiting import eventually_equal

USERS = """CREATE TABLE users (id INT PRIMARY KEY, city STRING)
    WITH (kafka_topic='users', value_format='JSON', partitions=2);"""


def test_each_dialect_keeps_its_own_quoting(client):
    script = (
        USERS
        + r"""
        INSERT INTO users VALUES (1, 'a\');
        SELECT 'it\'s; one string';
        SELECT city FROM users;"""
    )
    results = client.engine.execute(script, client.session)
    assert [list(r.cursor) for r in results if r.cursor] == [[("it's; one string",)], [("a\\",)]]


@pytest.mark.parametrize(
    ("mistake", "column"), [("SELECT 1 FROM t.t WHERE = 2", 27), ("SHOW STRAMS", 8)]
)
def test_an_error_points_into_the_whole_script(client, mistake, column):
    with pytest.raises(Rejected) as failure:
        client.sql(f"SELECT 'a\\';';\n\n  {mistake}")
    assert failure.value.position.line == 3
    assert failure.value.position.column == column
    assert mistake in str(failure.value)


def test_clickhouse_reads_the_current_rows_of_a_table(client):
    client.sql(USERS)
    for row in ("1, 'Oslo'", "2, 'Lima'", "3, 'Oslo'", "2, 'Oslo'", "4, 'Pune'"):
        client.sql(f"INSERT INTO users VALUES ({row})")
    client.engine.produce("users", [None], [(3).to_bytes(4)], client.session)
    grouped = "SELECT City, toInt32(count()) FROM streams.Users GROUP BY 1 ORDER BY 1"
    assert client.sql(grouped) == [("Oslo", 2), ("Pune", 1)]
    streaming = "SELECT city, COUNT(*) FROM users GROUP BY city ORDER BY city"
    assert client.sql(streaming) == [("Oslo", 2), ("Pune", 1)]


def test_a_source_that_a_view_reads_cannot_be_dropped(client):
    client.sql(
        f"""{USERS}
        CREATE TABLE people (id Int32, city String) ENGINE = HaUniqueMergeTree ORDER BY id UNIQUE KEY id;
        CREATE MATERIALIZED VIEW load TO people AS SELECT id, city FROM streams.users;
        INSERT INTO users VALUES (1, 'Oslo');"""
    )
    eventually_equal(lambda: client.sql("SELECT * FROM people"), [(1, "Oslo")])
    assert [row[0] for row in client.sql("SHOW TABLES")] == ["USERS", "load", "people"]
    with pytest.raises(NotFound, match="did you mean people"):
        client.sql("SELECT * FROM peple")
    with pytest.raises(Rejected, match=r"default\.load reads it"):
        client.sql("DROP TABLE users")
    client.sql("DROP VIEW load; DROP TABLE people; DROP TABLE users;")
    assert client.sql("SHOW TABLES") == []


def test_a_format_clause_gives_clickhouse_s_own_bytes(client):
    assert client.sql("SELECT 1 AS a FORMAT CSVWithNames") == [(b'"a"\n1\n',)]


def test_streams_are_listed_and_described_in_clickhouses_dialect(client):
    client.sql(USERS)
    assert client.sql("SHOW TABLES FROM streams") == [("USERS",)]
    described = [row[:2] for row in client.sql("DESCRIBE streams.users")]
    assert described == [("ID", "Nullable(Int32)"), ("CITY", "Nullable(String)")]


def test_a_session_keeps_parameters_and_refuses_a_temporary_table(client):
    assert client.sql("SET param_n = 5; SELECT {n:Int8}") == [(5,)]
    with pytest.raises(Unsupported, match="would not outlast"):
        client.sql("CREATE TEMPORARY TABLE t (n Int8)")
