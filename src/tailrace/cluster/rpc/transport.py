"""Asks other nodes over HTTP/2, from one event loop that all of a node's threads share."""

import asyncio
import ssl
from collections import defaultdict
from collections.abc import AsyncGenerator, Coroutine, Iterator
from concurrent.futures import CancelledError
from contextlib import aclosing, suppress
from threading import Lock, Thread
from typing import Any, TypeVar

import httpx

from tailrace.cluster.rpc.frames import PATH, Kind, read_error, take_frames
from tailrace.errors import Unavailable

T = TypeVar("T")

_IDLE_CONNECTIONS = 64
"""Kept for each node. It answers as many calls at once, and connecting costs more than a lookup."""


class Transport:
    """Thread-safe. It gives up on a node that is silent for `timeout` seconds.

    A connection carries one call at a time. The HTTP client cannot reset a single stream, and its
    streams share one window, so an abandoned or slow snapshot would stall the lookups beside it.
    """

    def __init__(self, token: str, trust: ssl.SSLContext, timeout: float) -> None:
        self._headers = {"authorization": f"Bearer {token}", "accept-encoding": "identity"}
        self._trust = trust
        self._timeout = timeout
        self._idle: defaultdict[str, list[httpx.AsyncClient]] = defaultdict(list)
        self._lock = Lock()
        self._closed = False
        self._loop = asyncio.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever, name="peers", daemon=True)
        self._thread.start()

    def call(self, url: str, route: str, request: bytes) -> Iterator[bytes]:
        """The pieces of the answer, read no faster than they are taken."""
        batches = self._exchange(url, route, request)
        try:
            while (pieces := self._wait(_next(batches))) is not None:
                yield from pieces
        finally:
            # This may run in the garbage collector, on any thread, so it waits for nothing.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(lambda: self._loop.create_task(batches.aclose()))

    def close(self) -> None:
        with self._lock:
            self._closed = True
        asyncio.run_coroutine_threadsafe(self._shut(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _wait(self, step: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            future = None if self._closed else asyncio.run_coroutine_threadsafe(step, self._loop)
        if future is None:
            step.close()
        else:
            with suppress(CancelledError):
                return future.result()
        raise Unavailable("this node is stopping")

    async def _exchange(
        self, url: str, route: str, request: bytes
    ) -> AsyncGenerator[list[bytes], None]:
        idle = self._idle[url]
        while True:
            reused, answered = bool(idle), False
            client = idle.pop() if idle else self._connect(url)
            try:
                async with aclosing(_answer(client, route, request)) as batches:
                    async for pieces in batches:
                        answered = True
                        yield pieces
            except BaseException as error:
                await client.aclose()
                if not isinstance(error, httpx.HTTPError | OSError):
                    raise
                if isinstance(error, httpx.TimeoutException):
                    raise Unavailable(f"{url} was silent for {self._timeout:g} s") from None
                # The other node may have restarted since. Every call is safe to repeat.
                if answered or not reused:
                    cause = str(error) or type(error).__name__
                    raise Unavailable(f"cannot reach {url}: {cause}") from None
            else:
                idle.append(client)
                if len(idle) > _IDLE_CONNECTIONS:
                    await idle.pop(0).aclose()
                return

    def _connect(self, url: str) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            base_url=url + PATH,
            headers=self._headers,
            http1=False,
            http2=True,
            verify=self._trust,
            timeout=self._timeout,
            trust_env=False,
        )

    async def _shut(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._loop.shutdown_asyncgens()
        for clients in self._idle.values():
            await asyncio.gather(*(client.aclose() for client in clients), return_exceptions=True)


async def _answer(
    client: httpx.AsyncClient, route: str, request: bytes
) -> AsyncGenerator[list[bytes], None]:
    async with client.stream("POST", route, content=request) as response:
        if response.status_code != 200:
            status = f"{response.status_code} {response.reason_phrase}"
            raise Unavailable(f"{response.url.netloc.decode()} answered with HTTP status {status}")
        held, ended = bytearray(), False
        async for chunk in response.aiter_raw():
            held += chunk
            frames = take_frames(held)
            if pieces := [data for kind, data in frames if kind == Kind.DATA]:
                yield pieces
            for kind, data in frames:
                if kind == Kind.ERROR:
                    raise read_error(data)
                ended = kind == Kind.END
        if not ended:
            raise Unavailable("its answer was cut short")


async def _next(batches: AsyncGenerator[T, None]) -> T | None:
    return await anext(batches, None)
