import json

import pytest

from tests.support.doors import (
    EARLIEST,
    create_stream,
    create_table,
    http,
    json_lines,
    push_queries,
)
from tests.support.waiting import eventually


@pytest.fixture(params=["1.1", "2"])
def client(node, request):
    with http(node, request.param) as client:
        yield client


@pytest.fixture
def people(node, unique):
    name = create_table(node, unique("people"))
    node.sql(f"INSERT INTO {name} VALUES (1, 'Ash'); INSERT INTO {name} VALUES (2, 'Elm');")
    return name


def without_id(header):
    assert header.pop("queryId")
    return header


def test_a_repeated_lookup_answers_alike_in_every_shape(client, people):
    header = {"columnNames": ["ID", "NAME"], "columnTypes": ["INTEGER", "STRING"]}
    for key, rows in [(1, [[1, "Ash"]]), (2, [[2, "Elm"]]), (3, [])]:
        sql = f"SELECT * FROM {people} WHERE id = {key};"
        delimited = client.post("/query-stream", json={"sql": sql})
        assert delimited.headers["content-type"] == "application/vnd.ksqlapi.delimited.v1"
        array = client.post(
            "/query-stream", json={"sql": sql}, headers={"accept": "application/json"}
        )
        for first, *rest in (json_lines(delimited.text), array.json()):
            assert (without_id(first), rest) == (header, rows)
        first, *rest = client.post("/query", json={"ksql": sql}).json()
        assert without_id(first["header"]) == {"schema": "`ID` INTEGER KEY, `NAME` STRING"}
        assert rest == [{"row": {"columns": row}} for row in rows]


def test_query_flushes_each_row_as_a_line_and_ends_as_valid_json(node, client, people):
    request = {"ksql": f"SELECT * FROM {people} EMIT CHANGES LIMIT 3;"}
    with client.stream("POST", "/query", json=request) as response:
        lines = response.iter_lines()
        seen = [next(lines) for _ in range(3)]
        with node.connect() as connection:
            connection.produce(people, [None], [1])
        seen += lines
    assert seen[1:] == [
        '{"row":{"columns":[1,"Ash"]}},',
        '{"row":{"columns":[2,"Elm"]}},',
        '{"row":{"columns":[1,null],"tombstone":true}},',
        '{"finalMessage":"Limit Reached"}]',
    ]
    assert len(json.loads("".join(seen))) == 5


def test_close_query_ends_a_push_query(node, client, unique):
    stream = create_stream(node, unique())
    request = {"sql": f"SELECT name FROM {stream} EMIT CHANGES;"}
    with client.stream("POST", "/query-stream", json=request) as response:
        lines = response.iter_lines()
        closing = {"queryId": json.loads(next(lines))["queryId"]}
        node.sql(f"INSERT INTO {stream} VALUES (1, 'Ash');")
        assert next(lines) == '["Ash"]'
        assert client.post("/close-query", json=closing).status_code == 200
        assert list(lines) == []
    again = client.post("/close-query", json=closing)
    assert (again.status_code, again.json()["error_code"]) == (400, 40000)


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_a_push_query_is_freed_when_its_client_leaves(node, unique, version):
    request = {"sql": f"SELECT * FROM {create_stream(node, unique())} EMIT CHANGES;"}
    with http(node, version) as client, client.stream("POST", "/query-stream", json=request) as r:
        lines = r.iter_lines()
        query_id = json.loads(next(lines))["queryId"]
        assert query_id in push_queries(node)
    eventually(lambda: query_id not in push_queries(node))


def test_properties_and_variables_reach_the_query(node, client, unique):
    stream = create_stream(node, unique())
    node.sql(f"INSERT INTO {stream} VALUES (1, 'Ash'); INSERT INTO {stream} VALUES (2, 'Elm');")
    request = {
        "sql": "SELECT name FROM ${source} WHERE id = ${id} EMIT CHANGES LIMIT 1;",
        "properties": EARLIEST,
        "sessionVariables": {"source": stream, "id": 2},
    }
    assert json_lines(client.post("/query-stream", json=request).text)[1:] == [["Elm"]]


def test_print_answers_before_its_first_record_and_gives_text(node, client, unique):
    stream = create_stream(node, unique())
    with client.stream("POST", "/query", json={"ksql": f"PRINT '{stream}' LIMIT 1;"}) as response:
        node.sql(f"INSERT INTO {stream} (ROWTIME, id, name) VALUES (0, 1, 'Ash');")
        assert response.read().decode().strip() == (
            'rowtime: 1970/01/01 00:00:00.000 Z, key: 1, value: {"NAME":"Ash"}, partition: 0'
        )


@pytest.mark.parametrize("path", ["/query", "/query-stream", "/ksql"])
def test_bad_sql_is_a_statement_error_with_its_place(client, path):
    response = client.post(path, json={"ksql": "SELECT * FROM WHERE;"})
    error = response.json()
    assert (response.status_code, error["error_code"]) == (400, 40001)
    assert (error["@type"], error["entities"]) == ("statement_error", [])
    assert error["statementText"] == "SELECT * FROM WHERE;"
    assert error["message"].startswith("line 1, column 15: ")


@pytest.mark.parametrize("path", ["/query", "/ksql"])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"SELECT 1;", "cannot read the request: JSON is malformed"),
        (b'{"ksql": 1}', "at `$.ksql`"),
        (b'{"ksql": "\xff"}', "cannot read the request"),
        (b'{"query": "SELECT 1;"}', "has no statement"),
        (b'{"properties": {"a": ' + b"[" * 100_000, "nested too deeply"),
    ],
    ids=["text", "type", "encoding", "field", "nesting"],
)
def test_a_bad_request_is_a_generic_error(node, path, body, message):
    with http(node) as client:
        response = client.post(path, content=body)
    error = response.json()
    assert (response.status_code, error["@type"], error["error_code"]) == (
        400,
        "generic_error",
        40000,
    )
    assert message in error["message"]


def test_records_that_were_passed_over_are_named_beside_the_rows(node, client, people):
    damaged = {"topic": people, "values": ["{"], "keys": ["3"]}
    assert client.post("/api/v1/produce", json=damaged).is_success
    for path in ("/query", "/query-stream"):
        text = f"SELECT * FROM {people} WHERE id = 1;"
        response = client.post(path, json={"ksql": text, "sql": text})
        assert "Ash" in response.text
        assert response.headers["tailrace-warning"].startswith("1 record was passed over")
    with http(node) as other:
        lines = other.post("/api/v1/sql", json={"sql": f"SELECT * FROM {people}"}).text
    assert "1 record was passed over" in lines.splitlines()[-1]
