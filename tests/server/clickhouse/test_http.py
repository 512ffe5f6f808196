import gzip
import io
import json
import socket
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode, urlsplit

import httpx
import pyarrow
import pyarrow.parquet
import pytest

from tailrace.server.clickhouse.compression import packed, unpacked
from tests.support.node import Node
from tests.support.waiting import eventually

SLOW = (
    "SELECT count() FROM system.numbers WHERE NOT sleepEachRow(0.001) SETTINGS max_block_size = 9"
)
MANY = "SELECT number FROM numbers(400000)"
MANY_ROWS = "".join(f"{n}\n" for n in range(400000)).encode()


def client_of(node):
    return httpx.Client(base_url=node.clickhouse_url, timeout=60, trust_env=False)


@pytest.fixture(scope="module")
def http(node):
    with client_of(node) as client:
        yield client


def post(http, sql, headers=None, **parameters):
    return http.post("/", content=sql, params=parameters, headers=headers)


def code_of(response):
    return response.status_code, int(response.headers["x-clickhouse-exception-code"])


def is_running(http, query_id):
    return post(http, f"SELECT 1 FROM system.processes WHERE query_id = '{query_id}'").text != ""


@pytest.fixture
def table(http, unique):
    name = f"`{unique('t')}`"
    create = f"CREATE TABLE {name} (n UInt64) ENGINE = HaMergeTree ORDER BY n"
    post(http, create).raise_for_status()
    return name


def test_ping_and_paths(http):
    assert (http.get("/ping").text, http.get("/").text) == ("Ok.\n", "Ok.\n")
    assert (http.get("/nope").status_code, http.put("/").status_code) == (404, 405)


def test_a_result_has_clickhouses_headers(http):
    response = http.get("/", params={"query": "SELECT 1 AS a FORMAT JSON", "query_id": "mine"})
    assert response.json()["data"] == [{"a": 1}]
    assert response.headers["content-type"] == "application/json; charset=UTF-8"
    assert response.headers["x-clickhouse-format"] == "JSON"
    assert response.headers["x-clickhouse-query-id"] == "mine"
    assert post(http, "SELECT 1", query_id="a\r\nX-Injected: 1").status_code == 400


def test_get_only_reads(http, table):
    assert code_of(http.get("/", params={"query": f"DROP TABLE {table}"})) == (403, 164)
    assert code_of(post(http, f"DROP TABLE {table}", readonly=1)) == (403, 164)


@pytest.mark.parametrize(
    ("sql", "parameters", "expected"),
    [
        ("SELEC 1", {}, (400, 62)),
        ("", {}, (400, 62)),
        ("SELECT * FROM nope", {}, (404, 60)),
        ("SELECT 1", {"database": "nope"}, (404, 81)),
        ("SELECT 1", {"nope": 1}, (404, 115)),
        ("SELECT 1 FORMAT Nope", {}, (404, 73)),
        ("SELECT {p:UInt8}", {}, (400, 456)),
        ("SELECT * FROM system.disks", {}, (403, 497)),
        (SLOW, {"max_execution_time": 0.05}, (408, 159)),
        ("SELECT groupArray(number) FROM numbers(1e9)", {"max_memory_usage": 10**7}, (500, 241)),
        ("SELECT 1", {"decompress": 1}, (400, 271)),
    ],
)
def test_errors_have_clickhouses_codes(http, sql, parameters, expected):
    response = post(http, sql, **parameters)
    assert code_of(response) == expected
    assert response.text.startswith(f"Code: {expected[1]}. DB::Exception: ")


def test_a_statement_past_the_limit_is_refused(http):
    assert code_of(post(http, "SELECT 1" + " " * (5 << 20) + "+ 1")) == (413, 229)


