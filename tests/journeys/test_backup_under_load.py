"""Backups are taken while rows arrive, and the node is killed during one."""

from contextlib import closing
from itertools import chain, count

import pytest

from tailrace.client.http import HttpTransport
from tailrace.engine.backup.archive import restore, save
from tailrace.errors import Unavailable
from tests.support.node import Node, run_tailrace
from tests.support.waiting import eventually, eventually_equal, repeating

LANDING = """
CREATE STREAM events (n INT) WITH (KAFKA_TOPIC='{0}', FORMAT='JSON', PARTITIONS=2);
CREATE TABLE landed (n Int32) ENGINE = MergeTree ORDER BY n;
CREATE MATERIALIZED VIEW landing TO landed AS SELECT N AS n FROM streams.events;
CREATE TABLE parts (n Int32) ENGINE = MergeTree ORDER BY n;
CREATE TABLE total WITH (KAFKA_TOPIC='{0}-total') AS SELECT COUNT(*) c FROM events;
"""
SLOW_INSERT = """
INSERT INTO parts SELECT number + sleepEachRow(0.05) FROM numbers(10)
SETTINGS max_block_size = 1, min_insert_block_size_rows = 1"""
LANDED = "SELECT count(), uniqExact(n) FROM landed"


def writer(node, topic):
    numbers = count()

    def write():
        with node.connect() as connection:
            connection.produce(topic, [{"n": next(numbers)} for _ in range(100)])

    return write


@pytest.mark.parametrize("topics", ["embedded", pytest.param("kafka", marks=pytest.mark.soak)])
def test_a_restored_node_goes_on_with_no_row_lost_or_doubled(tmp_path, request, unique, topics):
    settings, topic, backup = {"ksql.service.id": unique("id")}, unique("t"), tmp_path / "backup"
    if topics == "kafka":
        settings["bootstrap.servers"] = request.getfixturevalue("kafka")
    with Node(tmp_path / "old", settings) as node:
        node.sql(LANDING.format(topic))
        # More than a connection's buffers hold, so that the kill comes in the middle.
        node.sql("CREATE TABLE big ENGINE = Log AS SELECT randomString(1000) s FROM numbers(30000)")
        write = writer(node, topic)
        write()
        with closing(HttpTransport(node.url, None, None, None)) as transport:
            chunks = transport.backup()
            first = next(chunks)
            node.kill()
            with pytest.raises(Unavailable, match="lost the connection"):
                save(chain([first], chunks), backup)
        node.start()
        with repeating(write, 0.02), repeating(lambda: node.sql(SLOW_INSERT), 0.01):
            eventually(lambda: node.sql(LANDED)[0][0])
            done = run_tailrace("backup", backup, "--url", node.url)
        assert done.returncode == 0, done.stderr
        node.sql("DROP VIEW landing; DROP TABLE landed;")
        node.sql("DROP STREAM events DELETE TOPIC CASCADE;")
    renamed = {"ksql.service.id": unique("id")} if topics == "kafka" else {}
    node = Node(tmp_path / "new", settings | renamed)
    restore(backup, node.data_dir)
    with node:
        node.sql("INSERT INTO events VALUES (-1);")
        [(written,)] = node.sql("SELECT count() FROM streams.events")
        assert written > 100
        eventually_equal(lambda: node.sql(LANDED), [(written, written)])
        eventually_equal(lambda: node.sql("SELECT c FROM total"), [(written,)])
        assert node.sql("SELECT count() FROM big") == [(30000,)]
        assert node.sql("SELECT count() % 10, count() > 0 FROM parts") == [(0, 1)]
