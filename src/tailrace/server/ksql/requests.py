"""The request that ksqlDB's endpoints for statements and queries take."""

from typing import Any

from msgspec import Struct
from starlette.types import Scope

from tailrace.engine.session import Session
from tailrace.errors import Rejected
from tailrace.server.http.asgi import decode, decoder
from tailrace.server.users import user_of


class Request(Struct, rename="camel"):
    """`/query-stream` has its own names for two fields. Every endpoint takes either."""

    ksql: str | None = None
    sql: str | None = None
    streams_properties: dict[str, Any] | None = None
    properties: dict[str, Any] | None = None
    session_variables: dict[str, Any] | None = None
    command_sequence_number: int | None = None

    @property
    def text(self) -> str:
        return self.ksql or self.sql or ""

    def session(self, scope: Scope) -> Session:
        user, variables = user_of(scope), self.session_variables or {}
        return Session(
            properties=self.streams_properties or self.properties or {},
            variables={name: _text(value) for name, value in variables.items()},
            user=user.name,
            read_only=user.read_only,
            rights=user.rights,
            after_command=self.command_sequence_number,
        )


_DECODER = decoder(Request)


def read_request(body: bytes) -> Request:
    request = decode(body, _DECODER)
    if not request.text:
        raise Rejected('the request has no statement in "ksql" or "sql"')
    return request


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
