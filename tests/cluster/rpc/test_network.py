"""Calls from one node to another: over TLS, past the access control, and only for nodes."""

import itertools
import ssl
import subprocess
import threading
from contextlib import closing

import httpx
import pytest

from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.rpc.network import Network
from tailrace.config.loading import load
from tailrace.errors import ConfigError, NotFound, Unavailable
from tailrace.log import open_log
from tailrace.server.node import running
from tailrace.server.users import hash_password
from tests.conftest import Names
from tests.support.waiting import DEADLINE, eventually

SERVER = NodeName(1, "server")
MIB = 1 << 20


def self_signed(folder):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=node"
    command += " -addext subjectAltName=IP:127.0.0.1"
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    subprocess.run(
        [*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    return {"tls.certificate": certificate, "tls.key": key}


@pytest.fixture(scope="module")
def settings(tmp_path_factory, kafka):
    folder = tmp_path_factory.mktemp("network")
    service = {
        "bootstrap.servers": kafka,
        "ksql.service.id": Names()("service"),
        "data.dir": folder,
    }
    return service | self_signed(folder)


@pytest.fixture(scope="module")
def server(settings):
    own = {"replica": SERVER.replica, "ksql.port": 0, "clickhouse.port": 0}
    users = {"users.ada.password": hash_password("secret"), "users.ada.role": "admin"}
    with running(load(settings | own | users)) as node:
        node.engine.peers.serve("echo", lambda request: iter([request, request]))
        yield node


@pytest.fixture
def caller(server, settings, unique):
    opened = []

    def caller(changes=None):
        chosen = settings | {"replica": unique("caller")} | (changes or {})
        config = load({key: value for key, value in chosen.items() if value})
        log = open_log(config.node)
        opened.extend([log, network := Network(config, log)])
        return network

    yield caller
    for each in reversed(opened):
        each.close()


def pieces(network, route, request=b""):
    return list(filter(None, network.fetch(SERVER, route, request)))


def test_a_node_needs_no_password_and_gets_the_pieces_as_they_were_given(caller):
    large = bytes(range(256)) * 5000
    assert pieces(caller(), "echo", large) == [large, large]


@pytest.mark.parametrize(
    "login", [{}, {"auth": ("ada", "secret")}, {"headers": {"authorization": "Bearer x"}}]
)
def test_nobody_else_may_call(server, settings, login):
    trust = ssl.create_default_context(cafile=settings["tls.certificate"])
    answer = httpx.post(
        f"{server.ksql_url}/internal/v1/echo", content=b"x", verify=trust, trust_env=False, **login
    )
    assert (answer.status_code, answer.text) == (
        403,
        "only the nodes of this cluster may call this route\n",
    )


def test_certificates_are_checked_and_tls_is_never_dropped(caller, settings, tmp_path):
    other = self_signed(tmp_path)
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        pieces(caller(other), "echo")
    assert pieces(
        caller(other | {"cluster.tls.ca": settings["tls.certificate"]}), "echo", b"x"
    ) == [b"x", b"x"]
    with pytest.raises(Unavailable, match="all nodes or none must use TLS"):
        pieces(caller(dict.fromkeys(other)), "echo")


def test_an_error_half_way_keeps_its_kind_and_words(server, caller):
    def failing(_):
        yield b"first"
        raise NotFound("no such thing", hint="look elsewhere")

    server.engine.peers.serve("failing", failing)
    answer = filter(None, caller().fetch(SERVER, "failing", b""))
    assert next(answer) == b"first"
    with pytest.raises(NotFound, match="no such thing\nhint: look elsewhere"):
        next(answer)


def test_a_busy_node_sends_keepalives(server, caller):
    kept_alive = threading.Event()

    def slow(_):
        assert kept_alive.wait(DEADLINE)
        yield b"done"

    server.engine.peers.serve("slow", slow)
    answer = caller().fetch(SERVER, "slow", b"")
    assert next(answer) == b""
    kept_alive.set()
    assert b"".join(answer) == b"done"


def test_a_slow_caller_holds_its_handler_back_and_ends_it_by_leaving(server, caller):
    given, closed = itertools.count(), threading.Event()

    def endless(_):
        try:
            for _ in given:
                yield bytes(MIB)
        finally:
            closed.set()

    server.engine.peers.serve("endless", endless)
    network = caller()
    with closing(network.fetch(SERVER, "endless", b"")) as answer:
        eventually(lambda: next(answer))
        for _ in range(200):
            assert pieces(network, "echo", b"x") == [b"x", b"x"]
    assert closed.wait(DEADLINE)
    assert next(given) < 64


@pytest.mark.parametrize(
    "url", ["node:8088", "http://node", "https://node:8088", "http://a@node:1", "http://node:1/x"]
)
def test_an_advertised_address_must_be_a_plain_url_of_the_ports_scheme(tmp_path, url):
    config = load({"data.dir": tmp_path, "ksql.advertised.listener": url})
    with (
        closing(open_log(config.node)) as log,
        pytest.raises(ConfigError, match="must look like http://"),
    ):
        Network(config, log)


def test_the_advertised_address_is_the_one_that_others_learn(server, caller):
    network = caller({"ksql.advertised.listener": "https://127.0.0.1:1/"})
    network.advertise(8088, 8123)
    server.engine.peers.members.catch_up()
    urls = {member.node: member.presence.url for member in server.engine.peers.members.known()}
    assert urls[network.node] == "https://127.0.0.1:1"
