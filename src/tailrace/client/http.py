"""Carries a connection's requests to a node over HTTP."""

import ssl
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import msgspec

from tailrace.client.protocol import (
    BACKUP_PATH,
    PRODUCE_PATH,
    SQL_PATH,
    Failure,
    ProduceRequest,
    SqlRequest,
)
from tailrace.errors import ConfigError, Denied, LimitExceeded, TailraceError, Unavailable

_TIMEOUT = httpx.Timeout(None, connect=10)
"""A push query may rightly be silent for hours. The node's own limits bound the rest."""
_GATE_REFUSALS = {401: Denied, 403: Denied, 413: LimitExceeded, 503: Unavailable}


class HttpTransport:
    def __init__(
        self, url: str, user: str | None, password: str | None, ca_file: str | Path | None
    ) -> None:
        address = _parse(url)
        self._url = str(address.copy_with(userinfo=b""))
        user, password = user or address.username, password or address.password
        self._http = httpx.Client(
            base_url=self._url,
            auth=(user, password) if user else None,
            # Loading the system's certificates is slow, and plain HTTP has no use for them.
            verify=_trust(ca_file) if address.scheme == "https" else _NO_TRUST,
            headers={"content-type": "application/json"},
            timeout=_TIMEOUT,
            limits=httpx.Limits(max_connections=None),
            trust_env=address.host not in ("127.0.0.1", "localhost", "::1"),
        )

    def run(self, request: SqlRequest) -> Generator[bytes, None, None]:
        with self._request(SQL_PATH, request, request.sql) as response:
            pending = bytearray()
            for chunk in response.iter_bytes():
                pending += chunk
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                    yield from map(bytes, lines)

    def produce(self, request: ProduceRequest) -> None:
        with self._request(PRODUCE_PATH, request) as response:
            response.read()

    def backup(self, *, sources: bool = True) -> Iterator[bytes]:
        with self._request(BACKUP_PATH, {"sources": sources}) as response:
            yield from response.iter_bytes()

    def close_query(self, query_id: str) -> None:
        with self._request("/close-query", {"queryId": query_id}) as response:
            response.read()

    def call(self, route: str, body: object = None) -> Any:
        """The answer of a JSON route under /api/v1. With no body, the request is a GET."""
        with self._request(f"/api/v1/{route}", body) as response:
            return msgspec.json.decode(response.read())

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def _request(self, path: str, body: object, sql: str | None = None) -> Iterator[httpx.Response]:
        method, content = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
        try:
            with self._http.stream(method, path, content=content) as response:
                if response.status_code != 200:
                    raise self._refusal(response, sql)
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unavailable(f"cannot reach {self._url}: {error}", hint=_advice(error)) from None
        except httpx.TransportError as error:
            raise Unavailable(f"lost the connection to {self._url}: {error}") from None

    def _refusal(self, response: httpx.Response, sql: str | None) -> TailraceError:
        status = response.status_code
        try:
            body = msgspec.json.decode(response.read(), type=dict[str, object])
            if "error_code" in body and status != 404:
                return _GATE_REFUSALS.get(status, TailraceError)(str(body.get("message")))
            return msgspec.convert(body, Failure).error(sql)
        except msgspec.DecodeError:
            return Unavailable(
                f"{self._url} answered with HTTP status {status}, and not as Tailrace does",
                hint="the URL must be that of a node's ksqlDB port, 8088 by default",
            )


_NO_TRUST = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _parse(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL as error:
        raise ConfigError(f"the node's URL is not valid: {error}") from None
    if address.scheme not in ("http", "https") or not address.host:
        raise ConfigError("the node's URL must look like http://host:8088 or https://host:8088")
    return address


def _trust(ca_file: str | Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise ConfigError(f"cannot read certificates from {ca_file}: {error}") from None


def _advice(error: Exception) -> str:
    if "mismatch" in str(error):
        return "use a host name that the node's certificate lists"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "name the authority that signed the certificate with --ca-file or ca_file"
    return "start a node with `tailrace serve`, or check the URL"
