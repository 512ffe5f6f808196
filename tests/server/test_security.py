"""Users, TLS and the checks on origins, against nodes that these tests start."""

import json
import ssl
import subprocess
from contextlib import nullcontext

import httpx
import pytest
from websockets.exceptions import InvalidStatus

import tailrace
from tailrace.config.loading import load
from tailrace.config.server import ServerSettings
from tailrace.errors import ConfigError, Denied, Unavailable
from tailrace.server.ports import check_tls
from tests.support.doors import http, websocket
from tests.support.node import Node, run_tailrace

ADMIN, READER = ("root", "pä:ss word"), ("viewer", "other")
SHOW = {"ksql": "SHOW STREAMS;"}
CREATE = "CREATE STREAM s (a INT) WITH (KAFKA_TOPIC='s', VALUE_FORMAT='JSON', PARTITIONS=1);"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """Self-signed, and only for the address 127.0.0.1."""
    path = tmp_path_factory.mktemp("tls") / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=node"
    command += " -addext subjectAltName=IP:127.0.0.1"
    files = ["-out", path, "-keyout", path.with_name("key.pem")]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    return path


@pytest.fixture(scope="module")
def trust(certificate):
    return lambda: ssl.create_default_context(cafile=certificate)


@pytest.fixture(scope="module")
def secured(tmp_path_factory, certificate):
    settings = {"tls.certificate": certificate, "tls.key": certificate.with_name("key.pem")}
    settings |= {"allow.hosts": "db.test", "allow.origins": "https://app.test"}
    for (name, password), role in [(ADMIN, "admin"), (READER, "read-only")]:
        hashed = run_tailrace("hash-password", input=password + "\n").stdout.strip()
        settings |= {f"users.{name}.password": hashed, f"users.{name}.role": role}
    with Node(tmp_path_factory.mktemp("secured"), settings) as node:
        with node.connect(user=ADMIN[0], password=ADMIN[1], ca_file=certificate) as connection:
            connection.execute(CREATE + "INSERT INTO s VALUES (7);")
        yield node


@pytest.fixture
def client(secured, trust):
    with http(secured, verify=trust()) as client:
        yield client


@pytest.mark.parametrize("auth", [None, (ADMIN[0], READER[1]), ("nobody", ADMIN[1])])
def test_both_ports_refuse_a_missing_or_wrong_login(secured, client, auth):
    response = client.post("/ksql", json=SHOW, auth=auth)
    assert (response.status_code, response.json()["error_code"]) == (401, 40100)
    assert response.headers["www-authenticate"].startswith("Basic ")
    response = client.post(secured.clickhouse_url, content="SELECT 1", auth=auth)
    assert (response.status_code, response.headers["x-clickhouse-exception-code"]) == (401, "516")


def test_only_health_checks_need_no_login(secured, client):
    assert client.get("/healthcheck").status_code == 200
    assert client.get(secured.clickhouse_url + "/ping").text == "Ok.\n"
    assert client.get(secured.clickhouse_url, params={"query": "SELECT 1"}).status_code == 401
    for path in ("/info", "/query", "/query-stream", "/inserts-stream", "/api/v1/sql", "/ui"):
        assert client.post(path).status_code == 401


@pytest.mark.parametrize(
    "login",
    [
        {"auth": READER},
        {"headers": {"x-clickhouse-user": READER[0], "x-clickhouse-key": READER[1]}},
        {"params": {"user": ADMIN[0], "password": ADMIN[1]}},
    ],
)
def test_the_clickhouse_port_takes_each_of_its_ways_to_log_in(secured, client, login):
    assert client.post(secured.clickhouse_url, content="SELECT 1", **login).text == "1\n"


def test_a_read_only_user_reads_but_writes_by_no_door(secured, client, certificate):
    with secured.connect(user=READER[0], password=READER[1], ca_file=certificate) as connection:
        for sql in ("DROP STREAM s;", "INSERT INTO s VALUES (1);", "CREATE DATABASE d;"):
            with pytest.raises(Denied):
                connection.execute(sql)
        with pytest.raises(Denied):
            connection.produce("s", ["{}"])
        refused = [
            client.post("/ksql", json={"ksql": "DROP STREAM s;"}, auth=READER),
            client.post("/inserts-stream", content='{"target": "s"}\n{"a": 1}', auth=READER),
            client.post(secured.clickhouse_url, content="CREATE DATABASE d", auth=READER),
        ]
        assert [response.status_code for response in refused] == [403] * 3
        assert connection.query("SELECT a FROM s;").rows == [(7,)]


def test_no_hash_shows_among_the_properties(client):
    listed = client.post("/ksql", json={"ksql": "SHOW PROPERTIES;"}, auth=ADMIN)
    assert "users.root.password" in listed.text
    assert "scrypt" not in listed.text


