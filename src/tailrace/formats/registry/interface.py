"""What the formats ask of a schema registry, and how a message names its schema."""

from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from tailrace.errors import BadRecord

SchemaKind = Literal["AVRO", "JSON", "PROTOBUF"]

MAX_SCHEMA_BYTES = 900_000
FRAME_SIZE = 5


class Reference(Struct, frozen=True):
    """Another schema, which this one knows as `name`."""

    name: str
    subject: str
    version: int


class Schema(Struct, frozen=True):
    kind: SchemaKind
    text: str
    references: tuple[Reference, ...] = ()


class Registered(NamedTuple):
    id: int
    version: int
    schema: Schema


class Registry(Protocol):
    """Safe to share between threads. A registry that cannot answer raises `Unavailable`."""

    def by_id(self, schema_id: int) -> Schema | None: ...
    def latest(self, subject: str) -> Registered | None: ...
    def version(self, subject: str, version: int) -> Registered | None: ...

    def incompatibilities(self, subject: str, schema: Schema) -> list[str]:
        """Why the subject would refuse the schema. Empty if it would take it."""

    def register(self, subject: str, schema: Schema) -> int:
        """The schema's id. Safe to repeat. Raises `Rejected` if it is invalid or incompatible."""

    def delete_subject(self, subject: str) -> None:
        """Ids stay valid. A subject that does not exist is no error."""

    def close(self) -> None: ...


def subject_of(topic: str, is_key: bool) -> str:
    return f"{topic}-{'key' if is_key else 'value'}"


def frame(schema_id: int) -> bytes:
    """What stands before the payload of a message that was written with a registered schema."""
    return b"\0" + schema_id.to_bytes(4, "big")


def split_frame(data: bytes) -> tuple[int, bytes]:
    """A message's schema id and its payload."""
    if len(data) < FRAME_SIZE or data[0]:
        raise BadRecord("it does not start with a zero byte and a schema id")
    return int.from_bytes(data[1:FRAME_SIZE], "big"), data[FRAME_SIZE:]
