"""chDB goes on after a write that the disk refuses. No table may come to depend on such a file."""

import os
import resource
from contextlib import contextmanager

import pytest

from tailrace.errors import Unavailable
from tailrace.warehouse import store
from tailrace.warehouse.names import TableName
from tailrace.warehouse.staging.graph import graph_below
from tailrace.warehouse.staging.loading import Rows
from tailrace.warehouse.staging.stage import Stage, reset_staging

needs_module = pytest.mark.skipif(
    not store.SEES_WRITE_ERRORS and not os.environ.get("CI"), reason="the C module is not built"
)
TABLE = TableName("test", "t")


@contextmanager
def full_disk():
    """As a quota does, it refuses writes while the file system still reports free space."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture(autouse=True)
def two_parts(sql):
    sql("CREATE TABLE t (n UInt64) ENGINE = MergeTree ORDER BY n")
    sql("INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (2)")


@needs_module
@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO t SELECT 3",
        "OPTIMIZE TABLE t FINAL",
        "ALTER TABLE t ADD COLUMN m UInt8",
        "ALTER TABLE t DELETE WHERE n = 1",
    ],
)
def test_a_refused_write_fails_its_statement_and_leaves_the_table_whole(sql, warehouse, statement):
    with full_disk(), pytest.raises(Unavailable, match=r"refused a write|Cannot fsync"):
        sql(statement)
    with warehouse.store.connect() as connection:
        connection.execute(f"DETACH TABLE {TABLE.sql} SYNC")
        connection.execute(f"ATTACH TABLE {TABLE.sql}")
    assert sql("SELECT * FROM t ORDER BY n") == [(1,), (2,)]


def test_a_block_whose_parts_were_cut_short_is_not_staged(sql, warehouse):
    sql(
        "CREATE TABLE source (n UInt64) ENGINE = Null",
        "CREATE TABLE rejects (n UInt64) ENGINE = MergeTree ORDER BY n",
        "CREATE MATERIALIZED VIEW load TO t AS SELECT n FROM source",
    )
    reset_staging(warehouse.store)
    catalog, rows = warehouse.catalog, Rows("TSV", b"3\n", 1)
    graph = graph_below(TableName("test", "source"), catalog)
    stage = Stage(warehouse.store, warehouse.parser, graph, catalog.tables["test", "rejects"])
    with full_disk(), pytest.raises(Unavailable, match="refused a write"):
        stage.write(rows, None)
    [part] = stage.write(rows, None)
    assert (part.path / "count.txt").read_text() == "1"
    stage.close()


def test_parts_are_frozen_though_a_full_disk_has_emptied_the_counter_of_freezes(warehouse):
    with warehouse.store.frozen([TABLE]) as first:
        first.with_name("increment.txt").write_text("")
        with warehouse.store.frozen([TABLE]) as second:
            assert sum(int(file.read_text()) for file in second.rglob("count.txt")) == 2
        assert (first.exists(), second.exists()) == (True, False)
