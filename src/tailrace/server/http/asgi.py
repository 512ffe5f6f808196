"""Reads requests and writes responses at the level of ASGI, where the busy routes work."""

from collections.abc import Iterable
from decimal import Decimal
from typing import TypeVar

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tailrace.errors import LimitExceeded, Rejected

T = TypeVar("T")

Header = tuple[bytes, bytes]
JSON = b"application/json"

encode = msgspec.json.Encoder(decimal_format="number").encode


class ClientLeft(BaseException):
    """Nobody is there to answer. Like a cancellation, it passes every handler of errors."""


class TooLarge(LimitExceeded):
    def __init__(self, what: str, limit: int, setting: str) -> None:
        super().__init__(f"{what} is larger than the limit of {limit:,} bytes ({setting})")


def decoder(shape: type[T]) -> msgspec.json.Decoder[T]:
    return msgspec.json.Decoder(shape, float_hook=Decimal)


def decode(text: bytes, using: msgspec.json.Decoder[T], what: str = "the request") -> T:
    try:
        return using.decode(text.removeprefix(b"\xef\xbb\xbf"))
    except (msgspec.DecodeError, UnicodeDecodeError, ArithmeticError) as error:
        raise Rejected(f"cannot read {what}: {error}") from None
    except RecursionError:
        raise LimitExceeded(f"{what} is nested too deeply") from None


def header(scope: Scope, name: bytes) -> bytes:
    for key, value in scope["headers"]:
        if key == name:
            return bytes(value)
    return b""


async def read_body(receive: Receive) -> bytes:
    """The whole body, whose size `AccessControl` bounds."""
    chunks = []
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientLeft
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(chunks)


def warning_header(text: str | None) -> list[Header]:
    """A header breaks no client, as a further item in the body could."""
    return [(b"tailrace-warning", text.encode("unicode_escape").strip())] if text else []


async def respond(
    send: Send, status: int, body: bytes, media_type: bytes = JSON, headers: Iterable[Header] = ()
) -> None:
    headers = [(b"content-type", media_type), *headers]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def json_response(body: object, status: int = 200) -> Response:
    return Response(encode(body), status, media_type=JSON.decode())
