"""Routes about the cluster: its members, and calls from other nodes."""

import asyncio
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Semaphore
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from tailrace.cluster.membership.members import Member, Members, NodeName
from tailrace.cluster.rpc.frames import KEEPALIVE_SECONDS, PATH, Kind, error_frame, frame
from tailrace.cluster.rpc.network import Network
from tailrace.errors import LimitExceeded
from tailrace.server.http.asgi import ClientLeft, header, json_response, read_body, respond
from tailrace.server.http.errors import client_error
from tailrace.server.http.streaming import Body, in_thread, while_connected
from tailrace.server.users import session_of

_THREADS = ThreadPoolExecutor(64, "peer")
"""Apart from those of clients, or two nodes that wait for each other could use them all up."""
_PIECES_AHEAD = 4
_STALL_SECONDS = 600
"""A caller that takes nothing for this long is given up, with whatever its handler holds."""
_UNKNOWN_TOKEN_SECONDS = 0.5


def member_routes(members: Members) -> list[Route]:
    async def status(_: Request) -> Response:
        # The dead come first, so that a node which has taken over an address is the one shown.
        known = sorted(members.known(), key=lambda member: member.alive)
        hosts = {
            urlsplit(m.presence.url).netloc: _status(m, members) for m in known if m.presence.url
        }
        return json_response({"clusterStatus": hosts})

    async def retire(request: Request) -> Response:
        session_of(request.scope).require_admin("retire a node")
        await in_thread(partial(members.retire, NodeName(**request.path_params)))
        return Response(status_code=204)

    return [
        Route("/clusterStatus", status),
        Route("/api/v1/nodes/{shard:int}/{replica:path}", retire, methods=["DELETE"]),
    ]


def _status(member: Member, members: Members) -> dict[str, object]:
    lags = members.lags() if member.node == members.node else member.presence.lags
    return {
        "hostAlive": member.alive,
        "lastStatusUpdateMs": member.heard_ms,
        "activeStandbyPerQuery": {},
        "hostStoreLags": {"stateStoreLags": {}, "updateTimeMs": member.heard_ms},
        "tailraceQueryLags": lags if member.alive else {},
    }


class PeerCalls:
    """Answers other nodes, which show a token of their own in place of a password."""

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
                async with while_connected(receive, _STALL_SECONDS) as active:
                    await relay.deliver(Body(send, b"application/octet-stream"), active)
            finally:
                relay.abandon()
        return None

    async def _admits(self, token: bytes) -> bool:
        if not self._network.admits(token):
            # A node that has just started may be ahead of its first heartbeat.
            await asyncio.sleep(_UNKNOWN_TOKEN_SECONDS)
        return self._network.admits(token)


class _Relay:
    """Runs a handler in one thread, a few pieces ahead of the caller."""

    def __init__(self, handler: Callable[[], Iterator[bytes]]) -> None:
        self._loop = asyncio.get_running_loop()
        self._frames: asyncio.Queue[bytes] = asyncio.Queue()
        self._free_slots = Semaphore(_PIECES_AHEAD)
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
            if taken := sum(piece != _KEEPALIVE for piece in ready):
                self._free_slots.release(taken)

    def abandon(self) -> None:
        self._abandoned = True
        self._work.cancel()
        self._free_slots.release()

    async def _next(self) -> bytes:
        with suppress(TimeoutError):
            async with asyncio.timeout(KEEPALIVE_SECONDS):
                return await self._frames.get()
        return _KEEPALIVE

    def _produce(self, handler: Callable[[], Iterator[bytes]]) -> None:
        pieces = None
        try:
            for piece in (pieces := handler()):
                if piece:
                    self._free_slots.acquire()
                    self._hand_over(frame(Kind.DATA, piece))
                if self._abandoned:
                    return
            self._hand_over(frame(Kind.END))
        except Exception as error:
            self._hand_over(error_frame(client_error(error)))
        finally:
            if isinstance(pieces, Generator):
                pieces.close()

    def _hand_over(self, data: bytes) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._frames.put_nowait, data)


_KEEPALIVE = frame(Kind.DATA)
