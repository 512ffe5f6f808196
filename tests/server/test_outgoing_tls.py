"""What a node connects to must prove who it is. Each server here is the test's own."""

import socket
import ssl
import subprocess
from contextlib import closing, contextmanager, suppress
from threading import Event, Thread

import pytest

from tailrace.errors import Unavailable
from tailrace.formats.registry.http import HttpRegistry
from tailrace.log.opening import open_brokers
from tests.support.waiting import DEADLINE, eventually

NO_SCHEMA = b'HTTP/1.0 404 Not Found\r\nContent-Length: 21\r\n\r\n{"error_code": 40403}'


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Self-signed, with their keys: for the loopback address, and for a name that is not ours."""
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    for name, subject in (("right", "IP:127.0.0.1"), ("misnamed", "DNS:other.test")):
        files = ["-out", folder / f"{name}.pem", "-keyout", folder / f"{name}.key"]
        arguments = [*command.split(), "-addext", f"subjectAltName={subject}", *files]
        subprocess.run(arguments, check=True, capture_output=True)
    return folder


@contextmanager
def listening(certificate, answer=b""):
    """Gives its address, and an event that is set once a client has sent it a request."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    asked = Event()

    def serve():
        with suppress(OSError):
            while True:
                plain, _ = server.accept()
                plain.settimeout(DEADLINE)
                with suppress(OSError), context.wrap_socket(plain, server_side=True) as secured:
                    if secured.recv(65536):
                        asked.set()
                        secured.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as server:
        Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}", asked
        server.shutdown(socket.SHUT_RDWR)


CASES = pytest.mark.parametrize(
    ("name", "trusted", "passes"),
    [("right", True, True), ("right", False, False), ("misnamed", True, False)],
)


@CASES
def test_schema_registry_is_verified(certificates, monkeypatch, name, trusted, passes):
    certificate = certificates / f"{name}.pem"
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with (
        listening(certificate, NO_SCHEMA) as (address, asked),
        closing(HttpRegistry(f"https://{address}", "user:secret")) as registry,
    ):
        if passes:
            assert registry.by_id(1) is None
        else:
            with pytest.raises(Unavailable, match="mismatch" if trusted else r"self.signed"):
                registry.by_id(1)
        assert asked.is_set() == passes


@CASES
def test_kafka_is_verified(certificates, caplog, name, trusted, passes):
    certificate = certificates / f"{name}.pem"
    options = {"security.protocol": "ssl"}
    options |= {"ssl.ca.location": str(certificate)} if trusted else {}
    with (
        listening(certificate) as (address, asked),
        closing(open_brokers(address, options)) as log,
        closing(log.consumer()) as consumer,
    ):

        def has_settled():
            with suppress(Unavailable):
                consumer.poll(1, 0.05)
            return asked.is_set() or "certificate verify failed" in caplog.text

        eventually(has_settled)
        assert asked.is_set() == passes
