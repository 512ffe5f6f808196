import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, time
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

import tailrace
from tailrace.errors import Position, Rejected, Unavailable
from tests.support.doors import create_stream, create_table


@pytest.fixture
def connection(node):
    with node.connect() as connection:
        yield connection


def test_ksql_values_come_back_as_python_arrow_and_pandas(node, connection, unique):
    columns = (
        "n BIGINT, d DECIMAL(4, 2), f DOUBLE, b BYTES, day DATE, clock TIME, moment TIMESTAMP,"
    )
    columns += " m MAP<STRING, ARRAY<DOUBLE>>, s STRUCT<`a, b` DATE, x BOOLEAN>"
    stream = create_stream(node, unique(), columns)
    message = {"n": 2**62 + 1, "d": Decimal("10.10"), "f": 0.1, "b": "/w==", "day": 1, "clock": 1}
    message |= {"moment": 1500, "m": {"k": [1.5, None]}, "s": {"a, b": 0, "x": True}}
    connection.produce(stream, [message, "{}"])
    result = connection.query(f"SELECT * FROM {stream};")
    times = date(1970, 1, 2), time(0, 0, 0, 1000), datetime(1970, 1, 1, 0, 0, 1, 500_000)
    nested = {"k": [1.5, None]}, {"a, b": date(1970, 1, 1), "X": True}
    assert result.rows == [
        (2**62 + 1, Decimal("10.10"), 0.1, b"\xff", *times, *nested),
        (None,) * 9,
    ]
    assert result.to_arrow().to_pylist(maps_as_pydicts="strict") == result.to_dicts()
    assert result.to_pandas()["N"].tolist() == [2**62 + 1, None]


def test_clickhouse_values_come_back_as_python_and_arrow(connection):
    result = connection.query("""
        SELECT toUInt64('18446744073709551615') AS u, toDecimal64('1.50', 2) AS d, 0.1 AS f,
          toDateTime(0, 'Asia/Tokyo') AS t, map(1, [toDate(1)]) AS m, (1, 'a') AS pair,
          toLowCardinality(toNullable('x')) AS s, CAST('a' AS Enum8('a' = -1, 'b,)' = 2)) AS e,
          -inf AS low
    """)
    moment = datetime(1970, 1, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo"))
    nested = {1: [date(1970, 1, 2)]}, (1, "a")
    assert result.rows == [(2**64 - 1, Decimal("1.5"), 0.1, moment, *nested, "x", "a", -1e999)]
    assert result.to_arrow().schema.types[:4] == [
        pa.uint64(),
        pa.decimal128(18, 2),
        pa.float64(),
        pa.timestamp("s", "Asia/Tokyo"),
    ]


def test_a_result_without_rows_keeps_its_types(connection):
    table = connection.query("SELECT number FROM numbers(0)").to_arrow()
    assert (table.num_rows, table.schema) == (0, pa.schema([("number", pa.uint64())]))


def test_a_session_lasts_from_call_to_call(node, connection, unique):
    stream, database = create_stream(node, unique()), unique("db")
    connection.execute(f"DEFINE source = '{stream}'; SET 'auto.offset.reset' = 'earliest';")
    connection.execute(f"CREATE DATABASE {database}; USE {database};")
    connection.execute("INSERT INTO ${source} VALUES (1, 'Ash');")
    assert connection.query("SELECT * FROM ${source} EMIT CHANGES LIMIT 1;").rows == [(1, "Ash")]
    assert connection.query("SELECT currentDatabase();").rows == [(database,)]


def test_an_error_has_its_kind_and_place_and_stops_the_script(node, connection, unique):
    stream = create_stream(node, unique())
    insert = f"INSERT INTO {stream} VALUES (1, 'Ash');"
    with pytest.raises(Rejected) as raised:
        connection.execute(f"{insert}\nSELECT nam FROM {stream};\n{insert}")
    assert raised.value.position == Position(2, 8, 3)
    assert raised.value.hint == "did you mean NAME?"
    assert connection.query(f"SELECT * FROM {stream};").rows == [(1, "Ash")]


def test_a_subscription_sees_changes_and_another_thread_can_close_it(node, connection, unique):
    table = create_table(node, unique())
    with connection.subscribe(f"SELECT * FROM {table} EMIT CHANGES;") as changes:
        connection.produce(table, [{"name": "Ash"}, None], [1, 1])
        assert next(changes) == ({"ID": 1, "NAME": "Ash"}, False)
        assert next(changes) == ({"ID": 1, "NAME": None}, True)
        with ThreadPoolExecutor(1) as thread:
            rest = thread.submit(list, changes)
            changes.close()
            assert rest.result(60) == []


def test_an_endless_query_is_not_waited_for(node, connection, unique):
    with pytest.raises(Rejected, match="use subscribe"):
        connection.query(f"SELECT * FROM {create_stream(node, unique())} EMIT CHANGES;")


def test_the_wrong_port_is_named(node):
    wrong = tailrace.connect(node.clickhouse_url)
    with wrong, pytest.raises(Unavailable, match="ksqlDB port"):
        wrong.execute("SELECT 1;")


def test_importing_the_package_loads_none_of_it():
    code = "import sys, tailrace; print([m for m in sys.modules if m.startswith('tailrace.')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


LEAVING = """
import atexit, threading, time
import tailrace
from tailrace.runtime.tasks.disk import RocksDisk

atexit.register(lambda: print([thread.name for thread in threading.enumerate()]))
close = RocksDisk.close
RocksDisk.close = lambda disk: (time.sleep(1), close(disk))
db = tailrace.open("data", {"workers": 1})
db.execute("CREATE TABLE t (k INT PRIMARY KEY, v INT) WITH (KAFKA_TOPIC='t', FORMAT='JSON', PARTITIONS=1);")
db.subscribe("SELECT * FROM t EMIT CHANGES;").close()
"""


def test_a_program_that_ends_waits_for_the_threads_of_its_node(tmp_path):
    finished = subprocess.run(
        [sys.executable, "-c", LEAVING], cwd=tmp_path, capture_output=True, text=True, timeout=180
    )
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "['MainThread']\n", "")
