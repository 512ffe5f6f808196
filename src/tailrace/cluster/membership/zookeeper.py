"""A ZooKeeper session whose calls never wait long, under the cluster's own root."""

import logging
import ssl
import threading
import time
from typing import Any, NamedTuple
from urllib.parse import quote

from kazoo.client import KazooClient
from kazoo.exceptions import (
    AuthFailedError,
    BadVersionError,
    KazooException,
    NoAuthError,
    NodeExistsError,
    NoNodeError,
    SessionClosedRequireSaslError,
)
from kazoo.handlers.threading import KazooTimeoutError, SequentialThreadingHandler
from kazoo.protocol.states import KeeperState
from kazoo.retry import KazooRetry
from kazoo.security import make_acl, make_digest_acl

from tailrace.cluster.stored import digest
from tailrace.config import Config
from tailrace.config.cluster import ClusterSettings
from tailrace.errors import ConfigError, Unavailable

_CALL_SECONDS = 3.0
_CONNECT_SECONDS = 20.0
_RETRY_SECONDS = 0.1
_RESTART_SECONDS = 1.0
_DECLINED = (NoNodeError, NodeExistsError, BadVersionError)
_LOGIN_ERRORS = (AuthFailedError, NoAuthError, SessionClosedRequireSaslError)

# It warns of every attempt to reconnect. Whoever needs ZooKeeper says once that it is down.
logging.getLogger("kazoo").setLevel(logging.ERROR)


class _Refused(Unavailable):
    """One side does not accept the other, so waiting will not help."""


class _Handler(SequentialThreadingHandler):  # type: ignore[misc]
    """Keeps the reason why the last connection failed, which kazoo only logs."""

    failure: OSError | None = None

    def create_connection(self, *arguments: Any, **options: Any) -> Any:
        try:
            connection = super().create_connection(*arguments, **options)
        except OSError as error:
            self.failure = error
            raise
        self.failure = None
        return connection


class Znode(NamedTuple):
    data: bytes
    version: int
    mine: bool
    """Whether it ends with this session."""


