"""Feeds a cursor's rows to a client from the event loop, with no thread for each client."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from starlette.types import Receive, Send

from tailrace.errors import LimitExceeded
from tailrace.query.cursor import Cursor
from tailrace.schema import Row
from tailrace.server.http.asgi import ClientLeft, Header

T = TypeVar("T")

QUERY_THREADS = ThreadPoolExecutor(8, "query")
"""For the short steps of pull and push queries, so that long statements cannot starve them."""

_FINAL_WRITE_SECONDS = 5


async def in_thread(call: Callable[[], T], threads: Executor | None = None) -> T:
    """Waits for the call even when cancelled, so that clean-up never runs beside it."""
    future = asyncio.get_running_loop().run_in_executor(threads, call)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.gather(future, return_exceptions=True)
        raise


async def deliver_rows(
    cursor: Cursor,
    deliver: Callable[[list[Row]], Awaitable[None]],
    threads: Executor | None = QUERY_THREADS,
) -> None:
    """Delivers batches until the cursor ends. A slow client slows only its own fetches."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    woken = False

    def wake() -> None:
        nonlocal woken
        if not woken:
            woken = True
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(ready.set)

    cursor.watch(wake)
    while True:
        ready.clear()
        woken = False
        rows = cursor.fetch() if cursor.inline else await in_thread(cursor.fetch, threads)
        if rows is None:
            return
        if rows:
            await deliver(rows)
            await asyncio.sleep(0)
        else:
            await ready.wait()


async def close_cursor(cursor: Cursor) -> None:
    if cursor.inline:
        cursor.close()
    else:
        await in_thread(cursor.close, QUERY_THREADS)


def idle_error(seconds: int) -> LimitExceeded:
    return LimitExceeded(
        f"the stream carried nothing for {seconds} seconds (ksql.idle.connection.timeout.seconds)"
    )


@asynccontextmanager
async def while_connected(
    receive: Receive, idle_seconds: int, interrupt: Callable[[], None] = lambda: None
) -> AsyncIterator[Callable[[], None]]:
    """Ends its block with `ClientLeft`, or with `LimitExceeded` once it has been idle.

    It gives a function to call whenever bytes move. `interrupt` must release any thread that the
    block is waiting for.
    """
    loop = asyncio.get_running_loop()
    last_active, left, finished = loop.time(), False, False

    def active() -> None:
        nonlocal last_active
        last_active = loop.time()

    async def watch(deadline: asyncio.Timeout) -> None:
        nonlocal left
        disconnection = asyncio.ensure_future(_disconnection(receive))
        try:
            while not left and (remaining := last_active + idle_seconds - loop.time()) > 0:
                left = bool((await asyncio.wait([disconnection], timeout=remaining))[0])
        except asyncio.CancelledError:
            if not finished:  # The node is stopping.
                interrupt()
            raise
        finally:
            disconnection.cancel()
        deadline.reschedule(0)
        # The first try may come just before the statement can be interrupted.
        while True:
            interrupt()
            await asyncio.sleep(0.5)

    deadline = asyncio.timeout(None)
    try:
        async with deadline:
            watcher = asyncio.create_task(watch(deadline))
            try:
                yield active
            finally:
                finished = True
                watcher.cancel()
    except TimeoutError:
        if not deadline.expired():
            raise
        raise ClientLeft if left else idle_error(idle_seconds) from None


async def _disconnection(receive: Receive) -> None:
    # A connection that breaks may raise in place of saying so.
    with suppress(Exception):
        while not (await receive())["type"].endswith(".disconnect"):
            pass


class Body:
    """A response that is sent in pieces. Until the first one, its status may still change."""

    def __init__(self, send: Send, media_type: bytes, headers: Iterable[Header] = ()) -> None:
        self._send = send
        self._headers = [(b"content-type", media_type), *headers]
        self.started = False

    async def write(self, chunk: bytes, *, more: bool = True) -> None:
        if not self.started:
            self.started = True
            await self._send(
                {"type": "http.response.start", "status": 200, "headers": self._headers}
            )
        await self._send({"type": "http.response.body", "body": chunk, "more_body": more})

    async def fail(self, chunk: bytes) -> None:
        """Ends with an error, but does not wait long for a client that has stopped reading."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.write(chunk, more=False), _FINAL_WRITE_SECONDS)
