"""Materialized views that run their whole query on a schedule."""

import pytest

from tailrace.engine.backup.archive import archive, restore, save
from tailrace.errors import TailraceError
from tests.support.engine import open_client
from tests.support.waiting import eventually, eventually_equal

VIEWS = """
CREATE TABLE u (id Int32, n Int32) ENGINE = HaUniqueMergeTree ORDER BY id UNIQUE KEY id;
INSERT INTO u VALUES (1, 5); INSERT INTO u VALUES (1, 7), (2, 1);
CREATE TABLE total (n Int64) ENGINE = MergeTree ORDER BY n;
CREATE MATERIALIZED VIEW summing REFRESH EVERY 1 YEAR TO total AS SELECT sum(n) AS n FROM u;
CREATE MATERIALIZED VIEW samples REFRESH AFTER 1 SECOND APPEND ENGINE = MergeTree ORDER BY n AS
  SELECT number + sleepEachRow(0.1) AS n FROM numbers(10)
  SETTINGS max_block_size = 1, min_insert_block_size_rows = 1;
SYSTEM WAIT VIEW summing;
CREATE STREAM s (n INT) WITH (KAFKA_TOPIC='s', FORMAT='JSON', PARTITIONS=1);
"""
REFRESHING = "CREATE MATERIALIZED VIEW v REFRESH EVERY 1 DAY"
REFUSED = {
    f"{REFRESHING} TO u AS SELECT 1 AS id": "cannot fill an Ha",
    f"{REFRESHING} ENGINE = Memory AS SELECT * FROM streams.s": "has no stored rows",
    "CREATE MATERIALIZED VIEW v TO total AS SELECT n FROM u": "replaces the rows of default.total",
    "CREATE MATERIALIZED VIEW v TO u AS SELECT n FROM summing": "replaces the rows",
    "CREATE OR REPLACE TABLE total (n Int64) ENGINE = HaMergeTree ORDER BY n": "replaces the table",
}


@pytest.mark.soak
def test_a_view_follows_its_schedule_and_a_backup_has_whole_refreshes(tmp_path):
    with open_client(tmp_path / "old") as client:
        client.sql(VIEWS)
        assert client.sql("SELECT n FROM total") == [(8,)]
        client.sql("INSERT INTO u VALUES (2, 3)")
        assert client.sql("SELECT n FROM summing") == [(8,)]
        client.sql("SYSTEM REFRESH VIEW summing; SYSTEM WAIT VIEW summing")
        assert client.sql("SELECT n FROM summing") == [(10,)]
        for statement, reason in REFUSED.items():
            with pytest.raises(TailraceError, match=reason):
                client.sql(statement)
        eventually(lambda: client.sql("SELECT count() % 10 FROM samples")[0][0])
        with client.engine.snapshots.take() as folder:
            save(archive(folder), tmp_path / "backup")
        stopped = "SELECT count() FROM system.view_refreshes WHERE status = 'Disabled'"
        eventually_equal(lambda: client.sql(stopped), [(0,)])
    restore(tmp_path / "backup", tmp_path / "new")
    with open_client(tmp_path / "new") as client:
        assert client.sql("SELECT n FROM total") == [(10,)]
        whole = "SELECT count() > 0 AND countIf(n = 0) = countIf(n = 9) FROM samples"
        eventually_equal(lambda: client.sql(whole), [(1,)])
        client.sql(
            "INSERT INTO u VALUES (3, 1); SYSTEM REFRESH VIEW summing; SYSTEM WAIT VIEW summing"
        )
        assert client.sql("SELECT n FROM total") == [(11,)]
