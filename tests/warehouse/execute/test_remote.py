"""`s3()` and `postgresql()`, against servers that the tests start on loopback."""

import os
import socket
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from tailrace.errors import Denied, TailraceError
from tests.support.installs import installed, run
from tests.support.waiting import eventually
from tests.support.warehouse import Sql, open_executor

POSTGRES = Path(__file__).parents[3] / "scripts" / "postgres"


class Bucket(BaseHTTPRequestHandler):
    """Has one row under every name, and sends `/bucket/away.csv` to another server."""

    def do_GET(self):
        self.server.signatures.append(self.headers.get("Authorization", ""))
        self.send_response(self.server.redirect if "away" in self.path else 200)
        self.send_header("Location", f"http://{self.server.other}/bucket/rows.csv")
        self.send_header("Content-Length", "4")
        self.end_headers()
        self.wfile.write(b"1,2\n" if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def machine_credentials(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "of-the-machine")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")


@pytest.fixture
def buckets():
    """One that is allowed, and one that is not."""
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), Bucket) for _ in range(2)]
    for server in servers:
        server.host, server.signatures = f"127.0.0.1:{server.server_port}", []
        server.other, server.redirect = f"127.0.0.1:{servers[1].server_port}", 307
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield servers
    for server in servers:
        server.shutdown()
        server.server_close()


def allowing(host, folder):
    return open_executor(folder / "data", {"clickhouse.allow.hosts": host})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_s3_signs_only_with_the_statements_key_and_follows_no_redirect(buckets, tmp_path):
    allowed, closed = buckets
    with allowing(allowed.host, tmp_path) as executor:
        sql, url = Sql(executor), f"'http://{allowed.host}/bucket/rows.csv'"
        for rest in ("", ", NOSIGN", ", CSV, 'a Int8, b Int8'", ", format = 'CSV'"):
            assert sql(f"SELECT * FROM s3({url}{rest})") == [(1, 2)]
        assert set(allowed.signatures) == {""}
        assert sql(f"SELECT * FROM s3({url}, 'orchid', 'secret', 'CSV')") == [(1, 2)]
        assert "Credential=orchid/" in allowed.signatures[-1]
        for allowed.redirect in (301, 307):
            with pytest.raises(TailraceError):
                sql(f"SELECT * FROM s3('http://{allowed.host}/bucket/away.csv')")
    assert closed.signatures == []


def test_other_hosts_and_stored_passwords_are_refused(buckets, tmp_path):
    allowed, closed = buckets
    url, login = f"'http://{allowed.host}/bucket/rows.csv'", "'db', 't', 'user', 'password'"
    signed, postgres = f"s3({url}, 'key', 'secret')", f"postgresql('{allowed.host}', {login})"
    refusals = {
        f"SELECT * FROM s3('http://{closed.host}/bucket/rows.csv')": "connections to",
        f"SELECT * FROM postgresql('{closed.host}', {login})": "connections to",
        f"SELECT * FROM postgresql('{allowed.host}|{closed.host}', {login})": "this address",
        f"SELECT * FROM postgresql('{allowed.host}', 'db', 't', 'user', '')": "an empty",
        "SELECT * FROM postgresql(collection)": "these arguments",
        f"SELECT * FROM s3({url}, url = 'http://{closed.host}/b/rows.csv')": "the option url",
        f"SELECT * FROM s3({url}, '', '')": "a secret missing",
        f"SELECT * FROM s3({url}, 'Values', 'a Int8')": "the format Values",
        f"SELECT * FROM s3({url}, 'CSV', 'a String DEFAULT getMacro(b)')": "getMacro",
        f"SELECT * FROM s3({url}) SETTINGS s3_max_redirects = 1": "s3_max_redirects",
        f"CREATE VIEW v AS SELECT * FROM {signed}": "is stored",
        f"CREATE TABLE t AS {postgres}": "is stored",
        f"CREATE TABLE t ON CLUSTER '{{cluster}}' ENGINE = Memory AS SELECT * FROM {postgres}": "is stored",
        f"ALTER TABLE t DELETE WHERE 1 IN (SELECT 1 FROM {postgres})": "is stored",
        f"CREATE DICTIONARY d (a UInt64) PRIMARY KEY a SOURCE(CLICKHOUSE(QUERY $$SELECT 1 FROM {signed}$$)) LAYOUT(FLAT()) LIFETIME(0)": "is stored",
    }
    with allowing(allowed.host, tmp_path) as executor:
        sql = Sql(executor)
        for statement, cause in refusals.items():
            with pytest.raises(Denied, match=cause):
                sql(statement)
        assert allowed.signatures == closed.signatures == []
        [(shown,)] = sql(f"SELECT query FROM system.processes, {signed} AS rows")
        assert "secret" not in shown
        sql(f"CREATE TABLE copied ENGINE = MergeTree ORDER BY () AS SELECT * FROM {signed}")
        assert sql("SELECT * FROM copied") == [(1, 2)]
        assert "secret" not in sql.create_statement("copied")


