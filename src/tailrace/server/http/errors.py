"""Turns errors into HTTP statuses, and into the bodies that each port's clients expect."""

import logging
from typing import Any, NamedTuple

from tailrace import errors
from tailrace.engine.results import StatementFailed
from tailrace.errors import TailraceError
from tailrace.server.http.asgi import JSON, TooLarge, encode
from tailrace.sql.passwords import without_settings

logger = logging.getLogger(__name__)


class Unauthenticated(errors.Denied):
    """The request names no user, or has the wrong password."""


class ErrorResponse(NamedTuple):
    status: int
    body: bytes
    media_type: bytes
    headers: tuple[tuple[bytes, bytes], ...] = ()


_STATUSES: dict[type[TailraceError], int] = {
    Unauthenticated: 401,
    errors.Denied: 403,
    TooLarge: 413,
    errors.Rejected: 400,
    errors.Unsupported: 400,
    errors.BadRecord: 400,
    errors.Unavailable: 503,
}
"""The narrower kinds come first."""

_CLICKHOUSE_CODES = {
    401: (516, "AUTHENTICATION_FAILED"),
    403: (497, "ACCESS_DENIED"),
    413: (307, "TOO_MANY_BYTES"),
    503: (202, "TOO_MANY_SIMULTANEOUS_QUERIES"),
}


def client_error(error: Exception) -> TailraceError:
    """What to tell the client. Anything unforeseen is logged, and its text stays here."""
    if isinstance(error, StatementFailed):
        return error.cause
    if isinstance(error, TailraceError):
        return error
    logger.error("a request failed", exc_info=error)
    return TailraceError(f"internal error ({type(error).__name__}); the node's log has the details")


def status_of(error: TailraceError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


def ksql_error(error: Exception, statement: str | None = None) -> dict[str, Any]:
    """ksqlDB's error object. Its code is the HTTP status and two more digits."""
    cause = client_error(error)
    status = status_of(cause)
    body = {"@type": "generic_error", "error_code": status * 100, "message": str(cause)}
    entities = []
    if isinstance(error, StatementFailed):
        statement, entities = error.statement, error.entities
    if statement is None:
        return body
    return body | {
        "@type": "statement_error",
        "error_code": 40001 if status == 400 else status * 100,
        "statementText": without_settings(statement),
        "entities": entities,
    }


def ksql_error_response(error: Exception, statement: str | None = None) -> ErrorResponse:
    body = ksql_error(error, statement)
    return ErrorResponse(body["error_code"] // 100, encode(body), JSON)


def clickhouse_error_response(error: Exception) -> ErrorResponse:
    cause = client_error(error)
    status = status_of(cause)
    code, name = _CLICKHOUSE_CODES.get(status, (1002, "UNKNOWN_EXCEPTION"))
    text = f"Code: {code}. DB::Exception: {cause}. ({name})\n"
    headers = ((b"x-clickhouse-exception-code", b"%d" % code),)
    return ErrorResponse(status, text.encode(), b"text/plain; charset=UTF-8", headers)
