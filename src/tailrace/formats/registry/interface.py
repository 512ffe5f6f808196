"""What the formats ask of a schema registry."""

from typing import Literal, NamedTuple, Protocol
from uuid import UUID

from msgspec import Struct

from tailrace.errors import Unavailable
from tailrace.schema import Format

SchemaKind = Literal["AVRO", "JSON", "PROTOBUF"]
SchemaId = int | UUID

MAX_SCHEMA_BYTES = 900_000


class Reference(Struct, frozen=True):
    """Another schema, which this one knows as `name`."""

    name: str
    subject: str
    version: int


class Schema(Struct, frozen=True):
    kind: SchemaKind
    text: str
    references: tuple[Reference, ...] = ()


class Forbidden(Unavailable):
    """The registry knows the user, who may not do this to the subject."""


class Registered(NamedTuple):
    id: int
    version: int
    schema: Schema


class Registry(Protocol):
    """Safe to share between threads. A registry that cannot answer raises `Unavailable`."""

    def by_id(self, schema_id: SchemaId, subject: str | None = None) -> Schema | None:
        """Each context of a registry has ids of its own. The subject tells which is meant."""

    def latest(self, subject: str) -> Registered | None: ...
    def version(self, subject: str, version: int) -> Registered | None: ...

    def incompatibilities(self, subject: str, schema: Schema) -> list[str]:
        """Why the subject would refuse the schema. Empty if it would take it."""

    def register(self, subject: str, schema: Schema) -> int:
        """The schema's id. Safe to repeat. Raises `Rejected` if it is invalid or incompatible."""

    def delete_subject(self, subject: str) -> None:
        """Ids stay valid. A subject that does not exist is no error."""

    def close(self) -> None: ...


def subject_of(topic: str, is_key: bool, format: Format | None = None) -> str:
    if format and format.subject_strategy:
        prefix = f"{topic}-" if format.subject_strategy == "TopicRecordNameStrategy" else ""
        return f"{prefix}{format.schema_full_name}"
    return f"{topic}-{'key' if is_key else 'value'}"
