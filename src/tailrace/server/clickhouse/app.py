"""Routes a request, and runs its statement on a thread until it ends or the client leaves."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

from starlette.responses import Response as WholeResponse
from starlette.types import Receive, Scope, Send

from tailrace.config import Config
from tailrace.engine.columnar import Columnar
from tailrace.errors import Rejected, TailraceError
from tailrace.server.clickhouse.compression import chosen_encoding
from tailrace.server.clickhouse.exchange import ClientGone, Exchange
from tailrace.server.clickhouse.requests import (
    Call,
    ExternalTable,
    headers_of,
    options_of,
    read_call,
)
from tailrace.server.clickhouse.responses import (
    HELD_BYTES,
    SPOOLED_BYTES,
    TEXT,
    Response,
    error_response,
)
from tailrace.server.clickhouse.sessions import Sessions
from tailrace.server.http.asgi import warning_header
from tailrace.server.users import user_of
from tailrace.warehouse.execute.running import too_many_queries
from tailrace.warehouse.names import quote
from tailrace.warehouse.session import Request, Session, is_on

_DRAINED_BYTES = 64 << 20


class ClickHouseApp:
    def __init__(self, columnar: Columnar, config: Config) -> None:
        self._columnar = columnar
        self._executor = columnar.executor
        self._config = config
        self._sessions = Sessions(config.warehouse.max_sessions)
        self._limit = config.warehouse.max_concurrent_queries
        self._slots = threading.Semaphore(self._limit)
        self._threads = ThreadPoolExecutor(2 * self._limit, "clickhouse")
        with self._executor.warehouse.store.connect() as connection:
            [[self._timezone]] = connection.rows("SELECT timezone()")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        try:
            whole = _route(scope)
            if whole is None:
                await self._statement(scope, options_of(scope), Exchange(receive, send))
                return
        except TailraceError as error:
            status, headers, text = error_response(error)
            whole = WholeResponse(text, status, headers)
        await whole(scope, receive, send)

    async def _statement(self, scope: Scope, options: dict[str, str], exchange: Exchange) -> None:
        if not self._slots.acquire(blocking=False):
            raise too_many_queries(self._limit)
        started: list[Request] = []
        job = self._threads.submit(self._answer, scope, options, exchange, started)
        answering, listening = asyncio.wrap_future(job), asyncio.create_task(exchange.listen())
        try:
            await asyncio.wait([answering, listening], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            # Or a job that outlasts the loop would try to report to it.
            answering.cancel()
            raise
        finally:
            listening.cancel()
            exchange.gone.set()
            if not job.done():
                threading.Thread(target=self._cancel, args=(job, started), daemon=True).start()
        await answering

    def _cancel(self, job: Future[None], started: list[Request]) -> None:
        while wait([job], timeout=0.05).not_done:
            for request in started:
                self._executor.cancel(request.query_id, only=request)

    def _answer(
        self, scope: Scope, options: dict[str, str], exchange: Exchange, started: list[Request]
    ) -> None:
        response = Response(exchange, self._timezone)
        response.headers["X-ClickHouse-Query-Id"] = options["query_id"]
        failed: Exception | None = None
        try:
            call = read_call(scope, options, exchange.body(), self._config)
            started.append(call.request)
            self._run(scope, call, response)
        except ClientGone:
            return
        except Exception as error:
            failed = error
        finally:
            # Before the response ends, since the client's next request may follow at once.
            self._slots.release()
        with suppress(ClientGone):
            if failed is None:
                response.finish()
            else:
                _drain(exchange)
                response.fail(failed)

    def _run(self, scope: Scope, call: Call, response: Response) -> None:
        user, request = user_of(scope), call.request
        with ExitStack() as stack:
            session = stack.enter_context(self._sessions.using(call, user))
            if call.external:
                session = stack.enter_context(self._with_tables(session, call.external))
            result = stack.enter_context(self._columnar.execute(call.sql, session, request))
            if zone := _session_timezone(call, session):
                response.headers["X-ClickHouse-Timezone"] = zone
            for name, value in warning_header(" ".join(call.request.warnings)):
                response.headers[name.decode()] = value.decode()
            asked = _wants_compression(call, session)
            accepted = headers_of(scope).get("accept-encoding", "") if asked else ""
            waits = call.flag("wait_end_of_query") or call.flag("http_wait_end_of_query")
            held_bytes = SPOOLED_BYTES if waits else HELD_BYTES
            response.send(result, held_bytes, chosen_encoding(accepted), call.flag("compress"))

    @contextmanager
    def _with_tables(
        self, session: Session, tables: tuple[ExternalTable, ...]
    ) -> Iterator[Session]:
        """A copy of the session that has the request's files as temporary tables."""
        with closing(Session(user=session.user)) as loader:
            for table in tables:
                create = f"CREATE TEMPORARY TABLE {quote(table.name)} ({table.structure}\n)"
                insert = f"INSERT INTO {quote(table.name)} FORMAT {table.format}"
                # The loader may write, so neither text may be anything but what it seems.
                statement = self._executor.prepare(create, loader)
                if statement.tree.keys() & {"select", "storage"} or not table.format.isalnum():
                    raise Rejected(f"{table.name} needs a list of columns and a format's name")
                # A column's default may read a table.
                self._executor.check_reads(statement.tree, statement.database, session)
                self._executor.run(statement, loader)
                self._columnar.execute(insert, loader, Request(data=[table.data]))
            yield replace(session, connection=loader.connection)


def _wants_compression(call: Call, session: Session) -> bool:
    name = "enable_http_compression"
    return is_on(call.options.get(name, session.settings.get(name, 0)))


def _session_timezone(call: Call, session: Session) -> str:
    """chDB has accepted it as a zone's name, so it is safe in a header."""
    name = "session_timezone"
    return str(call.request.settings.get(name, session.settings.get(name, "")))


def _route(scope: Scope) -> WholeResponse | None:
    """The answer to a request that runs no statement."""
    path, method = scope["path"], scope["method"]
    if path not in ("/", "/query", "/ping"):
        return WholeResponse(
            "Use / for statements, and /ping to check health.\n", 404, media_type=TEXT
        )
    if method not in ("GET", "HEAD", "POST"):
        return WholeResponse("Use GET or POST.\n", 405, {"Allow": "GET, HEAD, POST"}, TEXT)
    if path == "/ping" or (method != "POST" and not scope["query_string"]):
        return WholeResponse("Ok.\n", media_type=TEXT)
    return None


def _drain(exchange: Exchange) -> None:
    """Most clients read no answer until they have sent all of their request."""
    size = 0
    with suppress(TailraceError):
        for chunk in exchange.body():
            if (size := size + len(chunk)) > _DRAINED_BYTES:
                return