def test_parameters_settings_database_and_format_come_from_the_request(http):
    sql = "{s:String}, {a:Array(UInt8)}, getSetting('max_threads'), dummy FROM one"
    parameters = {"param_s": "a\\tb'é", "param_a": "[1,2]", "max_threads": 1}
    headers = {"X-ClickHouse-Format": "JSONCompactEachRow", "X-ClickHouse-Database": "system"}
    response = post(http, sql, headers, query="SELECT", **parameters)
    assert response.json() == ["a\tb'é", [1, 2], 1, 0]


def test_a_long_result_is_one_document_in_every_format(http):
    assert post(http, MANY, default_format="CSVWithNames").content == b'"number"\n' + MANY_ROWS
    assert post(http, f"{MANY} FORMAT JSONCompact").json()["rows"] == 400000
    parquet = io.BytesIO(post(http, f"{MANY} FORMAT Parquet").content)
    assert pyarrow.parquet.read_table(parquet)["number"].to_pylist() == list(range(400000))


def test_every_output_format_gives_what_it_is_for(http):
    special = "('Template', 'Npy', 'PNG', 'Prometheus', 'GeoJSON', 'AvroConfluent', 'Null')"
    listed = post(
        http, f"SELECT name FROM system.formats WHERE is_output AND name NOT IN {special}"
    )
    answers = {name: post(http, f"SELECT 'a' AS s FORMAT {name}") for name in listed.text.split()}
    assert len(answers) > 80
    assert {name: r.text for name, r in answers.items() if r.is_error or not r.content} == {}


def test_an_error_after_the_first_rows_is_never_a_clean_end(http):
    failing = "SELECT number, throwIf(number = 900000) FROM numbers(1000000)"
    with pytest.raises(httpx.TransportError):
        post(http, failing)
    assert code_of(post(http, failing, wait_end_of_query=1)) == (400, 395)


def test_inserts_stream_from_the_body(http, table):
    pieces = (MANY_ROWS[at : at + 99_999] for at in range(0, len(MANY_ROWS), 99_999))
    response = post(http, pieces, query=f"INSERT INTO {table} FORMAT TSV")
    assert json.loads(response.headers["x-clickhouse-summary"])["written_rows"] == "400000"
    binary = (10).to_bytes(8, "little") + (2**64 - 1).to_bytes(8, "little")
    post(http, f"INSERT INTO {table} FORMAT RowBinary\n".encode() + binary).raise_for_status()
    post(http, "(10), (5 + 5)", query=f"INSERT INTO {table} VALUES").raise_for_status()
    totals = post(http, f"SELECT count(), countIf(n = 10), max(n) FROM {table}")
    assert totals.text == f"400004\t4\t{2**64 - 1}\n"


COMPRESSORS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "zstd": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pyarrow.compress(data, "lz4", asbytes=True),
    "br": lambda data: pyarrow.compress(data, "brotli", asbytes=True),
}


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_compression_works_both_ways(http, encoding):
    body = COMPRESSORS[encoding](MANY.encode())
    headers = {"Content-Encoding": encoding, "Accept-Encoding": f"nope, {encoding};q=0.5"}
    with http.stream("POST", "/?enable_http_compression=1", content=body, headers=headers) as sent:
        assert sent.headers["content-encoding"] == encoding
        packed = pyarrow.BufferReader(b"".join(sent.iter_raw()))
    codec = {"br": "brotli", "deflate": "gzip"}.get(encoding, encoding)
    assert pyarrow.CompressedInputStream(packed, codec).read() == MANY_ROWS
    assert code_of(post(http, body[:-6], headers)) == (400, 271)


def test_block_compression_works_both_ways(http):
    response = post(http, packed(MANY.encode()), compress=1, decompress=1)
    assert len(response.content) < len(MANY_ROWS)
    assert b"".join(unpacked(iter([response.content]))) == MANY_ROWS


