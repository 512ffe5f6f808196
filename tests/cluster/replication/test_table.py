"""A replica's table on the disk, as a snapshot replaces its rows."""

from contextlib import closing

import pytest

from tailrace.cluster.replication import table as tables
from tailrace.cluster.replication.table import Applied, LocalTable
from tailrace.cluster.stored import LocalState
from tailrace.warehouse.staging.landing import StagedPart, attach, link
from tests.support.warehouse import Sql, open_executor

DICTIONARY = """CREATE DICTIONARY {} (n UInt64) PRIMARY KEY n
    SOURCE(CLICKHOUSE(TABLE '{}')) LAYOUT(HASHED()) LIFETIME(3600)"""


@pytest.fixture
def executor(tmp_path):
    with open_executor(tmp_path) as opened:
        yield opened


def test_dictionaries_that_reloaded_from_the_emptied_table_get_its_new_rows(
    executor, tmp_path, monkeypatch
):
    sql, warehouse = Sql(executor), executor.warehouse
    sql(
        "CREATE TABLE copied (n UInt64) ENGINE = MergeTree ORDER BY n",
        "INSERT INTO copied VALUES (1), (2)",
        DICTIONARY.format("direct", "copied"),
        DICTIONARY.format("above", "direct"),
    )

    def reload_and_attach(part, connection):
        for name in ("direct", "above"):
            connection.execute(f"SYSTEM RELOAD DICTIONARY default.{name}")
        attach(part, connection)

    monkeypatch.setattr(tables, "attach", reload_and_attach)
    id = warehouse.catalog.tables["default", "copied"].id
    with closing(LocalState(tmp_path / "cluster.sqlite")) as state:
        table = LocalTable(id, warehouse.store, state, Applied(), warehouse.refreshes.reload_from)
        with table.frozen() as (_, parts):
            linked = link(StagedPart(table.target, part) for part in parts)
        table.record(pending=tuple(part.name for part in linked), replacing=True)
        table.land()
    for name in ("copied", "direct", "above"):
        assert sql(f"SELECT n FROM {name} ORDER BY n") == [(1,), (2,)]
