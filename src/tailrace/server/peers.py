"""Answers the calls of other nodes, which show a token of their own in place of a password."""

import asyncio
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Semaphore

from starlette.types import Receive, Scope, Send

from tailrace.cluster.rpc.frames import PATH, PULSE_SECONDS, Kind, error_frame, frame
from tailrace.cluster.rpc.network import Network
from tailrace.errors import LimitExceeded
from tailrace.server.asgi import ClientLeft, header, read_body, respond
from tailrace.server.refusals import explained
from tailrace.server.streaming import Body, attended

_THREADS = ThreadPoolExecutor(64, "peer")
"""Apart from those of clients, or two nodes that wait for each other could use them all up."""
_PIECES_AHEAD = 4
_STALL_SECONDS = 600
"""A caller that takes nothing for this long is given up, with whatever its handler holds."""
_STRANGER_SECONDS = 0.5


class PeerCalls:
    def __init__(self, network: Network) -> None:
        self._network = network

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        if not await self._admits(header(scope, b"authorization").removeprefix(b"Bearer ")):
            message = b"only the nodes of this cluster may call this route\n"
            return await respond(send, 403, message, b"text/plain")
        with suppress(ClientLeft, LimitExceeded):
            route, request = scope["path"].removeprefix(PATH), await read_body(receive)
            relay = _Relay(partial(self._network.answer, route, request))
            try:
                async with attended(receive, _STALL_SECONDS) as active:
                    await relay.deliver(Body(send, b"application/octet-stream"), active)
            finally:
                relay.abandon()
        return None

    async def _admits(self, token: bytes) -> bool:
        if not self._network.admits(token):
            # A node that has just started may be ahead of its first heartbeat.
            await asyncio.sleep(_STRANGER_SECONDS)
        return self._network.admits(token)


class _Relay:
    """Runs a handler in one thread, a few pieces ahead of the caller."""

    def __init__(self, handler: Callable[[], Iterator[bytes]]) -> None:
        self._loop = asyncio.get_running_loop()
        self._frames: asyncio.Queue[bytes] = asyncio.Queue()
        self._room = Semaphore(_PIECES_AHEAD)
        self._abandoned = False
        self._work = _THREADS.submit(self._produce, handler)

    async def deliver(self, body: Body, active: Callable[[], None]) -> None:
        more = True
        while more:
            ready = [await self._next()]
            while not self._frames.empty():
                ready.append(self._frames.get_nowait())
            more = ready[-1][0] == Kind.DATA
            await body.write(b"".join(ready), more=more)
            active()
            if taken := sum(piece != _PULSE for piece in ready):
                self._room.release(taken)

    def abandon(self) -> None:
        self._abandoned = True
        self._work.cancel()
        self._room.release()

    async def _next(self) -> bytes:
        with suppress(TimeoutError):
            async with asyncio.timeout(PULSE_SECONDS):
                return await self._frames.get()
        return _PULSE

    def _produce(self, handler: Callable[[], Iterator[bytes]]) -> None:
        pieces = None
        try:
            for piece in (pieces := handler()):
                if piece:
                    self._room.acquire()
                    self._hand_over(frame(Kind.DATA, piece))
                if self._abandoned:
                    return
            self._hand_over(frame(Kind.END))
        except Exception as error:
            self._hand_over(error_frame(explained(error)))
        finally:
            if isinstance(pieces, Generator):
                pieces.close()

    def _hand_over(self, data: bytes) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._frames.put_nowait, data)


_PULSE = frame(Kind.DATA)
