"""Keeps web pages from other origins, or under other host names, from using a node."""

import socket
from collections.abc import Mapping
from functools import lru_cache
from ipaddress import ip_address

from tailrace.config.server import ServerSettings
from tailrace.errors import Denied


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Origins:
    def __init__(self, settings: ServerSettings) -> None:
        own = ("localhost", settings.host, socket.gethostname(), *settings.allowed_hosts)
        self._names = {_name(host) for host in own}
        # A browser sends no password to a name that an attacker has pointed at the node.
        public = bool(settings.users) and not is_loopback(settings.host)
        self._any_name = "*" in self._names or (public and not settings.allowed_hosts)
        self._origins = {origin.rstrip("/").lower().encode() for origin in settings.allowed_origins}
        self._knows = lru_cache(maxsize=64)(self._is_own_name)

    def check(self, headers: Mapping[bytes, bytes], *, links_are_safe: bool) -> bytes | None:
        """Raises `Denied`, or returns the request's origin if it is an allowed foreign one.

        With `links_are_safe`, another site may link here, since such a request runs nothing.
        """
        host = headers.get(b"host", b"")
        if not self._knows(host):
            raise Denied(
                f"this node does not go by the host name {_name(host.decode('latin-1'))!r}",
                hint="add it to the setting allow.hosts",
            )
        origin = headers.get(b"origin")
        if origin is None:
            # Images, scripts and links carry no origin, but browsers still say whose they are.
            foreign = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
            if foreign and not (links_are_safe and headers.get(b"sec-fetch-mode") == b"navigate"):
                raise Denied("a web page from another origin cannot use this node")
            return None
        if origin.lower() in self._origins:
            return origin
        if origin.lower().partition(b"://")[2] != host.lower() or not host:
            raise Denied(
                f"a web page from {origin.decode('latin-1')!r} cannot use this node",
                hint="add it to the setting allow.origins",
            )
        return None

    def _is_own_name(self, host: bytes) -> bool:
        name = _name(host.decode("latin-1"))
        if self._any_name or not name or name in self._names:
            return True
        try:
            # Only a name can be rebound to another address.
            ip_address(name)
        except ValueError:
            return False
        return True


def _name(host: str) -> str:
    if host.startswith("["):
        return host[1:].partition("]")[0]
    return host.partition(":")[0].lower().rstrip(".")
