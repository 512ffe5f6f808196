"""A ZooKeeper session whose calls never wait long, under the cluster's own root."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote

from kazoo.client import KazooClient
from kazoo.exceptions import BadVersionError, KazooException, NodeExistsError, NoNodeError
from kazoo.handlers.threading import KazooTimeoutError
from kazoo.retry import KazooRetry

from tailrace.cluster.stored import digest
from tailrace.config import Config
from tailrace.errors import ConfigError, Unavailable

_CALL_SECONDS = 3.0
_CONNECT_SECONDS = 20.0
_REFUSED = (NoNodeError, NodeExistsError, BadVersionError)

# It warns of every attempt to reconnect. Whoever needs ZooKeeper says once that it is down.
logging.getLogger("kazoo").setLevel(logging.ERROR)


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
        servers, _, chroot = self._hosts.partition("/")
        cluster = f"{quote(config.node.service_id, safe='')}-{digest(identity)}"
        self._root = "/" + "/".join([*filter(None, chroot.split("/")), "tailrace", cluster])
        retry = KazooRetry(max_tries=-1, delay=0.1, max_delay=1)
        try:
            self._client = KazooClient(servers, self.session_seconds, connection_retry=retry)
        except (ValueError, KazooException) as error:
            raise ConfigError(f"zookeeper: {self._hosts!r} is not host:port: {error}") from None
        self._client.add_listener(self._notice)
        connected = self._client.start_async().wait(_CONNECT_SECONDS if required else _CALL_SECONDS)
        if required and not connected:
            self.close()
            raise self._down()

    def read(self, path: str, *, watch: bool = False) -> Znode | None:
        watcher = self._notice if watch else None
        if not (found := self._call(self._client.get_async, path, watcher)):
            return None
        data, stat = found
        session, _ = self._client.client_id or (None, None)
        return Znode(data, stat.version, stat.ephemeralOwner == session)

    def children(self, path: str) -> list[str]:
        """Also watches for the next change."""
        names: list[str] | None = self._call(self._client.get_children_async, path, self._notice)
        return names or []

    def create(self, path: str, data: bytes = b"", *, ephemeral: bool = False) -> bool:
        """False if it exists."""
        options = {"ephemeral": ephemeral, "makepath": True}
        return self._call(self._client.create_async, path, data, **options) is not None

    def replace(self, path: str, data: bytes, old: Znode | None) -> bool:
        """False unless it is still as `old` found it."""
        if old is None:
            return self.create(path, data)
        return self._call(self._client.set_async, path, data, old.version) is not None

    def delete(self, path: str) -> None:
        self._call(self._client.delete_async, path)

    def close(self) -> None:
        """Ends the session, so that others need not wait for it to expire."""
        ending = threading.Thread(target=self._end, name="zookeeper-close", daemon=True)
        ending.start()
        ending.join(_CALL_SECONDS)

    def _end(self) -> None:
        self._client.stop()
        self._client.close()

    def _notice(self, _: object) -> None:
        self.changed.set()

    def _call(self, method: Callable[..., Any], path: str, *more: object, **options: bool) -> Any:
        if not self._client.connected:
            if time.monotonic() > self._last_connected + self.session_seconds:
                # A server that has lost its data hangs up on any client that has seen more than
                # it has, and so never says that the session is over.
                self._client.last_zxid = 0
            raise self._down()
        self._last_connected = time.monotonic()
        try:
            return method(f"{self._root}/{path}", *more, **options).get(timeout=_CALL_SECONDS)
        except _REFUSED:
            return None
        except (KazooException, KazooTimeoutError) as error:
            raise self._down(f": {type(error).__name__}") from None

    def _down(self, cause: str = "") -> Unavailable:
        return Unavailable(f"cannot reach ZooKeeper at {self._hosts}{cause}")
