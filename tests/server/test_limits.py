"""Limits on sizes and on idleness."""

import json
import socket
import time
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from tailrace.errors import TailraceError
from tests.support.doors import create_stream, http, json_lines, push_queries
from tests.support.node import Node
from tests.support.waiting import eventually

IDLE_SECONDS = 5
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    settings = {"http.max_request_bytes": 2000, "http.max_upload_bytes": 3000}
    settings |= {"ksql.max.concurrent.push.queries": 1}
    with Node(tmp_path_factory.mktemp("limited"), settings) as node:
        yield node


def dial(url):
    address = urlsplit(url)
    return socket.create_connection((address.hostname, address.port), timeout=60)


@pytest.mark.parametrize("path", ["/ksql", "/query", "/api/v1/sql", "/api/v1/produce"])
def test_a_body_of_no_stated_length_is_refused_at_the_limit(node, path):
    with http(node) as client:
        response = client.post(path, content=iter([b" " * 2001]))
    assert response.status_code == 413
    assert "limit of 2,000 bytes (http.max_request_bytes)" in response.json()["message"]


def test_a_stated_length_past_the_limit_is_refused_before_the_body_is_sent(node):
    for url in (node.url, node.clickhouse_url):
        with dial(url) as client:
            client.sendall(b"POST / HTTP/1.1\r\nhost: localhost\r\ncontent-length: 3001\r\n\r\n")
            assert client.makefile("rb").readline().startswith(b"HTTP/1.1 413 ")


@pytest.mark.parametrize(
    ("request_start", "status"),
    [
        (b"GET /" + b"x" * 70_000 + b" HTTP/1.1\r\n\r\n", b"414"),
        (b"GET / HTTP/1.1\r\nx: ".ljust(1 << 20, b"x"), b"431"),
    ],
    ids=["url", "headers"],
)
def test_an_endless_url_or_header_is_refused(node, request_start, status):
    with dial(node.url) as client:
        client.sendall(request_start)
        assert client.makefile("rb").readline().split()[1] == status


def test_a_stream_of_inserts_is_bounded_by_the_row(node, unique):
    target = json.dumps({"target": create_stream(node, unique())}) + "\n"
    with http(node) as client:
        acks = json_lines(client.post("/inserts-stream", content=target + '{"id": 1}\n' * 300).text)
        assert [ack["status"] for ack in acks] == ["ok"] * 300
        refusal = client.post("/inserts-stream", content=target + "x" * 2001)
    assert "a row is larger than the limit" in refusal.text


def test_a_push_query_past_the_limit_is_refused(node, unique):
    request = {"sql": f"SELECT * FROM {create_stream(node, unique())} EMIT CHANGES;"}
    with http(node) as client, client.stream("POST", "/query-stream", json=request):
        refusal = client.post("/query-stream", json=request)
    assert refusal.status_code == 400
    assert "ksql.max.concurrent.push.queries" in refusal.json()["message"]


@pytest.mark.soak
def test_idleness_ends_streams_and_connections_but_is_no_cap_on_length(tmp_path):
    with Node(tmp_path) as node:
        create_stream(node, "s")
        node.stop()
        node.settings["ksql.idle.connection.timeout.seconds"] = IDLE_SECONDS
        node.start()
        silent = [dial(node.url), dial(node.clickhouse_url), dial(node.url)]
        silent[-1].sendall(HTTP2_PREFACE)
        request = {"sql": "SELECT id FROM s EMIT CHANGES;"}
        with http(node, "2") as client, client.stream("POST", "/query-stream", json=request) as r:
            lines = map(json.loads, r.iter_lines())
            last_row, error = keep_busy(node, lines, seconds=1)
        assert time.monotonic() - last_row >= IDLE_SECONDS
        assert f"carried nothing for {IDLE_SECONDS} seconds" in error["message"]
        eventually(lambda: not push_queries(node))
        for connection in silent:
            with connection:
                while connection.recv(1024):
                    pass


def keep_busy(node, lines, seconds):
    """Feeds the query for a while. Returns a time before its last row, and its last line."""
    last_row, until = 0, time.monotonic() + seconds
    next(lines)
    while (now := time.monotonic()) < until:
        with suppress(TailraceError):  # On a stalled machine, the insert may go idle itself.
            node.sql("INSERT INTO s VALUES (1, 'a');")
        if (line := next(lines)) != [1]:
            return last_row, line
        last_row = now
    return last_row, next(lines)
