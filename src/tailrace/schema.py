"""SQL types, columns and catalog entries of the ksqlDB dialect, as plain data.

Every package holds a value of a type in the same way, and NULL as None:

    BOOLEAN            bool            BYTES      bytes
    INTEGER, BIGINT    int             DATE       int, days since the epoch
    DOUBLE             float           TIME       int, milliseconds since midnight
    STRING             str             TIMESTAMP  int, milliseconds since the epoch
    DECIMAL            Decimal, at the type's scale
    ARRAY              list            MAP        dict
    STRUCT             dict with every field, in the type's order
"""

from typing import Any, Literal

from msgspec import Struct

from tailrace.days import DAY_MS, local_day, midnight

Row = tuple[Any, ...]
"""One value for each column, in order. A key is a row of the key columns."""

PrimitiveName = Literal[
    "BOOLEAN", "INTEGER", "BIGINT", "DOUBLE", "STRING", "BYTES", "DATE", "TIME", "TIMESTAMP"
]


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


class Primitive(Struct, frozen=True, tag="primitive"):
    name: PrimitiveName

    def __str__(self) -> str:
        return self.name


class DecimalType(Struct, frozen=True, tag="decimal"):
    precision: int
    scale: int

    def __str__(self) -> str:
        return f"DECIMAL({self.precision}, {self.scale})"


class ArrayType(Struct, frozen=True, tag="array"):
    item: "SqlType"

    def __str__(self) -> str:
        return f"ARRAY<{self.item}>"


class MapType(Struct, frozen=True, tag="map"):
    key: "SqlType"
    value: "SqlType"

    def __str__(self) -> str:
        return f"MAP<{self.key}, {self.value}>"


class Field(Struct, frozen=True):
    name: str
    type: "SqlType"

    def __str__(self) -> str:
        return f"{quoted(self.name)} {self.type}"


class StructType(Struct, frozen=True, tag="struct"):
    fields: tuple[Field, ...]

    def __str__(self) -> str:
        return f"STRUCT<{', '.join(map(str, self.fields))}>"


SqlType = Primitive | DecimalType | ArrayType | MapType | StructType

BOOLEAN = Primitive("BOOLEAN")
INTEGER = Primitive("INTEGER")
BIGINT = Primitive("BIGINT")
DOUBLE = Primitive("DOUBLE")
STRING = Primitive("STRING")
BYTES = Primitive("BYTES")
DATE = Primitive("DATE")
TIME = Primitive("TIME")
TIMESTAMP = Primitive("TIMESTAMP")


PSEUDOCOLUMNS: dict[str, SqlType] = {
    "ROWTIME": BIGINT,
    "ROWPARTITION": INTEGER,
    "ROWOFFSET": BIGINT,
}
WINDOW_BOUNDS = ("WINDOWSTART", "WINDOWEND")


class Column(Struct, frozen=True):
    name: str
    type: SqlType
    role: Literal["key", "value", "headers"] = "value"
    header: str | None = None
    """With the role `headers`: the one header to read, or None for all of them."""
    hidden: bool = False
    """A query needed it but did not select it, so `*` leaves it out."""

    @property
    def field(self) -> Field:
        return Field(self.name, self.type)

    def __str__(self) -> str:
        if self.role == "headers":
            suffix = " HEADERS" if self.header is None else f" HEADER('{self.header}')"
        else:
            suffix = " KEY" if self.role == "key" else ""
        return f"{self.field}{suffix}"


class Format(Struct, frozen=True):
    """How the keys or the values of a topic are written."""

    name: str
    wrapped: bool = True
    """False when a lone column is written bare, not as an object with one field."""
    delimiter: str | None = None
    schema_id: int | None = None
    schema_full_name: str | None = None
    nullable_representation: Literal["OPTIONAL", "WRAPPER", "FLAGGED"] | None = None
    """How Protobuf keeps NULLs. FLAGGED is OPTIONAL, with a flag for each array and map."""
    subject_strategy: Literal["RecordNameStrategy", "TopicRecordNameStrategy"] | None = None
    """What names the subject in the registry, unless the topic alone does."""


class KeyWindow(Struct, frozen=True):
    """The kind of window that the keys of a topic carry."""

    kind: Literal["TUMBLING", "HOPPING", "SESSION"]
    size_ms: int | None = None
    """None for sessions, whose keys hold their own end."""
    retention_ms: int | None = None
    zone: str | None = None
    """Its windows are whole days by the clocks of this zone."""

    def end_of(self, start: int) -> int:
        """Of a tumbling or hopping window."""
        assert self.size_ms is not None
        if self.zone is None:
            return start + self.size_ms
        return midnight(local_day(start, self.zone) + self.size_ms // DAY_MS, self.zone)


class TimestampColumn(Struct, frozen=True):
    name: str
    pattern: str | None = None


class Envelope(Struct, frozen=True):
    """Says that a source comes from a database's change events, as Debezium writes them."""

    topic: str
    """That of the events. A table's own topic is another, with the rows that they come to."""
    encodings: tuple[tuple[str, str], ...] = ()
    """How some columns are written, for messages with no schema."""


class Source(Struct, frozen=True, kw_only=True):
    """A stream or a table in the catalog."""

    name: str
    kind: Literal["STREAM", "TABLE"]
    columns: tuple[Column, ...]
    """Without pseudocolumns and window bounds."""
    topic: str
    partitions: int
    key_format: Format
    value_format: Format
    window: KeyWindow | None = None
    timestamp: TimestampColumn | None = None
    read_only: bool = False
    """Declared with CREATE SOURCE."""
    derived: bool = False
    """Made by CREATE ... AS SELECT."""
    statement: str = ""
    envelope: Envelope | None = None

    @property
    def is_database_copy(self) -> bool:
        """Whether its topic was made just to hold the rows that a database's events come to."""
        return self.envelope is not None and self.envelope.topic != self.topic

    @property
    def key_fields(self) -> tuple[Field, ...]:
        return tuple(column.field for column in self.columns if column.role == "key")

    @property
    def value_fields(self) -> tuple[Field, ...]:
        return tuple(column.field for column in self.columns if column.role == "value")


class DeadLetter(Struct, frozen=True, kw_only=True):
    """A message that could not be used, as `system.dead_letters` shows it."""

    source: str
    """The query id, HaKafka table or view that failed on it."""
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    raw: bytes | None
    reason: str
    identity: str = ""
    """The topic's, where the same letter may be sent again and must show once."""
    version: int = 1
