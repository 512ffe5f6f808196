"""A client of Confluent's Schema Registry, or of anything with the same REST API."""

import re
import time
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import msgspec
from msgspec.structs import replace

from tailrace.errors import ConfigError, Rejected, Unavailable
from tailrace.formats.registry.interface import (
    Forbidden,
    Reference,
    Registered,
    Schema,
    SchemaId,
    SchemaKind,
)

T = TypeVar("T")

_TIMEOUT_SECONDS = 10.0
_CACHED_SCHEMAS = 1000
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_ABSENT = {40401, 40402, 40403, 40404, 40406}
"""The registry's codes for a subject, version or schema that is unknown or deleted."""
_BUSY = {408, 429, 502, 503, 504}
_RETRY_SECONDS = (0.1, 0.4, 1.5)
_LONGEST_WAIT_SECONDS = 5
_CONTEXT = re.compile(r":\.[^:]+:")


class _Busy(Unavailable):
    retry_after = 0


class _Stored(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: SchemaKind = "AVRO"
    references: tuple[Reference, ...] | None = None
    id: int = 0
    version: int = 0
    subject: str | None = None

    def registered(self) -> Registered:
        references = self.references or ()
        if context := _CONTEXT.match(self.subject or ""):
            # A reference that names no context is in that of the schema which makes it.
            references = tuple(
                r if r.subject.startswith(":.") else replace(r, subject=context[0] + r.subject)
                for r in references
            )
        schema = Schema(self.schema_type, self.schema, references)
        return Registered(self.id, self.version, schema)


class _Id(msgspec.Struct):
    id: int


class _Verdict(msgspec.Struct):
    is_compatible: bool
    messages: list[str] = []


class _Problem(msgspec.Struct):
    error_code: int = 0
    message: str = ""


class HttpRegistry:
    """`urls` are comma-separated, and tried in turn. Each may hold `user:password@`."""

    def __init__(self, urls: str, user_info: str = "", bearer: httpx.Auth | None = None) -> None:
        self._clients = [_client(url.strip(), user_info, bearer) for url in urls.split(",")]
        self._known_schema = lru_cache(_CACHED_SCHEMAS)(self._fetch_schema)

    def by_id(self, schema_id: SchemaId, subject: str | None = None) -> Schema | None:
        try:
            return self._known_schema(schema_id, subject)
        except LookupError:
            return None

    def latest(self, subject: str) -> Registered | None:
        found = self._call("GET", f"{_path(subject)}/versions/latest", _Stored)
        return found.registered() if found else None

    def version(self, subject: str, version: int) -> Registered | None:
        found = self._call("GET", f"{_path(subject)}/versions/{version}?deleted=true", _Stored)
        return found.registered() if found else None

    def incompatibilities(self, subject: str, schema: Schema) -> list[str]:
        path = f"compatibility/{_path(subject)}/versions/latest?verbose=true"
        verdict = self._call("POST", path, _Verdict, schema)
        if verdict is None or verdict.is_compatible or self._find(subject, schema):
            return []
        return verdict.messages or ["the registry gave no reason"]

    def register(self, subject: str, schema: Schema) -> int:
        # A schema that is registered already can be looked up with only read access.
        found = self._find(subject, schema) or self._call(
            "POST", f"{_path(subject)}/versions", _Id, schema
        )
        if found is None:
            raise Rejected(f"the schema for {subject} refers to one that is not registered")
        return found.id

    def delete_subject(self, subject: str) -> None:
        self._call("DELETE", _path(subject), list[int])

    def close(self) -> None:
        for client in self._clients:
            client.close()

    def _find(self, subject: str, schema: Schema) -> _Id | None:
        return self._call("POST", _path(subject), _Id, schema)

    def _fetch_schema(self, schema_id: SchemaId, subject: str | None) -> Schema:
        """Raises for an unknown id, which keeps it out of the cache: it may be registered later."""
        found = None
        if not isinstance(schema_id, int):
            found = self._call("GET", f"schemas/guids/{schema_id}", _Stored)
        elif schema_id < 2**31:
            path = f"schemas/ids/{schema_id}"
            if subject:
                with suppress(Forbidden):
                    found = self._call("GET", f"{path}?subject={quote(subject, safe='')}", _Stored)
            # A producer may name its subjects after its records, not after the topic.
            found = found or self._call("GET", path, _Stored)
        if found is None:
            raise LookupError(schema_id)
        return found.registered().schema

    def _call(self, method: str, path: str, into: type[T], body: Schema | None = None) -> T | None:
        """None if the registry itself says that the thing is not there."""
        content = _request_body(body) if body else None
        waits = iter(_RETRY_SECONDS)
        while True:
            failures: dict[httpx.URL, Exception] = {}
            for client in self._clients:
                try:
                    return _answer(client.request(method, path, content=content), into)
                except (httpx.HTTPError, msgspec.DecodeError, Unavailable) as error:
                    failures[client.base_url] = error
            asked = [error.retry_after for error in failures.values() if isinstance(error, _Busy)]
            if not asked or (wait := next(waits, None)) is None:
                raise _unusable(failures)
            time.sleep(min(max(wait, *asked), _LONGEST_WAIT_SECONDS))


def _unusable(failures: dict[httpx.URL, Exception]) -> Unavailable:
    causes = (f"{url}: {str(error) or type(error).__name__}" for url, error in failures.items())
    forbidden = any(isinstance(error, Forbidden) for error in failures.values())
    kind = Forbidden if forbidden else Unavailable
    return kind(f"Schema Registry cannot be used: {'; '.join(causes)}")


def _client(text: str, user_info: str, bearer: httpx.Auth | None) -> httpx.Client:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError("ksql.schema.registry.url must look like https://host:8081")
    user, _, password = user_info.partition(":")
    auth = (url.username, url.password) if url.username else (user, password)
    if bearer and auth[0]:
        raise ConfigError("Schema Registry takes a password or a bearer token, but not both")
    return httpx.Client(
        base_url=url.copy_with(username=None, password=None, userinfo=b""),
        auth=auth if auth[0] else bearer,
        headers={"Accept": f"{_MEDIA_TYPE}, application/json", "Content-Type": _MEDIA_TYPE},
        timeout=_TIMEOUT_SECONDS,
    )


def _path(subject: str) -> str:
    return f"subjects/{quote(subject, safe='')}"


def _request_body(schema: Schema) -> bytes:
    body: dict[str, Any] = {"schema": schema.text, "references": schema.references}
    return msgspec.json.encode(body | {"schemaType": schema.kind})


def _answer(response: httpx.Response, into: type[T]) -> T | None:
    if response.is_success:
        return msgspec.json.decode(response.content, type=into)
    try:
        problem = msgspec.json.decode(response.content, type=_Problem)
    except msgspec.DecodeError:
        problem = _Problem()
    if problem.error_code in _ABSENT:
        return None
    if response.status_code in (409, 422):
        raise Rejected(f"Schema Registry refused: {problem.message}")
    message = f"status {response.status_code} {problem.message[:200]}".rstrip()
    if response.status_code in _BUSY:
        busy, seconds = _Busy(message), response.headers.get("Retry-After", "")[:9]
        busy.retry_after = int(seconds) if seconds.isdecimal() else 0
        raise busy
    # A wrong password or a proxy's 404 is no fault of the record, so its reader tries again.
    raise Forbidden(message) if response.status_code == 403 else Unavailable(message)
