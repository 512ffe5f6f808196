"""What a node and its workers say to each other, as MessagePack over a socket pair."""

from pathlib import Path

import msgspec

from tailrace.config import Config
from tailrace.runtime.queries import Query
from tailrace.status import Status


class Setup(msgspec.Struct, frozen=True):
    """The first message. Settings hold secrets, so they stay off the command line."""

    config: Config
    log_level: int
    usage_file: int
    place: int
    """Which of the node's workers this is."""


class Run(msgspec.Struct, frozen=True, tag="run"):
    query: Query
    slot: int
    """Which of the query's members on this node the worker is."""


class Stop(msgspec.Struct, frozen=True, tag="stop"):
    query_id: str


class Statuses(msgspec.Struct, frozen=True):
    """It also serves as the worker's heartbeat."""

    orders: int
    """How many `Run` and `Stop` messages the worker had taken by then."""
    queries: dict[str, Status]
    """Those that are running or still stopping."""


def _encode_path(value: object) -> str:
    if isinstance(value, Path):
        return str(value.absolute())
    raise NotImplementedError(type(value))


encode = msgspec.msgpack.Encoder(enc_hook=_encode_path).encode
decode_setup = msgspec.msgpack.Decoder(Setup, dec_hook=lambda kind, text: kind(text)).decode
decode_order = msgspec.msgpack.Decoder(Run | Stop).decode
decode_statuses = msgspec.msgpack.Decoder(Statuses).decode
