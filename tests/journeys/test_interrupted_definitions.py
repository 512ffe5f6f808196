"""A node is killed in the middle of a statement that chDB runs in several steps."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.node import Node
from tests.support.waiting import eventually

SLOWLY = """AS SELECT number + sleepEachRow(0.1) AS n FROM numbers(5000)
SETTINGS max_block_size = 1, min_insert_block_size_rows = 1"""
STATEMENTS = [
    f"CREATE TABLE t ENGINE = MergeTree ORDER BY n {SLOWLY}",
    f"CREATE OR REPLACE TABLE kept ENGINE = MergeTree ORDER BY n {SLOWLY}",
    f"CREATE TABLE t ENGINE = HaUniqueMergeTree ORDER BY n UNIQUE KEY n {SLOWLY}",
]


@pytest.mark.soak
def test_a_table_that_was_being_filled_is_gone_after_a_kill(tmp_path):
    with Node(tmp_path) as node, ThreadPoolExecutor(1) as pool:
        node.sql("CREATE TABLE kept ENGINE = Log AS SELECT 7 AS n")
        for statement in STATEMENTS:
            running = pool.submit(node.sql, statement)
            # The second part of a table has this name, wherever chDB has put the table.
            eventually(lambda: any(node.data_dir.glob("warehouse/store/*/*/all_2_2_0")))
            node.kill()
            assert running.exception()
            node.start()
            assert node.sql("SHOW TABLES FROM default") == [("kept",)]
            assert node.sql("SELECT n FROM kept") == [(7,)]
