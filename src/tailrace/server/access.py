"""What every request passes first: its host and origin, its user, and the size of its body."""

import socket
from asyncio import CancelledError
from base64 import b64decode
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import parse_qsl

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tailrace.config.server import ServerSettings
from tailrace.errors import Denied, TailraceError, Unavailable
from tailrace.server.http.asgi import ClientLeft, TooLarge, respond
from tailrace.server.http.errors import ErrorResponse, Unauthenticated
from tailrace.server.users import User, Users

Headers = Mapping[bytes, bytes]

_CHALLENGE = (b"www-authenticate", b'Basic realm="Tailrace", charset="UTF-8"')
_NOBODY = User("", read_only=True)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Origins:
    """Keeps web pages from other origins, or under other host names, from using a node."""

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


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How the two ports differ."""

    error_response: Callable[[Exception], ErrorResponse]
    credentials: Callable[[Scope, Headers], tuple[str, str] | None]
    is_public: Callable[[Scope], bool]
    """Whether a request needs no login."""
    links_are_safe: bool
    """Whether a GET runs nothing, so that other sites may link to the port."""
    max_body: int
    max_body_setting: str
    unbounded_paths: tuple[str, ...] = ()
    """Routes whose bodies are endless streams, with limits of their own."""


class AccessControl:
    def __init__(self, app: ASGIApp, rules: Rules, origins: Origins, users: Users) -> None:
        self._app = app
        self._rules = rules
        self._origins = origins
        self._users = users if users else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        rules, headers = self._rules, dict(scope["headers"])
        try:
            safe = rules.links_are_safe and scope.get("method") == "GET"
            if origin := self._origins.check(headers, links_are_safe=safe):
                send = _shared_with(origin, send)
                if scope.get("method") == "OPTIONS":
                    return await _allow_preflight(headers, send)
            if self._users is not None:
                scope["user"] = await self._authenticate(self._users, scope, headers)
            if scope["path"] not in rules.unbounded_paths:
                receive = self._bounded(headers, receive)
        except TailraceError as error:
            return await _refuse(rules.error_response(error), scope, send)
        try:
            await self._app(scope, receive, send)
        except ClientLeft:
            pass
        except CancelledError:
            with suppress(RuntimeError):  # The response had begun, so it is cut off.
                await _refuse(
                    rules.error_response(Unavailable("the node is stopping")), scope, send
                )
        return None

    async def _authenticate(self, users: Users, scope: Scope, headers: Headers) -> User:
        if self._rules.is_public(scope):
            return _NOBODY
        credentials = self._rules.credentials(scope, headers)
        if credentials is None:
            raise Unauthenticated("this node needs a user name and a password")
        address, _ = scope.get("client") or ("", 0)
        if user := await users.authenticate(*credentials, address):
            return user
        raise Unauthenticated("the user name or the password is wrong")

    def _bounded(self, headers: Headers, receive: Receive) -> Receive:
        limit, setting = self._rules.max_body, self._rules.max_body_setting
        length = headers.get(b"content-length", b"")
        if length.isdigit() and b"transfer-encoding" not in headers:
            if int(length) > limit:
                raise TooLarge("the request", limit, setting)
            return receive
        size = 0

        async def counting() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > limit:
                raise TooLarge("the request", limit, setting)
            return message

        return counting


def basic_credentials(scope: Scope, headers: Headers) -> tuple[str, str] | None:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() != b"basic":
        return None
    try:
        name, _, password = b64decode(token).decode().partition(":")
    except ValueError:
        return None
    return name, password


def clickhouse_credentials(scope: Scope, headers: Headers) -> tuple[str, str] | None:
    if name := headers.get(b"x-clickhouse-user"):
        password = headers.get(b"x-clickhouse-key", b"")
        return name.decode(errors="replace"), password.decode(errors="replace")
    parameters = dict(parse_qsl(scope["query_string"].decode("latin-1")))
    if "user" in parameters or "password" in parameters:
        return parameters.get("user", "default"), parameters.get("password", "")
    return basic_credentials(scope, headers)


async def _refuse(error_response: ErrorResponse, scope: Scope, send: Send) -> None:
    headers = [(b"content-type", error_response.media_type), *error_response.headers]
    if error_response.status == 401:
        headers.append(_CHALLENGE)
    kind = "websocket.http.response" if scope["type"] == "websocket" else "http.response"
    await send({"type": f"{kind}.start", "status": error_response.status, "headers": headers})
    await send({"type": f"{kind}.body", "body": error_response.body})


def _shared_with(origin: bytes, send: Send) -> Send:
    async def sharing(message: Message) -> None:
        if message["type"] == "http.response.start":
            allowed = [(b"access-control-allow-origin", origin), (b"vary", b"origin")]
            message = {**message, "headers": [*message.get("headers", ()), *allowed]}
        await send(message)

    return sharing


async def _allow_preflight(headers: Headers, send: Send) -> None:
    allowed = [
        (b"access-control-allow-methods", b"GET, POST"),
        (b"access-control-allow-headers", headers.get(b"access-control-request-headers", b"")),
    ]
    await respond(send, 204, b"", headers=allowed)
