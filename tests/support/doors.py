"""Small helpers for tests that use a node through its ports."""

import json
from urllib.parse import urlencode

import httpx
import pytest
from websockets.sync.client import connect

from tests.support.node import Node

EARLIEST = {"auto.offset.reset": "earliest"}


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    """One node with the default settings, which tests share by using unique names."""
    with Node(tmp_path_factory.mktemp("shared")) as node:
        yield node


def create_stream(node, name, columns="id INT KEY, name STRING"):
    node.sql(
        f"CREATE STREAM {name} ({columns})"
        f" WITH (KAFKA_TOPIC='{name}', VALUE_FORMAT='JSON', PARTITIONS=1);"
    )
    return name


def create_table(node, name, columns="id INT PRIMARY KEY, name STRING"):
    node.sql(
        f"CREATE TABLE {name} ({columns})"
        f" WITH (KAFKA_TOPIC='{name}', VALUE_FORMAT='JSON', PARTITIONS=1);"
    )
    return name


def http(node, version="1.1", **options):
    only_2 = version == "2"
    options = {"http1": not only_2, "http2": only_2, "timeout": 60, "trust_env": False} | options
    return httpx.Client(base_url=node.url, **options)


def websocket(node, sql, **options):
    query = urlencode({"request": json.dumps({"ksql": sql})})
    url = f"ws{node.url.removeprefix('http')}/ws/query?{query}"
    return connect(url, proxy=None, open_timeout=60, **options)


def json_lines(text):
    return [json.loads(line) for line in text.removesuffix("\n").split("\n")]


def push_queries(node):
    """The ids of the push queries that the node is running."""
    with http(node) as client:
        [listing] = client.post("/ksql", json={"ksql": "SHOW QUERIES;"}).json()
    return {query["id"] for query in listing["queries"] if query["queryType"] == "PUSH"}