class ZooKeeper:
    """Thread-safe. Calls raise `Unavailable` while there is no connection."""

    def __init__(self, config: Config, identity: str, *, required: bool) -> None:
        """`identity` is the command topic's, so that a cluster made anew inherits nothing.

        Unless it is `required`, a ZooKeeper that is down is connected to when it is back.
        """
        self.changed = threading.Event()
        """Set when a watched znode or the connection changes."""
        self.session_seconds = config.cluster.session_timeout_ms / 1000
        self._last_connected = time.monotonic()
        self._hosts = config.node.zookeeper
        # Under a chroot of the client's own, the chroot's missing parents could not be made.
        self._servers, _, chroot = self._hosts.partition("/")
        cluster = f"{quote(config.node.service_id, safe='')}-{digest(identity)}"
        self._root = "/" + "/".join([*filter(None, chroot.split("/")), "tailrace", cluster])
        self._options = _tls_options(config.cluster) | _login_options(config.cluster)
        self._restarting = threading.Lock()
        self._closed = False
        self._start()
        try:
            self._await_first_answer(_CONNECT_SECONDS if required else _CALL_SECONDS)
        except Unavailable:
            if required:
                self.close()
                raise

    def _start(self) -> None:
        retry, handler = KazooRetry(max_tries=-1, delay=0.1, max_delay=1), _Handler()
        try:
            client = KazooClient(
                self._servers,
                self.session_seconds,
                connection_retry=retry,
                handler=handler,
                **self._options,
            )
        except (ValueError, KazooException) as error:
            raise ConfigError(f"zookeeper: {self._hosts!r} is not host:port: {error}") from None
        client.add_listener(self._notice)
        client.start_async()
        self._client, self._handler, self._started = client, handler, time.monotonic()

    def _await_first_answer(self, seconds: float) -> None:
        """ZooKeeper refuses a login only once it is asked for something."""
        deadline = time.monotonic() + seconds
        while True:
            self.changed.clear()
            try:
                self._call("get", self._root)
                return
            except Unavailable as error:
                if isinstance(error, _Refused) or time.monotonic() > deadline:
                    raise
            self.changed.wait(_RETRY_SECONDS)

    def _restart_if_ended(self) -> None:
        """kazoo's connection loop ends for good at a refused login, or at an error that it did
        not expect, such as an answer that is not ZooKeeper's."""
        with self._restarting:
            ended = self._client.client_state in (KeeperState.CLOSED, KeeperState.AUTH_FAILED)
            if ended and not self._closed and time.monotonic() > self._started + _RESTART_SECONDS:
                _end(self._client)
                self._start()

    def read(self, path: str, *, watch: bool = False) -> Znode | None:
        watcher = self._notice if watch else None
        if not (found := self._call("get", self._place(path), watcher)):
            return None
        data, stat = found
        session, _ = self._client.client_id or (None, None)
        return Znode(data, stat.version, stat.ephemeralOwner == session)

    def children(self, path: str) -> list[str]:
        """Also watches for the next change."""
        names: list[str] | None = self._call("get_children", self._place(path), self._notice)
        return names or []

    def create(self, path: str, data: bytes = b"", *, ephemeral: bool = False) -> bool:
        """False if it exists."""
        options = {"ephemeral": ephemeral, "makepath": True}
        if own := self._options.get("default_acl"):
            # Clusters with other logins make their roots beside this one.
            shared = [*own, make_acl("world", "anyone", read=True, create=True)]
            self._call("ensure_path", self._root.rpartition("/")[0], acl=shared)
        return self._call("create", self._place(path), data, **options) is not None

    def replace(self, path: str, data: bytes, old: Znode | None) -> bool:
        """False unless it is still as `old` found it."""
        if old is None:
            return self.create(path, data)
        return self._call("set", self._place(path), data, old.version) is not None

    def delete(self, path: str) -> None:
        self._call("delete", self._place(path))

    def close(self) -> None:
        """Ends the session, so that others need not wait for it to expire."""
        with self._restarting:
            self._closed = True
        _end(self._client).join(_CALL_SECONDS)

    def _place(self, path: str) -> str:
        return f"{self._root}/{path}"

    def _notice(self, _: object) -> None:
        self.changed.set()

    def _call(self, method: str, *arguments: object, **options: object) -> Any:
        if not self._client.connected:
            refused = self._client.client_state == KeeperState.AUTH_FAILED
            failure = AuthFailedError() if refused else self._handler.failure
            self._restart_if_ended()
            if time.monotonic() > self._last_connected + self.session_seconds:
                # A server that has lost its data hangs up on any client that has seen more than
                # it has, and so never says that the session is over.
                self._client.last_zxid = 0
            raise self._down(failure)
        self._last_connected = time.monotonic()
        try:
            asked = getattr(self._client, f"{method}_async")(*arguments, **options)
            return asked.get(timeout=_CALL_SECONDS)
        except _DECLINED:
            return None
        except (KazooException, KazooTimeoutError) as error:
            raise self._down(error) from None

    def _down(self, cause: Exception | None) -> Unavailable:
        where = f"ZooKeeper at {self._hosts}"
        if isinstance(cause, _LOGIN_ERRORS):
            refusal = "refuses the login" if "auth_data" in self._options else "needs a login"
            return _Refused(f"{where} {refusal}", hint="check cluster.zookeeper.login")
        if isinstance(cause, ssl.SSLCertVerificationError):
            message = f"the certificate of {where} is not trusted: {cause.verify_message}"
            return _Refused(message, hint="check its host name, and cluster.zookeeper.tls.ca")
        message = f"cannot reach {where}" + (
            f": {str(cause) or type(cause).__name__}" * bool(cause)
        )
        hung_up = cause is None or isinstance(cause, ssl.SSLError)
        hint = "if it is up, it may want TLS, no TLS or a certificate: see cluster.zookeeper.tls"
        return Unavailable(message, hint=hint if hung_up else None)


def _end(client: KazooClient) -> threading.Thread:
    def end() -> None:
        client.stop()
        client.close()

    ending = threading.Thread(target=end, name="zookeeper-close", daemon=True)
    ending.start()
    return ending


def _login_options(settings: ClusterSettings) -> dict[str, Any]:
    if not (login := settings.zookeeper_login):
        return {}
    user, _, password = login.partition(":")
    if not user or not password:
        raise ConfigError("cluster.zookeeper.login must be user:password")
    own = make_digest_acl(user, password, all=True)
    return {"auth_data": [("digest", login)], "default_acl": [own]}


def _tls_options(settings: ClusterSettings) -> dict[str, Any]:
    ca, chain, key = settings.zookeeper_ca, settings.zookeeper_certificate, settings.zookeeper_key
    if not settings.zookeeper_tls:
        if ca or chain or key:
            raise ConfigError(
                "the files of cluster.zookeeper.tls need cluster.zookeeper.tls.enable"
            )
        return {}
    if bool(chain) != bool(key):
        raise ConfigError("cluster.zookeeper.tls.certificate and its key go together")
    try:
        # kazoo reads them as it connects, where a mistake would look like an outage.
        context = ssl.create_default_context(cafile=ca)
        if chain:
            context.load_cert_chain(chain, key, password="")
    except OSError as error:
        raise ConfigError(f"the files of cluster.zookeeper.tls cannot be used: {error}") from None
    return {"use_ssl": True, "check_hostname": True, "ca": ca, "certfile": chain, "keyfile": key}
