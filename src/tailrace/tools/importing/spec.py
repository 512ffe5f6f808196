"""What an import is to do. Inference proposes one, and the user may change any of it."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, NamedTuple, Self

from msgspec import Meta, Struct

from tailrace.formats.headers import FieldNames
from tailrace.formats.registry.frames import VALUE_HEADER, with_frame
from tailrace.log import Record

MAX_COLUMNS = 1000
BY_POSITION = ("csv", "tsv", "tabseparated")
"""The formats, in lower case, whose fields fill the columns in order."""

Origin = Literal["field", "key", "int_key", "bigint_key", "partition", "offset", "timestamp"]
"""A field of the message's value, or something that Kafka keeps beside it."""

_EPOCH = datetime.fromtimestamp(0, UTC)


class Cluster(Struct, kw_only=True, forbid_unknown_fields=True):
    """With neither of its fields, the node's own topics."""

    cluster: str = ""
    """A named connection."""
    brokers: str = ""


class TopicRequest(Cluster, kw_only=True):
    topic: str
    format: str = ""
    delimiter: str = ""
    """Of CSV. For either, empty leaves it to inference."""


class ImportColumn(Struct, forbid_unknown_fields=True):
    name: str
    type: str
    field: str | None = None
    """Its name in the messages, if that differs."""
    origin: Origin = "field"
    nested: bool = False
    """Whether the dots in its field lead into objects."""
    stored: bool = True
    """If not, it only holds a place, in a format whose fields go by position."""
    repeats_key: Origin | None = None
    """For a field that equals the message's key: how a tombstone, which has only that, gives it."""

    @property
    def path(self) -> list[str]:
        return self.source.split(".") if self.nested else [self.source]

    @property
    def source(self) -> str:
        return self.name if self.field is None else self.field


class DeclaredColumn(Struct, forbid_unknown_fields=True):
    """A column of a streaming table, in ksqlDB's dialect."""

    name: str
    type: str
    is_key: bool = False


class ImportSpec(TopicRequest, kw_only=True):
    table: str
    columns: Annotated[list[ImportColumn], Meta(max_length=MAX_COLUMNS)]
    database: str = "default"
    delimiter: str = ","
    skip_unknown_fields: bool = True
    """If not, a message that has a field with no column is a dead letter, which names it."""
    mode: Literal["append", "upsert"] = "append"
    keys: list[str] = []
    """The unique key of an upsert, or the order of an appended table."""
    start: Literal["earliest", "latest"] = "earliest"
    group: str = ""
    streaming_table: str = ""
    """For a database's change events: what applies them, in place of a HaKafka table."""
    declared: Annotated[list[DeclaredColumn], Meta(max_length=MAX_COLUMNS)] = []
    """Its columns, if the events have no schema to give them."""

    @property
    def fields(self) -> list[ImportColumn]:
        return [column for column in self.columns if column.origin == "field"]

    @property
    def stored(self) -> list[ImportColumn]:
        return [column for column in self.columns if column.stored]

    @property
    def format_settings(self) -> dict[str, str]:
        own = self.format.upper().startswith("CSV") and self.delimiter != ","
        settings = {"format_csv_delimiter": self.delimiter} if own else {}
        if not self.skip_unknown_fields:
            settings["input_format_skip_unknown_fields"] = "0"
        return settings

    @property
    def deletes(self) -> bool:
        """Whether a message with no value deletes a row, which its key alone must then name."""
        origins = [c.repeats_key or c.origin for c in self.stored if c.name in self.keys]
        return self.mode == "upsert" and len(origins) == 1 and origins[0].endswith("key")


class Message(Struct, kw_only=True):
    partition: int = 0
    offset: int = 0
    timestamp: Annotated[int, Meta(ge=-1, lt=2**47)] = 0
    key: bytes | None = None
    value: bytes | None = None
    names: FieldNames | None = None

    @classmethod
    def of(cls, record: Record) -> Self:
        _, partition, offset, timestamp, key, value, headers = record
        value = with_frame(value, headers, VALUE_HEADER)
        return cls(
            partition=partition,
            offset=offset,
            timestamp=timestamp,
            key=key,
            value=value,
            names=FieldNames.among(headers),
        )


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
