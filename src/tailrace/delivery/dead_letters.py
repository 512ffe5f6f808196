"""The table behind `system.dead_letters`, and the rows that go into it."""

import secrets
import time
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

import msgspec

from tailrace.delivery.reading.reader import Reader, Reading, size_of
from tailrace.log import Batch, Headers, Record
from tailrace.schema import (
    BIGINT,
    BYTES,
    INTEGER,
    STRING,
    TIMESTAMP,
    ArrayType,
    DeadLetter,
    Row,
    SqlType,
)
from tailrace.warehouse.catalog.snapshot import Table, TableColumn
from tailrace.warehouse.names import HIDDEN, TableName, literal, quote
from tailrace.warehouse.staging.loading import Rows
from tailrace.warehouse.store import Connection
from tailrace.warehouse.values import ROWS_FORMAT, encode_rows

# The digit is the format's version.
STORED = TableName(HIDDEN, "dead_letters_1")
VISIBLE = TableName(HIDDEN, "dead_letters")

_VALUES = r"""'[^']*'|"[^"]*"|-?\b\d+(\.\d+)?\b"""
CAUSE = f"leftUTF8(replaceRegexpAll(toValidUTF8(reason), {literal(_VALUES)}, '…'), 500)"
"""A letter's reason without the values in it, by which letters are grouped."""

_LAST_TIME_MS = 2**43

_COLUMNS: dict[str, tuple[str, SqlType]] = {
    "time": ("DateTime64(3)", TIMESTAMP),
    "source": ("String", STRING),
    "topic": ("String", STRING),
    "partition": ("UInt32", INTEGER),
    "offset": ("Int64", BIGINT),
    "timestamp": ("DateTime64(3)", TIMESTAMP),
    "key": ("Nullable(String)", BYTES),
    "raw": ("Nullable(String)", BYTES),
    "header_names": ("Array(String)", ArrayType(STRING)),
    "header_values": ("Array(Nullable(String))", ArrayType(BYTES)),
    "reason": ("String", BYTES),
    "attempts": ("UInt32", INTEGER),
    "id": ("Int64", BIGINT),
    "replayed": ("UInt8", INTEGER),
}
TABLE = Table(
    name=STORED,
    id="",
    engine="ReplacingMergeTree",
    all_columns=tuple(TableColumn(name, kind) for name, (kind, _) in _COLUMNS.items()),
)


def with_cause(cause: str | None) -> str:
    """A condition for the letters of one cause, or with None for all."""
    return "1" if cause is None else f"{CAUSE} = {literal(cause)}"


def new_id(owner: str) -> int:
    """A letter with an owner has a negative id, whose upper half is a hash of the owner."""
    return -1 - (_hash(owner) << 32 | secrets.randbits(32)) if owner else secrets.randbits(63)


def owned_by(owner: str) -> str:
    """A condition for the letters that have this owner, or none."""
    return f"(id >= 0 OR bitShiftRight(-1 - id, 32) = {_hash(owner):d})" if owner else "1"


def _hash(owner: str) -> int:
    return int.from_bytes(sha256(owner.encode(errors="replace")).digest()[:4]) >> 1


def stored_time(timestamp: int) -> int:
    return min(max(timestamp, 0), _LAST_TIME_MS)


class Letter(NamedTuple):
    source: str
    record: Record
    reason: str | None
    """None takes it out of the table, as when a replay has landed it."""
    attempts: int = 1
    id: int | None = None
    failed_ms: int | None = None
    """When the message first failed, by default now."""

    def removal(self) -> "Letter":
        """What takes a stored letter out of the table."""
        return self._replace(reason=None, attempts=self.attempts + 1)

    def row(self) -> Row:
        record = self.record
        headers: Headers = record.headers if self.reason is not None else ()
        return (
            self.failed_ms or time.time_ns() // 1_000_000,
            *(self.source, record.topic, record.partition, record.offset),
            stored_time(record.timestamp),
            *((record.key, record.value) if self.reason is not None else (None, None)),
            [name for name, _ in headers],
            [value for _, value in headers],
            (self.reason or "").encode(errors="replace"),
            self.attempts,
            new_id("") if self.id is None else self.id,
            int(self.reason is None),
        )


def create_tables(connection: Connection, days: int) -> None:
    """Letters are kept for `days`, or with 0 until they are replayed."""
    # A replay replaces a letter, so that the letter goes in the commit that lands its rows.
    columns = ", ".join(f"{quote(column.name)} {column.type}" for column in TABLE.all_columns)
    connection.execute(
        f"CREATE TABLE IF NOT EXISTS {STORED.sql} ({columns}) "
        "ENGINE = ReplacingMergeTree(attempts, replayed) "
        "ORDER BY (source, topic, partition, offset, id) SETTINGS fsync_after_insert = 1, "
        "fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1"
    )
    connection.execute(
        f"CREATE VIEW IF NOT EXISTS {VISIBLE.sql} AS "
        f"SELECT * EXCEPT (id, replayed) FROM {STORED.sql} FINAL"
    )
    [[statement]] = connection.rows(f"SHOW CREATE TABLE {STORED.sql}")
    if days and f"toIntervalDay({days})" not in statement:
        connection.execute(f"ALTER TABLE {STORED.sql} MODIFY TTL time + toIntervalDay({days})")
    elif not days and "toIntervalDay" in statement:
        connection.execute(f"ALTER TABLE {STORED.sql} REMOVE TTL")


def rows_of(letters: Sequence[Letter]) -> Rows | None:
    rows = [letter.row() for letter in letters]
    return Rows(ROWS_FORMAT, _packed(rows), len(rows)) if rows else None


def _packed(rows: Sequence[Row]) -> bytes:
    return encode_rows(list(_COLUMNS), [kind for _, kind in _COLUMNS.values()], rows)


class LetterReader(Reader):
    """Reads the topic to which streaming queries send their dead letters."""

    format = ROWS_FORMAT
    _decode = msgspec.json.Decoder(DeadLetter).decode

    def read(self, batch: Batch) -> Reading:
        values = batch.values()
        reading = Reading([None] * len(values), size=size_of(values))
        for index, value in enumerate(values):
            try:
                sent = self._decode(value or b"")
            except (msgspec.MsgspecError, UnicodeDecodeError) as error:
                reading.refuse(index, f"it is not a dead letter: {error}")
                continue
            if sent.version != 1:
                reading.refuse(index, f"it has format version {sent.version}, but only 1 is known")
            record = Record(
                sent.topic, sent.partition, sent.offset, sent.timestamp, sent.key, sent.raw
            )
            # Letters of one message with one id replace each other.
            id = (
                int.from_bytes(sha256(sent.identity.encode()).digest()[:7])
                if sent.identity
                else None
            )
            reading.payloads[index] = Letter(sent.source, record, sent.reason, id=id).row()
        return reading

    def pack(self, payloads: Sequence[Row]) -> bytes:
        return _packed(payloads)
