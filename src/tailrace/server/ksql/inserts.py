"""`/inserts-stream`: rows come in and acknowledgements go out on one request, a line each."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Any

from msgspec import Struct
from starlette.types import Receive, Scope, Send

from tailrace.engine.core import Engine
from tailrace.engine.writing import Inserter
from tailrace.errors import Rejected, TailraceError
from tailrace.server.http.asgi import (
    JSON,
    TooLarge,
    decode,
    decoder,
    encode,
    header,
    respond,
)
from tailrace.server.http.errors import ksql_error, ksql_error_response
from tailrace.server.http.read_ahead import chunks_of
from tailrace.server.http.streaming import Body, in_thread
from tailrace.server.ksql.framing import DELIMITED
from tailrace.server.ksql.requests import Request


class _Arguments(Struct):
    target: str
    properties: dict[str, Any] | None = None


_GROUP_BYTES = 1 << 20
"""With this much waiting for a commit, the request is not read further."""
_LINGER_SECONDS = 0.02
"""After a small group from a client that is not waiting for each row, to gather more."""
_LINGER_ROWS = 500
_ARGUMENTS = decoder(_Arguments)
_ROW = decoder(dict[str, Any])


class _Acknowledgements:
    """Numbers the rows from 0, and writes the outcome of each."""

    def __init__(self, send: Send, as_array: bool) -> None:
        self.body = Body(send, JSON if as_array else DELIMITED)
        self._as_array = as_array
        self._count = 0

    def head(self) -> bytes:
        return b"[" if self._as_array else b""

    def item(self, error: Exception | None) -> bytes:
        outcome = {"status": "ok", "seq": self._count}
        if error is not None:
            outcome = ksql_error(error) | outcome | {"status": "error"}
        self._count += 1
        if self._as_array:
            return b"," * (self._count > 1) + encode(outcome)
        return encode(outcome) + b"\n"

    def tail(self) -> bytes:
        return b"]" if self._as_array else b""


class _WaitingRows:
    """Gathers the rows that arrive during one commit, so that the next commit takes them all."""

    def __init__(self, lines: list[bytes]) -> None:
        self._lines = lines
        self._size = sum(map(len, lines))
        self._ended = False
        self._error: Exception | None = None
        self._arrived = asyncio.Event()
        self._taken = asyncio.Event()

    async def fill(self, batches: AsyncIterator[list[bytes]]) -> None:
        try:
            async for batch in batches:
                self._lines += batch
                self._size += sum(map(len, batch))
                self._arrived.set()
                if self._size >= _GROUP_BYTES:
                    self._taken.clear()
                    await self._taken.wait()
        except Exception as error:
            self._error = error
        self._ended = True
        self._arrived.set()

    async def take(self) -> list[bytes]:
        """No rows at the end. An error in reading is raised after the rows that came before it."""
        while not self._lines and not self._ended:
            self._arrived.clear()
            await self._arrived.wait()
        if not self._lines and self._error:
            raise self._error
        lines, self._lines, self._size = self._lines, [], 0
        self._taken.set()
        return lines


class Inserts:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._settings = engine.config.server

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._lines(scope, receive)) as batches:
            await self._answer(scope, batches, send)

    async def _answer(self, scope: Scope, batches: AsyncIterator[list[bytes]], send: Send) -> None:
        try:
            first = await anext(batches, None)
            if first is None:
                raise Rejected('the request must begin with a line such as {"target": "name"}')
            arguments = decode(first[0], _ARGUMENTS, "the first line")
            session = Request(properties=arguments.properties).session(scope)
            inserter = await in_thread(partial(self._engine.inserter, arguments.target, session))
        except Exception as error:
            return await respond(send, *ksql_error_response(error))
        acks = _Acknowledgements(send, header(scope, b"accept").startswith(JSON))
        return await self._acknowledge(inserter, first[1:], batches, acks)

    async def _acknowledge(
        self,
        inserter: Inserter,
        lines: list[bytes],
        batches: AsyncIterator[list[bytes]],
        acks: _Acknowledgements,
    ) -> None:
        waiting = _WaitingRows(lines)
        reading = asyncio.create_task(waiting.fill(batches))
        try:
            await acks.body.write(acks.head())
            while group := await waiting.take():
                outcomes = await in_thread(partial(_insert, inserter, group))
                await acks.body.write(b"".join(map(acks.item, outcomes)))
                if 1 < len(group) < _LINGER_ROWS:
                    await asyncio.sleep(_LINGER_SECONDS)
            await acks.body.write(acks.tail(), more=False)
        except Exception as error:
            await acks.body.fail(acks.item(error) + acks.tail())
        finally:
            reading.cancel()
            await asyncio.wait([reading])

    async def _lines(self, scope: Scope, receive: Receive) -> AsyncGenerator[list[bytes], None]:
        """The complete lines of each chunk, without blank ones."""
        limit, idle = self._settings.max_request_bytes, self._settings.idle_timeout_seconds
        pending = bytearray()
        async with aclosing(chunks_of(scope, receive, idle)) as chunks:
            async for chunk in chunks:
                pending += chunk
                if b"\n" in chunk:
                    *lines, rest = bytes(pending).split(b"\n")
                    pending = bytearray(rest)
                    if max(map(len, lines)) > limit:
                        raise TooLarge("a row", limit, "http.max_request_bytes")
                    if batch := list(filter(bytes.strip, lines)):
                        yield batch
                if len(pending) > limit:
                    raise TooLarge("a row", limit, "http.max_request_bytes")
        if pending.strip():
            yield [bytes(pending)]


def _insert(inserter: Inserter, lines: list[bytes]) -> list[TailraceError | None]:
    """A row that cannot be read fails alone."""
    rows, unreadable = [], {}
    for index, line in enumerate(lines):
        try:
            rows.append(decode(line, _ROW, "the row"))
        except TailraceError as error:
            unreadable[index] = error
    outcomes = iter(inserter.insert(rows))
    return [unreadable.get(index) or next(outcomes) for index in range(len(lines))]
