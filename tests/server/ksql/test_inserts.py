import asyncio
import json
import socket
import threading
from decimal import Decimal
from types import SimpleNamespace
from urllib.parse import urlsplit

from h2.connection import H2Connection
from h2.events import DataReceived
from hyperframe.frame import DataFrame

from tailrace.config.loading import load
from tailrace.server.ksql.inserts import Inserts
from tests.support.doors import create_stream, http, json_lines


def test_a_bad_row_fails_alone_and_keeps_its_number(node, unique):
    stream = create_stream(node, unique(), "id INT KEY, price DECIMAL(20, 2)")
    rows = [
        '{"id": 1, "price": 123456789012345678.10}',
        '{"id": 2,',
        "",
        '{"id": "x"}',
        '{"ID": 4}',
    ]
    with http(node, "2") as client:
        body = "\r\n".join([json.dumps({"target": stream}), *rows])
        acks = json_lines(client.post("/inserts-stream", content=body).text)
    assert [(ack["seq"], ack["status"], ack.get("error_code")) for ack in acks] == [
        (0, "ok", None),
        (1, "error", 40000),
        (2, "error", 40000),
        (3, "ok", None),
    ]
    assert node.sql(f"SELECT * FROM {stream};") == [
        (1, Decimal("123456789012345678.10")),
        (4, None),
    ]


def test_times_are_read_as_the_java_client_sends_them(node, unique):
    stream = create_stream(node, unique(), "moment TIMESTAMP, d DATE, t TIME")
    rows = [
        {"target": stream},
        {"moment": "2024-01-02T03:04:05Z", "d": "2024-01-02", "t": "03:04:05"},
        {"moment": 1704164645000000},
    ]
    with http(node, "2") as client:
        body = "\n".join(map(json.dumps, rows))
        first, second = json_lines(client.post("/inserts-stream", content=body).text)
    assert first["status"] == "ok"
    assert "likely microseconds" in second["message"]
    texts = "CAST(moment AS STRING), CAST(d AS STRING), CAST(t AS STRING)"
    assert node.sql(f"SELECT {texts} FROM {stream};") == [
        ("2024-01-02T03:04:05.000", "2024-01-02", "03:04:05")
    ]


def test_each_row_is_acknowledged_while_the_request_is_still_open(node, unique):
    stream, address = create_stream(node, unique()), urlsplit(node.url)
    with socket.create_connection((address.hostname, address.port), timeout=60) as client:
        replies = client.makefile("rb")

        def send(text):
            client.sendall(b"%x\r\n%b\r\n" % (len(text), text.encode()))

        def next_ack():
            return json.loads(next(line for line in replies if line.startswith(b"{")))

        client.sendall(
            b"POST /inserts-stream HTTP/1.1\r\nhost: localhost\r\n"
            b"transfer-encoding: chunked\r\n\r\n"
        )
        send(json.dumps({"target": stream}) + '\n{"id": 1, "name": "Ash"}\n{"id": 2, "na')
        assert next_ack() == {"status": "ok", "seq": 0}
        send('me": "Elm"}\n')
        assert next_ack() == {"status": "ok", "seq": 1}
    assert node.sql(f"SELECT * FROM {stream};") == [(1, "Ash"), (2, "Elm")]


def test_a_burst_of_frames_that_ignores_flow_control_keeps_its_order(node, unique):
    """So does ksqlDB's Java client send rows."""
    stream, address, count = create_stream(node, unique()), urlsplit(node.url), 10_000
    lines = [json.dumps({"target": stream}), *(f'{{"id": 1, "name": "{n}"}}' for n in range(count))]
    frames = [DataFrame(1, f"{line}\n".encode()).serialize() for line in lines]
    connection, answer = H2Connection(), b""
    connection.initiate_connection()
    route = {":method": "POST", ":path": "/inserts-stream", ":scheme": "http"}
    connection.send_headers(1, [*route.items(), (":authority", address.netloc)])
    with socket.create_connection((address.hostname, address.port), timeout=60) as client:
        client.sendall(connection.data_to_send())
        while not connection.local_flow_control_window(1) > 1 << 20:
            connection.receive_data(client.recv(1 << 16))
        client.sendall(connection.data_to_send() + b"".join(frames))
        while answer.count(b"\n") < count:
            received = client.recv(1 << 16)
            assert received, "the node hung up"
            for event in connection.receive_data(received):
                if isinstance(event, DataReceived):
                    answer += event.data
                    connection.acknowledge_received_data(len(event.data), 1)
            client.sendall(connection.data_to_send())
    assert json_lines(answer.decode()) == [{"status": "ok", "seq": n} for n in range(count)]
    assert node.sql(f"SELECT name FROM {stream};") == [(str(n),) for n in range(count)]


def test_an_unknown_target_is_refused_before_any_row(node):
    with http(node, "2") as client:
        response = client.post("/inserts-stream", content='{"target": "nowhere"}\n{"id": 1}\n')
    assert response.status_code == 400
    assert "NOWHERE" in response.json()["message"]


def test_rows_that_arrive_during_a_commit_share_the_next_one():
    groups, acks, all_read = [], [], threading.Event()
    frames = [b'{"target": "s"}\n', *(b'{"id": %d}\n' % n for n in range(500))]

    def insert(rows):
        assert all_read.wait(60)
        groups.append([row["id"] for row in rows])
        return [None] * len(rows)

    async def receive():
        await asyncio.sleep(0)
        body = frames.pop(0)
        if not frames:
            all_read.set()
        return {"type": "http.request", "body": body, "more_body": bool(frames)}

    async def send(message):
        acks.append(message.get("body", b""))

    engine = SimpleNamespace(
        config=load({}, environment={}), inserter=lambda *_: SimpleNamespace(insert=insert)
    )
    scope = {"headers": []}
    asyncio.run(Inserts(engine)(scope, receive, send))
    assert len(groups) <= 2
    assert [n for group in groups for n in group] == list(range(500))
    assert json_lines(b"".join(acks).decode()) == [{"status": "ok", "seq": n} for n in range(500)]
