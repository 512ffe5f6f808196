from datetime import UTC, date, datetime
from decimal import Decimal
from urllib.parse import urlsplit

import clickhouse_connect
import pandas
import pytest
from clickhouse_connect.driver.exceptions import DatabaseError, StreamFailureError
from clickhouse_connect.driver.external import ExternalData

from tests.support.npm import run_node

FAILS_LATE = "SELECT number, throwIf(number = 900000, 'too late') AS t FROM numbers(1000000)"


@pytest.fixture
def client(node):
    address = urlsplit(node.clickhouse_url)
    with clickhouse_connect.get_client(host=address.hostname, port=address.port) as client:
        yield client


def test_clickhouse_connect_inserts_and_queries_typed_rows(client, unique):
    table = f"`{unique('t')}`"
    client.command(
        f"""CREATE TABLE {table} (id UInt32, name LowCardinality(String), day Date,
            at DateTime('Asia/Tokyo'), exact DateTime64(3, 'UTC'), price Decimal(9, 2),
            tags Array(String), extra Map(String, Nullable(Int8)))
        ENGINE = HaUniqueMergeTree('{{shard}}', '{{replica}}') ORDER BY id UNIQUE KEY id"""
    )
    moment = datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC)
    row = (1, "é", date(2020, 1, 2), moment, moment, Decimal("1.50"), ["a"], {"k": None})
    summary = client.insert(table, [(1, "old", *row[2:]), row])
    assert summary.written_rows == 2
    query = f"SELECT * FROM {table} WHERE name = {{name:String}}"
    result = client.query(query, parameters={"name": "é"}, query_tz="UTC", tz_mode="aware")
    assert result.result_rows == [row]
    assert client.command(f"SELECT count() FROM {table}") == 1


def test_clickhouse_connect_moves_data_frames_and_arrow(client, unique):
    table = f"`{unique('t')}`"
    client.command(f"CREATE TABLE {table} (n Int64, x Float64) ENGINE = HaMergeTree ORDER BY n")
    frame = pandas.DataFrame({"n": range(200_000), "x": [n / 2 for n in range(200_000)]})
    client.insert_df(table, frame)
    assert client.query_df(f"SELECT * FROM {table} ORDER BY n").equals(frame)
    client.insert_arrow(table, client.query_arrow(f"SELECT * FROM {table}"))
    with client.query_row_block_stream(f"SELECT n FROM {table}") as blocks:
        assert sum(map(len, blocks)) == 400_000


def test_clickhouse_connect_has_settings_sessions_and_external_data(client):
    client.command("SET max_block_size = 7")
    query = "SELECT getSetting('max_block_size'), getSetting('max_threads'), sum(n) FROM mine"
    mine = ExternalData(file_name="mine", data=b"1\n2\n", fmt="CSV", structure="n UInt8")
    assert client.query(query, settings={"max_threads": 1}, external_data=mine).first_row == (
        7,
        1,
        3,
    )


def test_clickhouse_connect_sees_errors_early_and_late(client):
    with pytest.raises(DatabaseError, match="UNKNOWN_TABLE"):
        client.query("SELECT * FROM nope")
    streaming = {"wait_end_of_query": 0}
    with pytest.raises((DatabaseError, StreamFailureError), match="too late"):
        list(client.query(FAILS_LATE, settings=streaming).result_rows)


SCRIPT = """
const { createClient } = require("@clickhouse/client");
const { Readable } = require("stream");
const [url, table, failsLate] = process.argv.slice(1);
(async () => {
  const client = createClient({ url, compression: { request: true, response: true } });
  const ping = await client.ping();
  await client.command({ query: `CREATE TABLE ${table} (id UInt32, name String)
    ENGINE = HaUniqueMergeTree('{shard}', '{replica}') ORDER BY id UNIQUE KEY id` });
  await client.insert({ table, values: [{ id: 1, name: "old" }], format: "JSONEachRow" });
  const values = Readable.from([{ id: 1, name: "it's" }, { id: 2, name: "b" }]);
  await client.insert({ table, values, format: "JSONEachRow" });
  const query = `SELECT * FROM ${table} WHERE name = {name:String}`;
  const rows = await (await client.query({ query, query_params: { name: "it's" } })).json();
  const count = async (query) => {
    let seen = 0;
    for await (const batch of (await client.query({ query, format: "JSONEachRow" })).stream())
      seen += batch.length;
    return seen;
  };
  const streamed = await count("SELECT * FROM numbers(200000)");
  const early = await count("SELECT * FROM nope").catch((error) => [error.code, error.type]);
  const late = await count(failsLate).catch((error) => "failed");
  await client.close();
  console.log(JSON.stringify({ ping, rows: rows.data, streamed, early, late }));
})();
"""


def test_the_npm_client(node, unique):
    assert run_node(SCRIPT, node.clickhouse_url, f"`{unique('t')}`", FAILS_LATE) == {
        "ping": {"success": True},
        "rows": [{"id": 1, "name": "it's"}],
        "streamed": 200000,
        "early": ["60", "UNKNOWN_TABLE"],
        "late": "failed",
    }
