"""A thousand scalable push queries on one node, over HTTP."""

import asyncio
import json
import os
import resource
import socket
from urllib.parse import urlsplit

import pytest

from tests.support.doors import push_queries
from tests.support.node import Node
from tests.support.waiting import eventually

SUBSCRIBERS, GROUPS, PARTITIONS = 1000, 10, 3
BACKLOG = 2000
POOL_GROWTH = 64


@pytest.fixture
def node(tmp_path):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with Node(tmp_path, {"ksql.query.push.v2.max.backlog.rows": BACKLOG}) as node:
        node.sql(f"""
            CREATE STREAM events (k INT KEY, n INT, padding STRING)
              WITH (KAFKA_TOPIC='events', VALUE_FORMAT='JSON', PARTITIONS={PARTITIONS});
            SET 'auto.offset.reset' = 'earliest';
            CREATE STREAM copied AS SELECT * FROM events;
        """)
        yield node


async def subscribe(node, sql):
    """The lines of a push query that has started. HTTP/1.0 spares us the chunked encoding."""
    address, client = urlsplit(node.url), socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    client.connect((address.hostname, address.port))
    reader, writer = await asyncio.open_connection(sock=client, limit=1 << 17)
    body = json.dumps({"sql": sql}).encode()
    writer.write(b"POST /query-stream HTTP/1.0\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
    await reader.readuntil(b"\r\n\r\n")
    assert json.loads(await reader.readline())["queryId"].startswith("SCALABLE_PUSH")
    return reader, writer


async def read_until(reader, count):
    return [json.loads(await reader.readline()) for _ in range(count)]


def threads(node):
    return len(os.listdir(f"/proc/{node.process.pid}/task"))


def produce(node, numbers, padding=""):
    with node.connect() as connection:
        values = [{"n": n, "padding": padding} for n in numbers]
        connection.produce("events", values, [n % 7 for n in numbers])


async def scenario(node):
    def query(group):
        return f"SELECT ROWPARTITION p, n FROM copied WHERE n % {GROUPS} = {group} EMIT CHANGES;"

    stalled, stalled_writer = await subscribe(node, "SELECT n, padding FROM copied EMIT CHANGES;")
    threads_for_one = threads(node)
    clients = [await subscribe(node, query(n % GROUPS)) for n in range(SUBSCRIBERS)]
    # Every consumer has a thread, so this bounds both. The fixed pools may still have grown.
    assert threads(node) <= threads_for_one + POOL_GROWTH

    # Each round is well within the backlog, and all of them are far past it and any socket's buffer.
    received, rounds, size = [[] for _ in clients], 25, 20
    for start in range(0, rounds * size, size):
        await asyncio.to_thread(produce, node, range(start, start + size), "x" * 50_000)
        for rows, (reader, _) in zip(received, clients, strict=True):
            rows += await read_until(reader, size // GROUPS)

    for number, rows in enumerate(received):
        assert sorted(n for _, n in rows) == list(range(number % GROUPS, rounds * size, GROUPS))
        for partition in range(PARTITIONS):
            in_partition = [n for p, n in rows if p == partition]
            assert in_partition == sorted(in_partition)

    *rows, error = map(json.loads, (await stalled.read()).splitlines())
    assert len(rows) < rounds * size
    assert f"fell more than {BACKLOG:,} rows behind" in error["message"]
    for writer in [stalled_writer, *(writer for _, writer in clients)]:
        writer.close()
        await writer.wait_closed()


def test_each_gets_every_matching_row_once_and_in_order_while_a_stalled_one_is_cut_off(node):
    asyncio.run(asyncio.wait_for(scenario(node), 240))
    eventually(lambda: not push_queries(node))