def test_tls_carries_http2_and_websockets(secured, trust):
    with http(secured, "2", verify=trust(), auth=READER) as client:
        assert client.get("/info").http_version == "HTTP/2"
        login = {"authorization": client.get("/info").request.headers["authorization"]}
    with websocket(secured, "SELECT a FROM s;", ssl=trust(), additional_headers=login) as socket:
        assert [json.loads(message) for message in socket][1:] == [{"row": {"columns": [7]}}]
    with pytest.raises(InvalidStatus, match="401"):
        websocket(secured, "SELECT a FROM s;", ssl=trust())


def test_an_encrypted_key_is_refused_by_name(certificate, tmp_path):
    command = ["openssl", "pkey", "-aes128", "-passout", "pass:secret", "-out", tmp_path / "key"]
    subprocess.run([*command, "-in", certificate.with_name("key.pem")], check=True)
    with pytest.raises(ConfigError, match="key is encrypted"):
        check_tls(ServerSettings(tls_certificate=certificate, tls_key=tmp_path / "key"))


def test_tls_leaves_no_plain_door(secured):
    for url in (secured.url + "/healthcheck", secured.clickhouse_url + "/ping"):
        with pytest.raises(httpx.TransportError):
            httpx.get(url.replace("https", "http"), trust_env=False, timeout=60)


def test_the_client_refuses_an_untrusted_certificate_and_a_wrong_host_name(secured, certificate):
    with secured.connect() as connection, pytest.raises(Unavailable, match=r"self.signed"):
        connection.execute("SELECT 1;")
    misnamed = tailrace.connect(secured.url.replace("127.0.0.1", "localhost"), ca_file=certificate)
    with misnamed, pytest.raises(Unavailable, match="Hostname mismatch"):
        misnamed.execute("SELECT 1;")


def test_the_command_line_logs_in(secured, certificate):
    flags = ["sql", "--url", secured.url, "--ca-file", certificate, "--user", READER[0]]
    flags += ["--output", "csv", "-e", "SELECT a FROM s;"]
    assert run_tailrace(*flags, TAILRACE_PASSWORD=READER[1]).stdout == "A\n7\n"
    refused = run_tailrace(*flags, TAILRACE_PASSWORD="wrong")
    assert refused.returncode == 1
    assert refused.stderr == "error: the user name or the password is wrong\n"


def test_an_operator_can_allow_a_host_name_and_an_origin(client):
    headers = {"host": "db.test:8088", "origin": "https://app.test"}
    preflight = client.options("/ksql", headers=headers)
    response = client.post("/ksql", json=SHOW, headers=headers, auth=READER)
    assert (preflight.status_code, response.status_code) == (204, 200)
    for each in (preflight, response):
        assert each.headers["access-control-allow-origin"] == "https://app.test"


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://other.test"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"host": "rebound.test"},
        {"host": "rebound.test", "origin": "http://rebound.test"},
        {"sec-fetch-site": "cross-site", "sec-fetch-mode": "no-cors"},
        {"sec-fetch-site": "same-site", "sec-fetch-mode": "navigate"},
    ],
)
def test_a_page_from_another_origin_or_host_name_runs_nothing(node, headers):
    with http(node, headers=headers) as client:
        refused = [client.post(path, json=SHOW) for path in ("/ksql", "/query", "/api/v1/sql")]
        refused.append(client.get(node.clickhouse_url, params={"query": "SELECT 1"}))
    assert [response.status_code for response in refused] == [403] * 4


def test_a_page_from_another_origin_opens_no_websocket(node):
    with pytest.raises(InvalidStatus, match="403"):
        websocket(node, "SHOW STREAMS;", origin="http://other.test")


def test_the_nodes_own_pages_and_links_to_them_work(node):
    with http(node) as client:
        assert client.post("/ksql", json=SHOW, headers={"origin": node.url}).status_code == 200
        link = {"sec-fetch-site": "cross-site", "sec-fetch-mode": "navigate", "host": "localhost"}
        assert client.get("/info", headers=link).status_code == 200


def test_a_ping_without_a_login_cannot_carry_a_statement(secured, client):
    for path in ("/", "/ping"):
        response = client.request("GET", secured.clickhouse_url + path, content="SELECT 42")
        assert response.text == "Ok.\n"


@pytest.mark.parametrize(
    ("kind", "usable"),
    [
        ("ec -pkeyopt ec_paramgen_curve:P-256", True),
        ("ec -pkeyopt ec_paramgen_curve:P-384", True),
        ("ed25519", True),
        ("rsa:2048", True),
        ("ec -pkeyopt ec_paramgen_curve:P-521", False),
        ("ed448", False),
        ("rsa:2560", False),
    ],
)
def test_a_key_that_the_server_cannot_use_is_refused_by_name(tmp_path, kind, usable):
    files = {"tls.certificate": tmp_path / "chain.pem", "tls.key": tmp_path / "key.pem"}
    command = f"openssl req -x509 -nodes -subj /CN=node -newkey {kind}".split()
    command += ["-out", files["tls.certificate"], "-keyout", files["tls.key"]]
    subprocess.run(command, check=True, capture_output=True)
    refusal = pytest.raises(ConfigError, match=r"key\.pem is a kind of key that TLS cannot use")
    with nullcontext() if usable else refusal:
        check_tls(load(files, environment={}).server)
