from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from itertools import repeat

import pytest

from tailrace import schema
from tailrace.errors import LimitExceeded, NotFound, Unsupported
from tailrace.schema import ArrayType, Column, DecimalType, Field, MapType, StructType
from tailrace.warehouse.external import LiveTable, Stream
from tailrace.warehouse.names import TableName
from tailrace.warehouse.values import ROWS_FORMAT, encode_rows
from tests.support.warehouse import FixedStreams

ADDRESS = StructType((Field("CITY", schema.STRING),))
ORDERS = Stream(
    "ORDERS",
    (Column("ID", schema.INTEGER, "key"), Column("VALUE", schema.BIGINT), Column("TO", ADDRESS)),
    lambda: [[(1, 10, {"CITY": "Oslo"})], [], [(2, None, None)]],
)
VALUES = [
    (schema.BOOLEAN, True, True),
    (schema.INTEGER, -(2**31), -(2**31)),
    (schema.BIGINT, 2**63 - 1, 2**63 - 1),
    (schema.DOUBLE, 0.1, 0.1),
    (schema.STRING, "é\t'\\", "é\t'\\"),
    (schema.BYTES, b"\0b", "\0b"),
    (schema.DATE, -1, "1969-12-31"),
    (schema.TIME, 3_600_001, "01:00:00.001"),
    (schema.TIMESTAMP, 1500, "1970-01-01 00:00:01.500"),
    (DecimalType(30, 2), Decimal("12345678901234567890.25"), Decimal("12345678901234567890.25")),
    (ArrayType(schema.INTEGER), [1, None], [1, None]),
    (MapType(schema.STRING, schema.DOUBLE), {"a": 1.5}, {"a": 1.5}),
    (ADDRESS, {"CITY": "Oslo"}, {"CITY": "Oslo"}),
]
EVERY_TYPE = Stream(
    "EVERY_TYPE",
    tuple(Column(f"C{at}", type) for at, (type, _, _) in enumerate(VALUES)),
    lambda: [[tuple(value for _, value, _ in VALUES), (None,) * len(VALUES)]],
)

STREAMS = FixedStreams(ORDERS=ORDERS, EVERY_TYPE=EVERY_TYPE)
SYSTEM_TABLES = {
    "live": LiveTable(
        {"name": "String", "at": "DateTime64(3, 'UTC')", "parts": "Array(UInt8)"},
        lambda: [("a", datetime(2020, 1, 1, tzinfo=UTC), [1])],
    ),
    "kept": TableName("_tailrace", "kept"),
}


def test_every_type_and_null_arrive(sql):
    assert sql("SELECT * FROM streams.every_type") == [
        tuple(shown for _, _, shown in VALUES),
        (*[None] * 10, [], {}, {"CITY": None}),
    ]


def test_names_resolve_in_any_letter_case(sql):
    query = "SELECT id, Orders.Value, `to`.city FROM streams.orders ORDER BY ID FORMAT CSVWithNames"
    assert sql.text(query) == '"id","Value","to.city"\n1,10,"Oslo"\n2,\\N,\\N\n'
    assert sql.text("SELECT * FROM streams.ORDERS LIMIT 0 FORMAT TSVWithNames") == "ID\tVALUE\tTO\n"
    assert [row[0] for row in sql("DESCRIBE streams.orders")] == ["ID", "VALUE", "TO"]
    with pytest.raises(NotFound, match="no stream or table called nope"):
        sql("SELECT * FROM streams.nope")


def test_a_stream_joins_and_fills_tables(sql):
    sql(
        "CREATE TABLE t ENGINE = Memory AS SELECT id, 'x' AS name FROM streams.orders WHERE value > 0"
    )
    assert sql("SELECT name, sum(o.value) FROM streams.orders o JOIN t USING id GROUP BY name") == [
        ("x", 10)
    ]
    with pytest.raises(Unsupported, match="no stored rows"):
        sql("CREATE VIEW v AS SELECT * FROM streams.orders")


@pytest.mark.parametrize(
    "columns", ["id, value", "ID, orders.Value", "* EXCEPT `TO`", "Id, value + 0 AS value"]
)
def test_a_view_over_a_stream_fills_its_target_by_name_in_any_case(sql, warehouse, columns):
    sql(
        "CREATE TABLE sales (id Int32, value Int64) ENGINE = HaUniqueMergeTree UNIQUE KEY id",
        f"CREATE MATERIALIZED VIEW load TO sales AS SELECT {columns} FROM streams.orders",
    )
    [view] = warehouse.catalog.stream_views
    assert view.stream.name == "ORDERS"
    types = [column.type for column in ORDERS.columns]
    data = encode_rows(list(view.stream.columns.values()), types, [(1, 10, None)])
    with warehouse.store.connect() as connection:
        connection.insert(f"INSERT INTO {view.source.sql}", ROWS_FORMAT, data)
    assert sql("SELECT * FROM sales") == [(1, 10)]
    assert sql.create_statement("load").endswith("FROM streams.orders")
    sql("DROP VIEW load")
    assert list(warehouse.catalog.tables) == [TableName("test", "sales")]


def test_system_tables_come_from_callbacks_and_hidden_tables(sql, warehouse):
    with warehouse.store.connect() as connection:
        connection.execute("CREATE TABLE _tailrace.kept ENGINE = Memory AS SELECT 7 AS n")
    assert sql("SELECT * FROM system.live, system.kept") == [
        ("a", "2020-01-01 00:00:00.000", [1], 7)
    ]
    assert sql("USE system", "SELECT system.kept.n, live.name FROM kept, live") == [(7, "a")]


def test_streams_are_listed_as_a_database(sql):
    assert sql("SHOW TABLES FROM streams") == [("EVERY_TYPE",), ("ORDERS",)]
    assert sql("SHOW TABLES FROM streams ILIKE 'ord%'") == [("ORDERS",)]
    with pytest.raises(NotFound, match="did you mean ORDERS"):
        sql("SELECT * FROM streams.order")


def test_an_endless_stream_is_read_only_as_far_as_a_limit(sql, monkeypatch):
    endless = Stream("S", (Column("N", schema.BIGINT),), lambda: repeat([(1,)] * 1000))
    monkeypatch.setitem(STREAMS, "S", endless)
    assert sql("SELECT n FROM streams.s LIMIT 2") == [(1,), (1,)]
    with pytest.raises(LimitExceeded, match="take more than 20,000,000 bytes"):
        sql("SELECT count() FROM streams.s", settings={"max_memory_usage": 20_000_000})
    monkeypatch.setitem(STREAMS, "S", replace(endless, rows=lambda: repeat([])))
    with pytest.raises(LimitExceeded, match=r"took more than 0\.5 s|Timeout exceeded"):
        sql("SELECT count() FROM streams.s SETTINGS max_execution_time = 0.5")


def test_a_limit_does_not_cut_short_what_is_aggregated(sql):
    sql("CREATE OR REPLACE FUNCTION total AS x -> sum(x)")
    for total in ("sum(id)", "total(id)", "COLUMNS('ID') APPLY sum"):
        assert sql(f"SELECT {total} FROM streams.orders LIMIT 1") == [(3,)]
