import json
import subprocess
import sys
from pathlib import Path

import pytest

from tailrace.errors import UnknownVersion
from tailrace.warehouse.names import TableName
from tests.support.warehouse import Sql, open_executor

ROOT = Path(__file__).parents[3]
VERSIONED = "CREATE TABLE t (k Int8, ver UInt8) ENGINE = HaUniqueMergeTree(ver) UNIQUE KEY k"

# Runs statements, and dies in the last one just before chDB gets SQL that starts as given.
CRASH = """
import os, sys
from tailrace.warehouse.store import Connection
from tests.support.warehouse import Sql, open_executor

folder, fatal, *statements = sys.argv[1:]
opened = open_executor(folder)
sql = Sql(opened.__enter__())
sql("SELECT 1", *statements[:-1])
execute = Connection.execute
Connection.execute = lambda self, text: os._exit(9) if text.startswith(fatal) else execute(self, text)
sql(statements[-1])
"""


def crash(folder, fatal, *statements):
    command = [sys.executable, "-c", CRASH, folder, fatal, *statements]
    finished = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert finished.returncode == 9, finished.stderr


def test_definitions_and_rows_survive_a_restart(tmp_path):
    with open_executor(tmp_path) as executor:
        Sql(executor)(
            VERSIONED,
            "CREATE TABLE k (k Int8) ENGINE = Kafka SETTINGS a = 'b'",
            "CREATE MATERIALIZED VIEW v TO t AS SELECT k FROM k",
            "CREATE TABLE feed (k Int8, ver UInt8) ENGINE = Null",
            "CREATE MATERIALIZED VIEW w TO t AS SELECT * FROM feed",
            "CREATE FUNCTION twice AS x -> 2 * x",
            "INSERT INTO t VALUES (1, 5), (2, 5)",
        )
        before = executor.warehouse.catalog
    with open_executor(tmp_path) as executor:
        sql = Sql(executor)
        assert executor.warehouse.catalog == before
        sql("INSERT INTO feed VALUES (1, 4), (2, 6)")
        assert sql("SELECT k, twice(ver) FROM t ORDER BY k") == [(1, 10), (2, 12)]


def test_a_crash_before_a_table_is_made_leaves_nothing(tmp_path):
    crash(tmp_path, "CREATE TABLE t UUID", VERSIONED)
    with open_executor(tmp_path) as executor:
        assert executor.warehouse.catalog.tables == {}
    assert json.loads((tmp_path / "warehouse/definitions.json").read_text())["entries"] == {}


@pytest.mark.parametrize(
    ("fatal", "statements"),
    [
        ("CREATE MATERIALIZED VIEW `_tailrace`", [VERSIONED.replace("UInt8", "UInt8, s Int8")]),
        ("DROP TABLE `_tailrace`", [VERSIONED, "ALTER TABLE t ADD COLUMN s Int8"]),
    ],
)
def test_a_crash_after_a_table_is_made_or_altered_is_finished_at_start(tmp_path, fatal, statements):
    crash(tmp_path, fatal, *statements)
    with open_executor(tmp_path) as executor:
        sql = Sql(executor)
        assert sql("INSERT INTO t VALUES (1, 2, 3), (1, 1, 4)", "SELECT * FROM t") == [(1, 2, 3)]
        sql("DROP TABLE t")
        assert executor.warehouse.catalog.tables == {}


def test_macros_of_the_node_are_expanded_at_each_start(tmp_path):
    with open_executor(tmp_path, {"macros.zone": "a"}) as executor:
        Sql(executor)("CREATE TABLE k (k Int8) ENGINE = HaKafka('/{zone}/{table}', '{replica}')")
    with open_executor(tmp_path, {"macros.zone": "a", "replica": "r2"}) as executor:
        table = executor.warehouse.catalog.table(TableName("default", "k"))
        assert (table.path, table.replica) == ("/a/k", "r2")


def test_definitions_of_an_unknown_version_are_refused(tmp_path):
    (tmp_path / "warehouse").mkdir()
    (tmp_path / "warehouse/definitions.json").write_text('{"version": 99}')
    with pytest.raises(UnknownVersion, match="version 99"), open_executor(tmp_path):
        pass


def test_the_last_write_wins_after_the_clock_has_been_set_back(tmp_path):
    with open_executor(tmp_path) as executor:
        Sql(executor)(
            "CREATE TABLE t (k Int8, v String) ENGINE = HaUniqueMergeTree UNIQUE KEY k",
            "INSERT INTO t (k, v, _tailrace_rank) SETTINGS insert_allow_materialized_columns = 1"
            " SELECT 1, 'ahead by 20 s', generateSnowflakeID() + bitShiftLeft(toUInt64(20000), 22)",
        )
    with open_executor(tmp_path) as executor:
        assert Sql(executor)("INSERT INTO t VALUES (1, 'last')", "SELECT v FROM t") == [("last",)]


def test_a_type_with_no_tree_does_not_break_the_catalog(tmp_path):
    select = "AS SELECT CAST('{}', 'JSON(a Int8)') AS j"
    with open_executor(tmp_path) as executor:
        sql = Sql(executor)
        sql(
            f"CREATE TABLE t ENGINE = HaMergeTree ORDER BY () {select}",
            "CREATE TABLE feed (x Int8) ENGINE = Null",
            f"CREATE MATERIALIZED VIEW v TO t {select} FROM feed",
        )
        assert sql("SHOW TABLES") == [("feed",), ("t",), ("v",)]
