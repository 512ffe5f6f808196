"""A session's way to ZooKeeper and back: TLS, logins and outages."""

import shutil
import subprocess
from contextlib import closing, suppress
from secrets import token_hex

import pytest

from tailrace.cluster.membership import zookeeper as module
from tailrace.cluster.membership.zookeeper import ZooKeeper
from tailrace.config.loading import load
from tailrace.errors import ConfigError, Unavailable
from tests.support.servers import Server
from tests.support.waiting import eventually


def test_a_server_that_has_lost_its_data_is_connected_to_again(tmp_path):
    with Server("zookeeper", tmp_path) as server:
        settings = {"zookeeper": server.address, "cluster.session.timeout.ms": 1000}
        with closing(ZooKeeper(load(settings, environment={}), "id", required=True)) as session:

            def creates():
                with suppress(Unavailable):
                    return session.create("mark")

            assert creates()
            server.stop()
            shutil.rmtree(tmp_path / "data")
            server.start()
            eventually(creates)


def test_a_chroot_is_made_with_its_parents(zookeeper):
    config = load({"zookeeper": f"{zookeeper}/apps-{token_hex(4)}/prod"}, environment={})
    with closing(ZooKeeper(config, "id", required=True)) as session:
        assert session.create("mark", b"here")
        assert session.read("mark").data == b"here"


def connect(address, identity="id", *, required=True, **settings):
    given = {f"cluster.zookeeper.{key.replace('_', '.')}": value for key, value in settings.items()}
    config = load({"zookeeper": address} | given, environment={})
    return closing(ZooKeeper(config, identity, required=required))


def test_only_the_login_that_made_a_cluster_can_use_it(zookeeper):
    address = f"{zookeeper}/{token_hex(4)}"
    with connect(address, login="ada:se:cret") as session:
        assert session.create("a/mark", b"here")
        with connect(address, "another cluster", login="bob:other") as neighbour:
            assert neighbour.create("a/mark")
        with connect(address, login="ada:se:cret") as peer:
            assert peer.read("a/mark").data == b"here"
    with pytest.raises(Unavailable, match="refuses the login") as refusal:
        connect(address, login="ada:guess")
    assert "guess" not in str(refusal.value)
    with pytest.raises(Unavailable, match="needs a login"):
        connect(address)
    # A node that has worked before starts all the same, and says why it cannot lead.
    with connect(address, required=False) as session:
        for attempt in (session.read, session.children, session.create, session.delete):
            with pytest.raises(Unavailable, match="needs a login"):
                attempt("a/mark")


def test_a_connection_loop_that_has_died_is_started_again(zookeeper, monkeypatch):
    def fail(*_):
        raise RuntimeError("an answer that kazoo does not expect")

    def creates():
        with suppress(Unavailable):
            return session.create(token_hex(4))

    monkeypatch.setattr("threading.excepthook", lambda _: None)
    with connect(f"{zookeeper}/{token_hex(4)}") as session:
        session._client._connection._read_socket = fail
        with pytest.raises(Unavailable):
            session.read("mark")
        eventually(creates)


def test_tls_is_verified_both_ways_and_a_login_can_be_required(tmp_path, monkeypatch):
    certificate, key, both = (tmp_path / name for name in ("own.pem", "own.key", "both.pem"))
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    files = ["subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    both.write_text(key.read_text() + certificate.read_text())
    server = Server("zookeeper", tmp_path)
    address = f"127.0.0.1:{server.port + 1}"
    (tmp_path / "extra.cfg").write_text(f"""
        secureClientPortAddress=127.0.0.1
        secureClientPort={server.port + 1}
        serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory
        ssl.keyStore.location={both}
        ssl.trustStore.location={certificate}
        enforce.auth.enabled=true
        enforce.auth.schemes=digest""")
    anonymous = {"tls_enable": True, "tls_ca": certificate, "login": "ada:secret"}
    right = anonymous | {"tls_certificate": certificate, "tls_key": key}
    with server:
        with connect(address, **right) as session:
            assert session.create("mark", b"x" * 100_000)
            assert len(session.read("mark").data) == 100_000
        for where, settings, message in [
            (address, right | {"login": ""}, "needs a login"),
            (address, right | {"tls_ca": ""}, "not trusted: self.signed"),
            (f"localhost:{server.port + 1}", right, "not trusted: Hostname mismatch"),
        ]:
            with pytest.raises(Unavailable, match=message):
                connect(where, **settings)
        monkeypatch.setattr(module, "_CONNECT_SECONDS", 0.3)
        for settings in (anonymous, {}):
            with pytest.raises(Unavailable, match="cannot reach"):
                connect(address, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"login": "ada"}, "must be user:password"),
        ({"tls_ca": "ca.pem"}, r"need cluster.zookeeper.tls.enable"),
        ({"tls_enable": True, "tls_ca": "missing.pem"}, "cannot be used"),
        ({"tls_enable": True, "tls_key": "own.key"}, "go together"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(zookeeper, settings, message):
    with pytest.raises(ConfigError, match=message):
        connect(zookeeper, **settings)
