"""The HTTP routes for scripts in both dialects, for producing messages, and for backups."""

from contextlib import ExitStack, closing
from functools import partial

from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from tailrace.client.protocol import (
    APPLY_PATH,
    BACKUP_PATH,
    PRODUCE_PATH,
    SQL_PATH,
    ApplyRequest,
    BackupRequest,
    ProduceRequest,
    SqlRequest,
)
from tailrace.engine.backup.archive import archive
from tailrace.engine.core import Engine
from tailrace.engine.results import Result
from tailrace.schema import Row
from tailrace.server.http.asgi import decode, decoder, encode, read_body, respond
from tailrace.server.http.errors import client_error, status_of
from tailrace.server.http.streaming import Body, deliver_rows, in_thread, while_connected
from tailrace.server.native.producing import produce
from tailrace.server.native.script import Script, failure_line, rows_line, start_line
from tailrace.server.users import session_of, user_of
from tailrace.tools.applying import apply

_APPLY = decoder(ApplyRequest)
_BACKUP = decoder(BackupRequest)
_SQL = decoder(SqlRequest)
_PRODUCE = decoder(ProduceRequest)


def routes(engine: Engine) -> list[Route]:
    return [
        Route(SQL_PATH, _Sql(engine), methods=["POST"]),
        Route(APPLY_PATH, _Apply(engine), methods=["POST"]),
        Route(BACKUP_PATH, _Backup(engine), methods=["POST"]),
        Route(PRODUCE_PATH, _Produce(engine), methods=["POST"]),
    ]


class _Endpoint:
    """An error before the first byte sets the status. A later one is the last line."""

    media_type = b"application/x-ndjson"

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = Body(send, self.media_type)
        try:
            await self._answer(scope, receive, body)
        except Exception as error:
            cause = client_error(error)
            if body.started:
                await body.fail(failure_line(cause))
            else:
                await respond(send, status_of(cause), failure_line(cause))

    async def _answer(self, scope: Scope, receive: Receive, body: Body) -> None:
        raise NotImplementedError


class _Produce(_Endpoint):
    async def _answer(self, scope: Scope, receive: Receive, body: Body) -> None:
        request = decode(await read_body(receive), _PRODUCE)
        await in_thread(partial(produce, self._engine, request, session_of(scope)))
        await body.write(encode({"produced": len(request.values)}) + b"\n", more=False)


class _Apply(_Endpoint):
    async def _answer(self, scope: Scope, receive: Receive, body: Body) -> None:
        request = decode(await read_body(receive), _APPLY)
        steps = await in_thread(partial(apply, self._engine, request, session_of(scope)))
        await body.write(encode(steps) + b"\n", more=False)


class _Backup(_Endpoint):
    media_type = b"application/x-tar"

    async def _answer(self, scope: Scope, receive: Receive, body: Body) -> None:
        session_of(scope).require_admin("take a backup")
        request = decode(await read_body(receive) or b"{}", _BACKUP)
        snapshot = self._engine.snapshots.take(sources=request.sources)
        idle_seconds, opened = self._engine.config.server.idle_timeout_seconds, ExitStack()
        try:
            folder = await in_thread(lambda: opened.enter_context(snapshot))
            chunks = opened.enter_context(closing(archive(folder)))
            async with while_connected(receive, idle_seconds) as active:
                while (chunk := await in_thread(lambda: next(chunks, None))) is not None:
                    await body.write(chunk)
                    active()
        finally:
            await in_thread(opened.close)
        await body.write(b"", more=False)


class _Sql(_Endpoint):
    async def _answer(self, scope: Scope, receive: Receive, body: Body) -> None:
        script = Script(self._engine, decode(await read_body(receive), _SQL), user_of(scope))
        idle_seconds = self._engine.config.server.idle_timeout_seconds

        async def deliver(result: Result, rows: list[Row]) -> None:
            await body.write(rows_line(result, rows))
            active()

        try:
            async with while_connected(receive, idle_seconds, script.interrupt) as active:
                while result := await in_thread(script.advance):
                    await body.write(start_line(result))
                    active()
                    if result.cursor:
                        await deliver_rows(result.cursor, partial(deliver, result), threads=None)
                    await body.write(script.end_line(result))
        finally:
            await in_thread(script.close)
        await body.write(b"", more=False)
