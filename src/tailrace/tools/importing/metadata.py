"""The columns that come from beside a message's value, for a view and for a preview."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tailrace.tools.importing.spec import Message, Origin

_EPOCH = datetime.fromtimestamp(0, UTC)


class Metadata(NamedTuple):
    type: str
    virtual: str
    """The HaKafka table's column that it is made from."""
    expression: str
    value: Callable[[Message], object]


def _number_key(size: int) -> Metadata:
    """Kafka's own serializers write numbers big-endian."""
    kind = f"Int{size * 8}"

    def value(message: Message) -> int | None:
        key = message.key or b""
        return int.from_bytes(key, signed=True) if len(key) == size else None

    expression = f"if(length(_key) = {size}, reinterpretAs{kind}(reverse(_key)), NULL)"
    return Metadata(f"Nullable({kind})", "_key", expression, value)


def _time(message: Message) -> str:
    return f"{_EPOCH + timedelta(milliseconds=message.timestamp):%Y-%m-%d %H:%M:%S.%f}"[:-3]


METADATA: dict[Origin, Metadata] = {
    "key": Metadata("String", "_key", "_key", lambda m: (m.key or b"").decode(errors="replace")),
    "int_key": _number_key(4),
    "bigint_key": _number_key(8),
    "partition": Metadata("UInt64", "_partition", "_partition", lambda m: m.partition),
    "offset": Metadata("UInt64", "_offset", "_offset", lambda m: m.offset),
    "timestamp": Metadata(
        "Nullable(DateTime64(3, 'UTC'))", "_timestamp_ms", "_timestamp_ms", _time
    ),
}
