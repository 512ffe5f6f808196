"""The other nodes, as this one sees them: who they are, and calls to and from them.

Each process makes a random token and publishes only its hash, with its heartbeats. So there is no
secret to hand out, and only someone who may write the cluster's topics can pass for a node.
"""

import secrets
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from hashlib import sha256
from threading import Lock
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from tailrace.cluster.membership.members import Members, NodeName
from tailrace.config import Config
from tailrace.errors import ConfigError, NotFound, TailraceError, Unavailable
from tailrace.log import Log

if TYPE_CHECKING:
    from tailrace.cluster.rpc.transport import Transport

Handler = Callable[[bytes], Iterator[bytes]]

_IN_TOUCH = "in-touch"
_VERDICT_SECONDS = 1.0
_PROBE_SECONDS = 0.25


class Network:
    """Thread-safe."""

    def __init__(self, config: Config, log: Log, lags: Callable[[], dict[str, int]] = dict) -> None:
        self._config = config
        self._scheme = "https" if config.server.tls_certificate else "http"
        self._listener = _checked_listener(config.cluster.advertised_listener, self._scheme)
        self._trust = _trust(config)
        self._token = secrets.token_urlsafe(32)
        self._handlers: dict[str, Handler] = {}
        self._failures: dict[NodeName, float] = {}
        self._transport: Transport | None = None
        self._lock = Lock()
        self._closed = False
        self.members = Members(config, log, _hash(self._token.encode()), lags)
        self.node = self.members.node
        self._verdict = (0.0, "")
        """Until when it holds, and why this node may be behind."""
        self._asking = Lock()
        self.serve(_IN_TOUCH, lambda _: iter([b"1" if self.members.in_touch else b"0"]))

    def advertise(self, ksql_port: int, clickhouse_port: int) -> None:
        """Tells the others that this node's ports are open."""
        host = self._config.server.host
        if host in ("0.0.0.0", "::"):
            host = socket.getfqdn() if self._config.node.bootstrap_servers else "localhost"
        own = f"{self._scheme}://{f'[{host}]' if ':' in host else host}:{ksql_port}"
        self.members.advertise(self._listener or own, clickhouse_port)

    def alive(self) -> list[NodeName]:
        """Every node that was serving before the call, and this one."""
        self.members.catch_up()
        return [member.node for member in self.members.known() if member.alive]

    def shards(self) -> list[int]:
        """Those with a replica that was not retired, alive or not."""
        self.members.catch_up()
        return sorted({member.node.shard for member in self.members.known()})

    def in_touch(self) -> bool:
        """False while this node is cut off from Kafka, and once another process has its name."""
        return self.members.in_touch and not self.members.displaced

    def require_fresh(self) -> None:
        """Raises once this node has long been cut off from Kafka, unless all the others are too."""
        if not self.members.is_stale:
            return
        with self._asking:
            if time.monotonic() > self._verdict[0]:
                why = self._why_behind()
                self._verdict = time.monotonic() + _VERDICT_SECONDS, why
        if why := self._verdict[1]:
            raise Unavailable(
                f"this node has long been cut off from Kafka, and {why}, so its rows may be old",
                hint="ask another node, or raise cluster.max.staleness.ms",
            )

    def _why_behind(self) -> str:
        for member in self.members.known():
            try:
                if b"1" in list(self.fetch(member.node, _IN_TOUCH, b"")):
                    return f"{member.node} is not"
            except TailraceError:
                if member.alive:
                    return f"from {member.node}"
        return ""

    def has_crashed(self, node: NodeName) -> bool:
        """Whether its heartbeat is late and its machine says that nothing listens on its port."""
        if node == self.node or not self.members.is_late(node):
            return False
        try:
            url = urlsplit(self._url_of(node))
            socket.create_connection((url.hostname, url.port or 0), _PROBE_SECONDS).close()
        except (OSError, Unavailable) as error:
            return isinstance(error, ConnectionRefusedError)
        return False

    def failed_lately(self, node: NodeName) -> bool:
        """Whether a call found it unreachable, so that another choice is likely to be quicker."""
        return time.monotonic() < self._failures.get(node, 0)

    def serve(self, route: str, handler: Handler) -> None:
        self._handlers[route] = handler

    def admits(self, token: bytes) -> bool:
        token_hash = _hash(token)
        return any(member.presence.token_hash == token_hash for member in self.members.known())

    def answer(self, route: str, request: bytes) -> Iterator[bytes]:
        if route not in self._handlers:
            raise NotFound(f"{self.node} does not serve {route!r}")
        return self._handlers[route](request)

    def fetch(self, node: NodeName, route: str, request: bytes) -> Iterator[bytes]:
        """What the node's handler yields, and empty pieces while it is busy."""
        if node == self.node:
            yield from self.answer(route, request)
            return
        try:
            yield from self._connected().call(self._url_of(node), route, request)
        except Unavailable:
            self._failures[node] = time.monotonic() + self._config.cluster.session_timeout_ms / 1000
            raise

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._transport:
            self._transport.close()
        self.members.close()

    def _url_of(self, node: NodeName) -> str:
        presence = next((m.presence for m in self.members.known() if m.node == node), None)
        if not presence or not presence.url or presence.left:
            raise Unavailable("it has stopped" if presence and presence.left else "it is not ready")
        if urlsplit(presence.url).scheme != self._scheme:
            raise Unavailable(f"it is at {presence.url}, and all nodes or none must use TLS")
        return presence.url

    def _connected(self) -> "Transport":
        with self._lock:
            if self._closed:
                raise Unavailable("this node is stopping")
            if self._transport is None:
                # A node that calls no other is spared the HTTP client's memory and thread.
                from tailrace.cluster.rpc.transport import Transport

                timeout = self._config.cluster.session_timeout_ms / 1000
                self._transport = Transport(self._token, self._trust, timeout)
            return self._transport


def _hash(token: bytes) -> str:
    return sha256(token).hexdigest()


def _checked_listener(url: str, scheme: str) -> str:
    try:
        parts = urlsplit(url.rstrip("/"))
        plain = parts.hostname and parts.port and parts.geturl() == f"{scheme}://{parts.netloc}"
    except ValueError:
        plain = False
    if url and (not plain or "@" in url):
        raise ConfigError(f"ksql.advertised.listener must look like {scheme}://host:8088")
    return url.rstrip("/")


def _trust(config: Config) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    own, authority = config.server.tls_certificate, config.cluster.tls_ca
    if own is None:
        return context
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if authority is None:
        context.load_default_certs()
    try:
        context.load_verify_locations(authority or own)
    except OSError as error:
        raise ConfigError(f"cannot read certificates from {authority or own}: {error}") from None
    return context
