"""Statements whose results are far larger than their input leave a node under 2 GB."""

import re
import time
from pathlib import Path

import pytest

from tests.support.node import Node
from tests.support.waiting import eventually, eventually_equal

CAP_KB = 2_000_000
SOURCES = """
CREATE STREAM tiny (k INT) WITH (KAFKA_TOPIC='tiny', VALUE_FORMAT='JSON', PARTITIONS=1);
CREATE STREAM long (k INT, p STRING) WITH (KAFKA_TOPIC='long', VALUE_FORMAT='JSON', PARTITIONS=1);
"""
EARLIEST = "SET 'auto.offset.reset' = 'earliest';"
WORDS = "SELECT k, p, EXPLODE(SPLIT(p, ' ')) AS word FROM long"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("node")) as node, node.connect() as connection:
        connection.execute(SOURCES)
        connection.produce("tiny", [{"k": k} for k in range(1000)])
        connection.produce("long", [{"k": 1, "p": "word " * 35_000}])
        yield node


@pytest.fixture
def node(running):
    yield running
    main = Path(f"/proc/{running.process.pid}")
    children = " ".join(path.read_text() for path in main.glob("task/*/children")).split()
    statuses = [(main.with_name(pid) / "status").read_text() for pid in (main.name, *children)]
    assert sum(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) for status in statuses) < CAP_KB


def transient_queries(node):
    return [row for row in node.sql("SHOW QUERIES") if row[1] != "PERSISTENT"]


@pytest.mark.parametrize(
    ("query", "length"),
    [
        (f"{WORDS} EMIT CHANGES LIMIT 3", 3),
        (f"{WORDS} LIMIT 3", 3),
        ("SELECT EXPLODE(GENERATE_SERIES(1, 100000)) FROM tiny EMIT CHANGES LIMIT 1", 1),
        ("SELECT LPAD('a', 10000000 + k, 'x') FROM tiny LIMIT 1", 1),
        ("SELECT LPAD('a', 10000000 + k, 'x') FROM tiny EMIT CHANGES LIMIT 1", 1),
        ("SELECT * FROM (SELECT LPAD('a', 10000000 + k, 'x') AS x FROM tiny) LIMIT 1", 1),
    ],
)
def test_a_query_stops_at_its_limit(node, query, length):
    assert len(node.sql(EARLIEST + query)) == length


def test_a_push_query_ends_when_its_client_leaves(node):
    def processor_ticks():
        return sum(map(int, Path(f"/proc/{node.process.pid}/stat").read_text().split()[13:15]))

    def is_idle():
        before = processor_ticks()
        time.sleep(1)
        return processor_ticks() - before < 15

    hops = "WINDOW HOPPING (SIZE 1 DAY, ADVANCE BY 1 SECOND)"
    with node.connect() as connection:
        connection.execute(EARLIEST)
        with connection.subscribe(
            f"SELECT COUNT(*) n FROM tiny {hops} GROUP BY k EMIT CHANGES"
        ) as rows:
            assert next(iter(rows)).row == {"N": 1}
    eventually_equal(lambda: transient_queries(node), [])
    eventually(is_idle)


@pytest.mark.soak
def test_a_persistent_query_writes_a_large_result_in_slices(node):
    node.sql(f"{EARLIEST} CREATE STREAM words AS {WORDS}")
    eventually(lambda: node.sql("SELECT k FROM words LIMIT 1"), 1200)
