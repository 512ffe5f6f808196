"""A session with a node: the Python API, and what the command line is built on."""

import re
from collections.abc import Generator, Iterable
from contextlib import closing
from decimal import Decimal
from typing import Any, Protocol, Self
from weakref import WeakSet

import msgspec

from tailrace.client.protocol import (
    End,
    Failure,
    Frame,
    KeyType,
    ProduceRequest,
    Rows,
    SessionState,
    SqlRequest,
    Start,
)
from tailrace.client.results import Frames, Result, Subscription, python_rows
from tailrace.errors import Rejected

_LIMIT = re.compile(r"\bLIMIT\s+[\d$]", re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")
_decode = msgspec.json.Decoder(Frame, float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


class Transport(Protocol):
    def run(self, request: SqlRequest) -> Generator[bytes, None, None]:
        """The response's lines. Closing the generator cancels the statement."""

    def produce(self, request: ProduceRequest) -> None: ...
    def close_query(self, query_id: str) -> None: ...
    def close(self) -> None: ...


class Connection:
    """Takes both dialects. SET, DEFINE and USE last until it is closed."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._session = SessionState()
        self._subscriptions: WeakSet[Subscription] = WeakSet()

    def execute(self, sql: str) -> list[Result]:
        """Runs a script, and raises at its first error."""
        results, columns = [], []
        rows: list[tuple[Any, ...]] = []
        with closing(self.frames(sql)) as frames:
            for frame in frames:
                match frame:
                    case Start(endless=True) if not _LIMIT.search(frame.statement):
                        raise Rejected("this push query has no end", hint="use subscribe()")
                    case Start():
                        columns, rows = frame.columns, []
                    case Rows():
                        rows += python_rows(columns, frame.rows)
                    case End():
                        results.append(Result(columns, rows, frame.message))
        return results

    def query(self, sql: str) -> Result:
        """Runs a script, and returns the result of its last statement."""
        results = self.execute(sql)
        if not results:
            raise Rejected("there is no statement to run")
        return results[-1]

    def subscribe(self, sql: str) -> Subscription:
        """Starts a push query, after any statements before it. It is running on return."""
        frames = self.frames(sql)
        for frame in frames:
            if isinstance(frame, Start) and frame.endless:
                subscription = Subscription(frame, frames, self._transport.close_query)
                self._subscriptions.add(subscription)
                return subscription
        raise Rejected("there is no push query to subscribe to", hint="add EMIT CHANGES")

    def produce(
        self,
        topic: str,
        values: Iterable[object],
        keys: Iterable[object] | None = None,
        *,
        key_type: KeyType = "auto",
        header: list[str] | None = None,
        delimiter: str | None = None,
    ) -> None:
        """Writes all the messages or none. Text goes as it is, None as null, the rest as JSON."""
        if isinstance(values, str | bytes | dict):
            raise Rejected("values must be a list of messages, not one message")
        texts = None if keys is None else list(map(_text, keys))
        request = ProduceRequest(
            topic, list(map(_text, values)), texts, key_type, header, delimiter
        )
        self._transport.produce(request)

    def frames(self, sql: str) -> Frames:
        """Runs a script, and streams its results with values as JSON has them."""
        if not sql.isascii() and _SURROGATE.search(sql):
            raise Rejected("the SQL is not valid Unicode text", hint="write it in UTF-8")
        with closing(self._transport.run(SqlRequest(sql, self._session))) as lines:
            for line in lines:
                frame = _decode(line)
                if isinstance(frame, Failure):
                    raise frame.error(sql)
                if isinstance(frame, End):
                    self._session = frame.session
                yield frame

    def close(self) -> None:
        for subscription in list(self._subscriptions):
            subscription.close()
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _text(message: object) -> str | None:
    if isinstance(message, bytes):
        try:
            return message.decode()
        except UnicodeDecodeError:
            raise Rejected("a message must be UTF-8 text", hint="use INSERT instead") from None
    return message if message is None or isinstance(message, str) else _encode(message).decode()
