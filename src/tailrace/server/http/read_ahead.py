"""Reads a request's body many frames at a time.

Granian gives one frame for each `receive`, by way of two other threads, which costs far more than
a small frame's row. It starts each call at once, and its one thread serves them in the order in
which they were made. So many are kept waiting, and those that have finished are taken together.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from typing import Any

from starlette.types import Receive, Scope

from tailrace.server.http.asgi import ClientLeft
from tailrace.server.http.streaming import idle_error

# Either way at most 16 MiB: an HTTP/2 frame has up to 16 KiB, and a piece of HTTP/1.1 up to 1 MiB.
_MOST_FRAMES, _MOST_PIECES = 1024, 16
_GATHER_SECONDS = 0.001


async def chunks_of(
    scope: Scope, receive: Receive, idle_seconds: int
) -> AsyncGenerator[bytes, None]:
    """The body, in pieces of whatever had arrived."""
    most = _MOST_FRAMES if scope.get("http_version") == "2" else _MOST_PIECES
    waiting, depth = deque[Any](), 2
    try:
        while True:
            waiting.extend(receive() for _ in range(depth - len(waiting)))
            try:
                async with asyncio.timeout(idle_seconds):
                    message = await waiting.popleft()
            except TimeoutError:
                raise idle_error(idle_seconds) from None
            bodies = [message.get("body", b"")]
            while message.get("more_body") and waiting and _is_done(waiting[0]):
                message = waiting.popleft().result()
                bodies.append(message.get("body", b""))
            yield b"".join(bodies)
            if message["type"] != "http.request":
                raise ClientLeft
            if not message.get("more_body"):
                return
            depth = min(most, max(depth, 4 * len(bodies)))
            if len(bodies) > 1:
                # Calls that finish while nothing awaits them wake nobody.
                await asyncio.sleep(_GATHER_SECONDS)
    finally:
        for call in waiting:
            call.close() if asyncio.iscoroutine(call) else call.cancel()


def _is_done(call: Any) -> bool:
    """A plain coroutine, as middleware gives, does nothing until it is awaited."""
    return not asyncio.iscoroutine(call) and call.done()
