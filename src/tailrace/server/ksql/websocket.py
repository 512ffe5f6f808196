"""`/ws/query`: a query's schema and then its rows, one WebSocket message each."""

import asyncio
from contextlib import suppress
from functools import partial

from starlette.datastructures import QueryParams
from starlette.types import Receive, Scope, Send

from tailrace.engine.core import Engine
from tailrace.engine.ksql.descriptions import column_entity
from tailrace.errors import Rejected
from tailrace.query.cursor import Cursor
from tailrace.query.push.printing import Print
from tailrace.schema import Row
from tailrace.server.http.asgi import ClientLeft, encode
from tailrace.server.http.errors import client_error, status_of
from tailrace.server.http.streaming import (
    QUERY_THREADS,
    close_cursor,
    deliver_rows,
    in_thread,
    while_connected,
)
from tailrace.server.http.values import row_formatter
from tailrace.server.ksql.framing import streamed_rows
from tailrace.server.ksql.requests import read_request

_NORMAL, _INVALID, _SERVER_ERROR, _TRY_AGAIN = 1000, 1003, 1011, 1013
_MAX_REASON_BYTES = 123


class WebSocketQueries:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await receive()
        await send({"type": "websocket.accept"})
        try:
            cursor = await self._open(scope)
            try:
                await self._stream(cursor, receive, send)
            finally:
                await close_cursor(cursor)
            await send({"type": "websocket.close", "code": _NORMAL, "reason": "done"})
        except Exception as error:
            with suppress(TimeoutError):
                await asyncio.wait_for(_fail(error, send), 5)

    async def _open(self, scope: Scope) -> Cursor:
        parameters = QueryParams(scope["query_string"])
        if parameters.get("version", "1") != "1":
            raise Rejected("the only version of this API is 1")
        if "request" not in parameters:
            raise Rejected('the URL needs a parameter such as request={"ksql": "SELECT ..."}')
        request = read_request(parameters["request"].encode())
        query = partial(self._engine.query, request.text, request.session(scope))
        return await in_thread(query, QUERY_THREADS)

    async def _stream(self, cursor: Cursor, receive: Receive, send: Send) -> None:
        printing, formatter = isinstance(cursor, Print), row_formatter(cursor.columns)

        async def deliver(rows: list[Row]) -> None:
            for text in (
                [encode(row[0]) for row in rows] if printing else streamed_rows(rows, formatter)
            ):
                await _send_text(text, send)
                active()

        idle_seconds = self._engine.config.server.idle_timeout_seconds
        async with while_connected(receive, idle_seconds, cursor.stop) as active:
            if not printing:
                await _send_text(encode(list(map(column_entity, cursor.columns))), send)
            await deliver_rows(cursor, deliver)


async def _send_text(text: bytes, send: Send) -> None:
    try:
        await send({"type": "websocket.send", "text": text.decode()})
    except (RuntimeError, OSError):
        raise ClientLeft from None


async def _fail(error: Exception, send: Send) -> None:
    """A closing frame has little room, so the whole message goes before it."""
    cause = client_error(error)
    code = {500: _SERVER_ERROR, 503: _TRY_AGAIN}.get(status_of(cause), _INVALID)
    reason = cause.message.encode()[:_MAX_REASON_BYTES].decode(errors="ignore")
    await _send_text(encode({"error": str(cause)}), send)
    await send({"type": "websocket.close", "code": code, "reason": reason})
