"""`/query` and `/query-stream`: pull and push queries. Lookups of local keys stay on the loop."""

from functools import partial

from starlette.types import Receive, Scope, Send

from tailrace.engine.core import Engine
from tailrace.engine.ksql.statements import PendingLookup
from tailrace.query.cursor import Cursor
from tailrace.query.push.printing import Print
from tailrace.schema import Row
from tailrace.server.http.asgi import JSON, header, read_body, respond, warning_header
from tailrace.server.http.batching import Batches
from tailrace.server.http.errors import ksql_error, ksql_error_response
from tailrace.server.http.streaming import (
    QUERY_THREADS,
    Body,
    close_cursor,
    deliver_rows,
    in_thread,
    while_connected,
)
from tailrace.server.ksql.framing import DELIMITED, KSQL_V1, Array, Delimited, Printed, Streamed
from tailrace.server.ksql.requests import read_request


class Queries:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._idle_seconds = engine.config.server.idle_timeout_seconds
        self._forwarded = Batches(engine.forward, QUERY_THREADS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        text = None
        accept = header(scope, b"accept")
        # Some HTTP/2 clients parse each frame by itself as one JSON value.
        by_frames = scope["http_version"] == "2" and accept == DELIMITED
        try:
            request = read_request(await read_body(receive))
            text, session = request.text, request.session(scope)
            cursor = self._engine.lookup(text, session) if session.after_command is None else None
            if isinstance(cursor, PendingLookup):
                cursor = await self._forwarded.submit(cursor.group, cursor)
            if cursor is not None and not by_frames:
                framing = _framing(scope, accept, cursor)
                body, headers = _whole(cursor, framing), warning_header(cursor.warning)
                return await respond(send, 200, body, framing.media_type, headers)
            if cursor is None:
                cursor = await in_thread(partial(self._engine.query, text, session), QUERY_THREADS)
        except Exception as error:
            return await respond(send, *ksql_error_response(error, text))
        if cursor.endless:
            by_frames = scope["http_version"] == "2" or scope["path"] == "/query"
        return await self._stream(cursor, _framing(scope, accept, cursor), by_frames, receive, send)

    async def _stream(
        self, cursor: Cursor, framing: Delimited, row_by_row: bool, receive: Receive, send: Send
    ) -> None:
        body = Body(send, framing.media_type, warning_header(cursor.warning))

        async def deliver(rows: list[Row]) -> None:
            chunks = framing.rows(rows)
            for chunk in chunks if row_by_row or not chunks else [b"".join(chunks)]:
                await body.write(chunk)
                active()

        try:
            try:
                async with while_connected(receive, self._idle_seconds, cursor.stop) as active:
                    await body.write(framing.head())
                    await deliver_rows(cursor, deliver)
            finally:
                await close_cursor(cursor)
            await body.write(framing.tail(), more=False)
        except Exception as error:
            await body.fail(framing.failure(ksql_error(error)))


def _framing(scope: Scope, accept: bytes, cursor: Cursor) -> Delimited:
    if isinstance(cursor, Print):
        return Printed(cursor)
    if scope["path"] == "/query" or accept.startswith(KSQL_V1):
        return Streamed(cursor)
    return Array(cursor) if accept.startswith(JSON) else Delimited(cursor)


def _whole(cursor: Cursor, framing: Delimited) -> bytes:
    chunks = [framing.head()]
    try:
        while rows := cursor.fetch():
            chunks += framing.rows(rows)
    finally:
        cursor.close()
    return b"".join(chunks) + framing.tail()