@pytest.mark.soak
def test_parquet_is_written_to_s3_by_partition_and_read_back(tmp_path):
    create = ["micromamba", "create", "-qy", "-p", "./env", "-c", "conda-forge", "seaweedfs"]
    weed = installed("seaweedfs", create) / "env" / "bin" / "weed"
    ports = {
        f"{service}.port{kind}": free_port()
        for service in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    flags = [f"-{name}={port}" for name, port in ports.items()]
    flags += [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3",
        "-s3.port.iceberg=0",
        f"-dir={tmp_path}",
    ]
    flags += ["-master.volumeSizeLimitMB=16", "-master.telemetry=false"]
    host = f"127.0.0.1:{ports['s3.port']}"

    def has_bucket():
        assert server.poll() is None, "the server has stopped"
        try:
            folder = f"http://127.0.0.1:{ports['filer.port']}/buckets/exports/"
            httpx.post(folder, trust_env=False)
            return httpx.get(f"http://{host}/exports", trust_env=False).status_code == 403
        except httpx.TransportError:
            return False

    with subprocess.Popen([weed, "server", *flags], cwd=tmp_path) as server:
        try:
            eventually(has_bucket)
            with allowing(host, tmp_path) as executor:
                sql, login = Sql(executor), "'of-the-machine', 'secret'"
                files = f"s3('http://{host}/exports/n-{{_partition_id}}.parquet', {login})"
                sql(
                    f"INSERT INTO FUNCTION {files} PARTITION BY n % 2 SELECT number AS n FROM numbers(5)"
                )
                files = files.replace("{_partition_id}", "*")
                sums = sql(f"SELECT _file, sum(n) FROM {files} GROUP BY 1 ORDER BY 1")
                assert sums == [("n-0.parquet", 6), ("n-1.parquet", 4)]
                one = f"s3('http://{host}/exports/one.csv', {login}, 'CSV', 'n Int8')"
                sql(f"INSERT INTO FUNCTION {one} VALUES (7)")
                assert sql(f"SELECT * FROM {one}") == [(7,)]
                with pytest.raises(TailraceError, match="403"):
                    sql(f"SELECT * FROM s3('http://{host}/exports/one.csv')")
        finally:
            server.kill()


@pytest.mark.soak
def test_postgresql_is_written_and_read(tmp_path):
    with tempfile.TemporaryDirectory() as folder:
        port = str(free_port())
        variables = os.environ | {"LOCAL_POSTGRES_PORT": port, "LOCAL_POSTGRES_DIR": folder}
        host = run(POSTGRES, "start", env=variables).strip()
        try:
            psql = ["psql", f"postgresql://postgres:postgres@{host}/postgres", "-Atc"]
            run(*psql, "CREATE TABLE totals (id int PRIMARY KEY, name text, total numeric(9, 2))")
            with allowing(host, tmp_path) as executor:
                sql = Sql(executor)
                totals = f"postgresql('{host}', 'postgres', 'totals', 'postgres', 'postgres')"
                sql(f"INSERT INTO FUNCTION {totals} SELECT 1, 'o''ak', 1.5")
                sql(f"INSERT INTO FUNCTION {totals} VALUES (2, NULL, 2)")
                assert run(*psql, "SELECT * FROM totals ORDER BY id") == "1|o'ak|1.50\n2||2.00\n"
                assert sql(f"SELECT id, name FROM {totals} WHERE total < 2") == [(1, "o'ak")]
                with pytest.raises(TailraceError, match="password authentication failed"):
                    sql(
                        f"SELECT * FROM postgresql('{host}', 'postgres', 'totals', 'postgres', 'x')"
                    )
        finally:
            run(POSTGRES, "stop", env=variables)
