"""Bringing a node to the definitions in a file."""

import pytest

from tailrace.client.protocol import ApplyRequest
from tailrace.errors import Rejected
from tailrace.tools.applying import apply
from tests.support.engine import open_client

FILE = """
SET 'auto.offset.reset' = 'earliest';
CREATE STREAM a (n INT) WITH (KAFKA_TOPIC='a', FORMAT='JSON', PARTITIONS=1);
CREATE STREAM b AS SELECT n FROM a WHERE n > 0;
CREATE VIEW v AS SELECT n FROM b;
CREATE DATABASE shop;
CREATE TABLE shop.landed (n Int32) ENGINE = MergeTree ORDER BY n;
CREATE MATERIALIZED VIEW landing TO shop.landed AS SELECT N AS n FROM streams.a;
"""
INSERT = "INSERT INTO b SELECT n FROM a WHERE n < 0;"


def test_a_file_is_applied_once_and_changes_need_leave(tmp_path):
    with open_client(tmp_path) as client:

        def actions(sql, **flags):
            steps = apply(client.engine, ApplyRequest(sql, **flags), client.session)
            return [f"{step.action} {step.subject}" for step in steps if step.action != "keep"]

        def refused(sql, reason):
            before = client.engine.catalog
            with pytest.raises(Rejected, match=reason):
                actions(sql)
            assert client.engine.catalog is before

        refused(FILE + "DROP STREAM a;", "line 9 is no definition")
        planned = actions(FILE, dry_run=True)
        assert (len(planned), client.engine.catalog.sequence) == (6, 0)
        assert actions(FILE) == planned
        assert actions(FILE.replace("CREATE STREAM", "create or replace\nstream")) == []

        changed = FILE.replace("n > 0", "n > 1")
        refused(changed, "the file changes stream B, so nothing was done")
        assert actions(changed, replace=True) == ["replace stream B"]
        assert actions(changed + INSERT) == ["create a query into B"]
        assert actions(changed + INSERT) == []
        refused(changed + INSERT.replace("0", "1"), "does not have INSERTQUERY")

        first = FILE.partition("CREATE STREAM b")[0]
        assert actions(first) == []
        assert actions(first, drop=True)[1:] == ["drop view V", "drop stream B"]
        assert (list(client.engine.catalog.sources), client.engine.catalog.queries) == (["A"], {})
        assert client.sql("SELECT count() FROM shop.landed") == [(0,)]
