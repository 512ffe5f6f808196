"""Bearer tokens for Schema Registry, under the names that Confluent's clients give the settings."""

import math
import time
from collections.abc import Generator, Mapping
from threading import Lock
from urllib.parse import quote_plus

import httpx
import msgspec

from tailrace.errors import ConfigError, Unavailable, did_you_mean

_PREFIX = "ksql.schema.registry.bearer.auth"
_ISSUER = "issuer.endpoint.url"
_CREDENTIALS = (_ISSUER, "client.id", "client.secret")
_HEADERS = {
    "logical.cluster": "target-sr-cluster",
    "identity.pool.id": "Confluent-Identity-Pool-Id",
}
_KNOWN = (*_CREDENTIALS, *_HEADERS, "scope", "token", "credentials.source")
_TIMEOUT_SECONDS = 10.0
_USED_SHARE = 0.8
"""Of a token's life. The rest allows for slow requests and uneven clocks."""


class _Issued(msgspec.Struct):
    access_token: str = ""
    expires_in: float = math.inf
    error: str = ""


class BearerAuth(httpx.Auth):
    """Sends a fixed token, or those that OAuth's client credentials grant gives. Thread-safe."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        _check(settings)
        self._settings = settings
        self._headers = {name: settings[key] for key, name in _HEADERS.items() if key in settings}
        self._lock = Lock()
        self._token = settings.get("token", "")
        self._renew_at = math.inf if self._token else -math.inf

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        token = self._current()
        request.headers.update(self._headers | {"Authorization": f"Bearer {token}"})
        response = yield request
        if response.status_code == 401 and _ISSUER in self._settings:
            request.headers["Authorization"] = f"Bearer {self._current(refused=token)}"
            yield request

    def _current(self, refused: str | None = None) -> str:
        with self._lock:
            if (now := time.monotonic()) >= self._renew_at or self._token == refused:
                issued = self._ask()
                self._token = issued.access_token
                self._renew_at = now + _USED_SHARE * issued.expires_in
            return self._token

    def _ask(self) -> _Issued:
        url, client, secret = (self._settings[key] for key in _CREDENTIALS)
        form = {"grant_type": "client_credentials"}
        if scope := self._settings.get("scope"):
            form["scope"] = scope
        login = quote_plus(client), quote_plus(secret)
        try:
            response = httpx.post(url, data=form, auth=login, timeout=_TIMEOUT_SECONDS)
        except httpx.HTTPError as error:
            raise Unavailable(f"cannot reach the OAuth issuer: {error!r}") from None
        try:
            issued = msgspec.json.decode(response.content, type=_Issued, strict=False)
        except msgspec.DecodeError:
            issued = _Issued()
        if not response.is_success or not _fits_a_header(issued.access_token):
            cause = f"status {response.status_code} {issued.error[:100]}".rstrip()
            raise Unavailable(f"the OAuth issuer gave no token: {cause}")
        return issued


def _fits_a_header(text: str) -> bool:
    """The HTTP client would quote any other text in its error."""
    return bool(text) and text.isascii() and text.isprintable() and " " not in text


def _check(settings: Mapping[str, str]) -> None:
    for key in settings.keys() - _KNOWN:
        raise ConfigError(f"there is no setting {_PREFIX}.{key}", hint=did_you_mean(key, _KNOWN))
    for key in settings.keys() & {"token", *_HEADERS}:
        if not _fits_a_header(settings[key]):
            raise ConfigError(f"{_PREFIX}.{key} must be one word of ASCII characters")
    given = [key for key in _CREDENTIALS if settings.get(key)]
    if len(given) != (0 if "token" in settings else len(_CREDENTIALS)):
        raise ConfigError(f"{_PREFIX} takes either token, or all of {', '.join(_CREDENTIALS)}")
    if given and not settings[_ISSUER].startswith(("https://", "http://")):
        raise ConfigError(f"{_PREFIX}.{_ISSUER} must look like https://host/token")
