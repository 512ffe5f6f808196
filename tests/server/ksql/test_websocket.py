import json

import pytest
from websockets.exceptions import ConnectionClosedError

from tests.support.doors import create_stream, push_queries, websocket
from tests.support.waiting import eventually


def test_a_query_gives_its_schema_then_its_rows_then_closes(node, unique):
    stream = create_stream(node, unique())
    with websocket(node, f"SELECT * FROM {stream} EMIT CHANGES LIMIT 1;") as socket:
        fields = json.loads(socket.recv(60))
        node.sql(f"INSERT INTO {stream} VALUES (1, 'Ash');")
        assert [json.loads(message) for message in socket] == [{"row": {"columns": [1, "Ash"]}}]
    assert [(field["name"], field["schema"]["type"]) for field in fields] == [
        ("ID", "INTEGER"),
        ("NAME", "STRING"),
    ]
    assert (socket.close_code, socket.close_reason) == (1000, "done")


def test_an_error_comes_as_a_message_and_as_the_reason_for_closing(node):
    with websocket(node, "SELECT * FROM nowhere EMIT CHANGES;") as socket:
        assert "NOWHERE" in json.loads(socket.recv(60))["error"]
        with pytest.raises(ConnectionClosedError, match=r"1003.*NOWHERE"):
            socket.recv(60)


def test_closing_the_socket_frees_the_query(node, unique):
    before = push_queries(node)
    with websocket(node, f"SELECT * FROM {create_stream(node, unique())} EMIT CHANGES;") as socket:
        socket.recv(60)
        [query_id] = push_queries(node) - before
    eventually(lambda: query_id not in push_queries(node))