def test_a_session_keeps_state_for_one_statement_at_a_time(http):
    assert code_of(post(http, "SELECT 1", session_id="s", session_check=1)) == (404, 372)
    for sql in ("SET max_threads = 1", "CREATE TEMPORARY TABLE t AS SELECT 7"):
        post(http, sql, session_id="s").raise_for_status()
    query = "SELECT *, getSetting('max_threads') FROM t"
    assert post(http, query, session_id="s").text == "7\t1\n"
    with ThreadPoolExecutor() as pool:
        pool.submit(post, http, SLOW, session_id="s", query_id="busy")
        eventually(lambda: is_running(http, "busy"))
        refused = post(http, query, session_id="s")
        post(http, "KILL QUERY WHERE query_id = 'busy'")
    assert code_of(refused) == (400, 373)
    assert post(http, query, session_id="s", close_session=1).text == "7\t1\n"
    assert code_of(post(http, query, session_id="s")) == (404, 60)


def opened(node, query_id, sql, rest="Content-Length: 0\r\n\r\n"):
    address = urlsplit(node.clickhouse_url)
    connection = socket.create_connection((address.hostname, address.port))
    target = urlencode({"query_id": query_id, "query": sql})
    connection.sendall(f"POST /?{target} HTTP/1.1\r\nHost: {address.netloc}\r\n{rest}".encode())
    return connection


@pytest.mark.parametrize("sql", [SLOW, "SELECT * FROM system.numbers"])
def test_a_query_ends_when_its_client_leaves(node, http, sql):
    with opened(node, "left", sql):
        eventually(lambda: is_running(http, "left"))
    eventually(lambda: not is_running(http, "left"))


def test_an_insert_that_is_cut_off_adds_nothing(node, http, table):
    with opened(node, "cut", f"INSERT INTO {table} FORMAT TSV", "Content-Length: 99\r\n\r\n1\n2"):
        eventually(lambda: is_running(http, "cut"))
    eventually(lambda: not is_running(http, "cut"))
    assert post(http, f"SELECT count() FROM {table}").text == "0\n"


def test_queries_and_sessions_are_bounded(tmp_path):
    limits = {"clickhouse.max_concurrent_queries": 1, "clickhouse.max_sessions": 1}
    with Node(tmp_path, limits) as node, client_of(node) as http:
        post(http, "SELECT 1", session_id="unused").raise_for_status()
        post(http, "SET max_threads = 1", session_id="used").raise_for_status()
        assert "clickhouse.max_sessions" in post(http, "SELECT 1", session_id="another").text
        with opened(node, "only", "SELECT * FROM system.numbers") as connection:
            assert connection.recv(12) == b"HTTP/1.1 200"
            assert code_of(post(http, "SELECT 1")) == (503, 202)


@pytest.mark.parametrize("version", ["--http1.1", "--http2-prior-knowledge"])
def test_curl(node, table, version):
    def curl(query, *flags, data=b""):
        url = f"{node.clickhouse_url}/?{urlencode({'query': query})}&enable_http_compression=1"
        command = ["curl", "-sS", "--fail", "--noproxy", "*", version, *flags, url]
        return subprocess.run(command, input=data, capture_output=True, check=True).stdout

    curl(f"INSERT INTO {table} FORMAT TSV", "--data-binary", "@-", data=MANY_ROWS)
    assert curl(f"SELECT n FROM {table} ORDER BY n", "--compressed") == MANY_ROWS


def test_neither_a_late_error_nor_a_stop_during_a_query_logs_a_traceback(tmp_path):
    with Node(tmp_path) as node, client_of(node) as http, ThreadPoolExecutor(1) as pool:
        with pytest.raises(httpx.RemoteProtocolError):
            post(http, "SELECT number, throwIf(number = 900000) FROM system.numbers")
        slow = pool.submit(post, http, SLOW, query_id="slow")
        eventually(lambda: is_running(http, "slow"))
        assert node.stop() == 0
        assert (slow.result().status_code, "Traceback" in node.log) == (503, False), node.log
