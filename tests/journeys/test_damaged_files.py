"""A node repairs a damaged file from its topics, or fails by name. It never gives too few rows."""

import shutil

import httpx
import pytest

from tailrace.errors import Unavailable
from tests.support.node import Node
from tests.support.replicas import all_show

ROWS = 20_000
SHOP = """
SET 'auto.offset.reset' = 'earliest';
CREATE STREAM events (n INT, pad STRING) WITH (KAFKA_TOPIC='events', FORMAT='JSON', PARTITIONS=1);
CREATE TABLE counts AS SELECT n, COUNT(*) AS times, MAX(pad) AS pad FROM events GROUP BY n;
CREATE TABLE facts (n Int32) ENGINE = HaMergeTree ORDER BY n;
CREATE MATERIALIZED VIEW load TO facts AS SELECT n FROM streams.events;
CREATE VIEW all_facts AS SELECT * FROM facts;
"""
TIMES = "SELECT count(), toInt32(sum(TIMES)) FROM streams.counts"


def send(node):
    with node.connect() as connection:
        connection.produce("events", [{"n": n, "pad": f"{n**5:x}"} for n in range(ROWS)])


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("sound")) as node:
        node.sql(SHOP)
        send(node)
        all_show([node], TIMES, [(ROWS, ROWS)])
        all_show([node], "SELECT count() FROM facts", [(ROWS,)])
        assert node.stop() == 0
    return node


@pytest.fixture
def node(stopped, tmp_path):
    shutil.copytree(stopped.data_dir, tmp_path / "data", symlinks=True, ignore=lambda *_: ["bells"])
    return Node(tmp_path)


def largest(node, pattern):
    return max(node.data_dir.glob(pattern), key=lambda path: path.stat().st_size)


def test_caches_and_state_are_rebuilt_from_their_topics(node):
    for folder in "views", "state":
        with (path := largest(node, f"{folder}/**/*.sst")).open("r+b") as file:
            file.seek(path.stat().st_size // 3)
            file.write(b"damaged!")
    with node:
        with pytest.raises(Unavailable, match="damaged, and is being rebuilt"):
            node.sql("SELECT n FROM counts")
        assert len(node.sql("SELECT n FROM counts")) == ROWS
        send(node)
        all_show([node], TIMES, [(ROWS, 2 * ROWS)])


def test_a_table_that_has_lost_a_part_fails_by_name_until_that_is_accepted(node):
    data = largest(node, "warehouse/store/*/*/all_*/data.bin")
    data.write_bytes(data.read_bytes()[: data.stat().st_size // 2])
    with node:
        for name in "facts", "all_facts", "load":
            with pytest.raises(Unavailable, match=r"table default\.facts is damaged"):
                node.sql(f"SELECT count() FROM {name}")
        copy = "CREATE TABLE copy ON CLUSTER default ENGINE = Memory AS SELECT * FROM facts"
        with pytest.raises(Unavailable, match=r"table default\.facts is damaged"):
            node.sql(copy)
        health = httpx.get(f"{node.url}/healthcheck")
        assert (health.status_code, health.json()["details"]["storage"]) == (
            503,
            {"isHealthy": False},
        )
        (broken,) = node.data_dir.glob("warehouse/store/*/*/detached/broken*")
        assert broken.name in node.log
        shutil.rmtree(broken)
        node.sql(copy)
        assert node.sql("SELECT count() FROM copy")[0][0] < ROWS
        assert httpx.get(f"{node.url}/healthcheck").status_code == 200


@pytest.mark.parametrize(
    ("name", "kept"),
    [("topics/log.sqlite", 0), ("ingestion.sqlite", 0.5), ("warehouse/definitions.json", 0.5)],
)
def test_a_node_does_not_start_without_its_records(node, name, kept):
    path = node.data_dir / name
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(RuntimeError, match=f"{name} is damaged"):
        node.start()
    assert "Traceback" not in node.log
