"""ksqlDB's own clients, unmodified."""

import asyncio
import json
import subprocess
from urllib.parse import urlsplit

import pytest
from ksqldb import KSQLdbClient

from tests.support.doors import EARLIEST, create_stream, json_lines
from tests.support.npm import run_node

CREATE = (
    "CREATE STREAM {0} (id INT KEY, name STRING)"
    " WITH (KAFKA_TOPIC='{0}', VALUE_FORMAT='JSON', PARTITIONS=1);"
)


def test_the_python_client(node, unique):
    client, name = KSQLdbClient(node.url), unique()
    assert client.ksql(CREATE.format(name))[0]["commandStatus"]["status"] == "SUCCESS"
    assert "ksql.service.id" in {each["name"] for each in client.get_properties()}
    acks = client.inserts_stream(name, [{"id": 1, "name": "Ash"}, {"id": 2, "name": "Elm"}])
    assert acks == [{"status": "ok", "seq": 0}, {"status": "ok", "seq": 1}]
    header, *rows = client.query_sync(f"SELECT * FROM {name};", timeout=60)
    assert (header["columnNames"], rows) == (["ID", "NAME"], [[1, "Ash"], [2, "Elm"]])

    async def follow():
        items = client.query_async(f"SELECT name FROM {name} EMIT CHANGES;", EARLIEST, timeout=60)
        header, *rows = [await anext(items) for _ in range(3)]
        assert client.close_query(header["queryId"])
        return rows + [item async for item in items]

    assert asyncio.run(follow()) == [["Ash"], ["Elm"]]


JAVASCRIPT = """
const KsqldbClient = require("ksqldb-client");
const [port, name, create] = process.argv.slice(1);
(async () => {
  const client = new KsqldbClient({ host: "http://127.0.0.1", port });
  await client.connect();
  const created = await client.executeStatement(create);
  for (let id = 0; id < 20; id++) await client.insertInto(name, { id, name: `n${id}` });
  const pushed = [];
  const ended = await client.streamQuery(
    `SELECT * FROM ${name} EMIT CHANGES;`,
    ({ metadata, rows }) => {
      pushed.push(...(rows || []));
      if (pushed.length === 20) client.terminatePushQuery(metadata.queryId);
    },
    { properties: { "auto.offset.reset": "earliest" } },
  );
  const wanted = name.toUpperCase();
  console.log(JSON.stringify({
    statuses: [created.status, ended.status],
    pushed,
    pulled: (await client.query(`SELECT * FROM ${name};`)).data.rows,
    stream: (await client.listStreams()).find((each) => each.name === wanted).topic,
    topic: (await client.listTopics()).some((each) => each.name === name),
    lists: [await client.listTables(), await client.listQueries()].map(Array.isArray),
    fields: (await client.describeSource(name)).fields.map((field) => field.name),
    error: (await client.query("SELECT * FROM nowhere;")).error.error_code,
  }));
  await client.disconnect();
})();
"""


def test_the_javascript_client(node, unique):
    name, rows = unique(), [{"ID": n, "NAME": f"n{n}"} for n in range(20)]
    assert run_node(JAVASCRIPT, urlsplit(node.url).port, name, CREATE.format(name)) == {
        "statuses": [200, 200],
        "pushed": rows,
        "pulled": rows,
        "stream": name,
        "topic": True,
        "lists": [True, True],
        "fields": ["ID", "NAME"],
        "error": 40001,
    }


@pytest.mark.parametrize(
    ("flag", "version"),
    [("--http1.1", "1.1"), ("--http2-prior-knowledge", "2"), ("--http2", "1.1")],
)
def test_curl(node, unique, flag, version):
    def curl(path, body):
        command = ["curl", "-sSf", flag, "--noproxy", "*", "-w", "%{stderr}%{http_version}"]
        command += [node.url + path, "--data-binary", body]
        finished = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert finished.stderr == version
        return finished.stdout

    name = create_stream(node, unique())
    assert (
        json.loads(curl("/ksql", json.dumps({"ksql": f"INSERT INTO {name} VALUES (1, 'a');"})))
        == []
    )
    inserted = curl("/inserts-stream", json.dumps({"target": name}) + '\n{"id": 2, "name": "b"}')
    assert json_lines(inserted) == [{"status": "ok", "seq": 0}]
    sql = f"SELECT * FROM {name} EMIT CHANGES LIMIT 2;"
    streamed = curl("/query-stream", json.dumps({"sql": sql, "properties": EARLIEST}))
    assert json_lines(streamed)[1:] == [[1, "a"], [2, "b"]]
    assert json.loads(curl("/query", json.dumps({"ksql": sql, "streamsProperties": EARLIEST})))[
        1:
    ] == [
        {"row": {"columns": [1, "a"]}},
        {"row": {"columns": [2, "b"]}},
        {"finalMessage": "Limit Reached"},
    ]
