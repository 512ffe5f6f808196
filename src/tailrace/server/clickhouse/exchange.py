"""One ASGI request as blocking calls, for the thread that runs its statement."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from typing import TypeVar

from starlette.types import Message, Receive, Send

T = TypeVar("T")


class ClientGone(Exception):
    """The client has left, or the server is stopping."""


class Exchange:
    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._chunks: asyncio.Queue[bytes | Exception | None] = asyncio.Queue(maxsize=4)
        self._ended = False
        self.gone = threading.Event()
        self.started = False

    async def listen(self) -> None:
        """Passes the body on, and returns when the client leaves."""
        try:
            while (message := await self._receive())["type"] == "http.request":
                if body := message.get("body"):
                    await self._chunks.put(body)
                if not message.get("more_body"):
                    await self._chunks.put(None)
        except Exception as error:
            # The body is past a limit, and the statement's thread still has to say so.
            await self._chunks.put(error)
            await asyncio.Future()

    def body(self) -> Iterator[bytes]:
        while not self._ended:
            chunk = self._wait(self._chunks.get)
            if isinstance(chunk, bytes):
                yield chunk
                continue
            self._ended = True
            if chunk:
                raise chunk

    def start(self, status: int, headers: Mapping[str, str]) -> None:
        self.started = True
        encoded = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        self._emit({"type": "http.response.start", "status": status, "headers": encoded})

    def write(self, data: bytes, *, last: bool = False) -> None:
        if data or last:
            self._emit({"type": "http.response.body", "body": data, "more_body": not last})

    def _emit(self, message: Message) -> None:
        self._wait(lambda: self._send(message))

    def _wait(self, step: Callable[[], Awaitable[T]]) -> T:
        async def run() -> T:
            if self.gone.is_set():
                raise ClientGone
            return await step()

        if self.gone.is_set():
            raise ClientGone
        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        while True:
            try:
                return future.result(timeout=0.1)
            except CancelledError:
                raise ClientGone from None
            except TimeoutError:
                if self.gone.is_set():
                    future.cancel()
                    raise ClientGone from None
