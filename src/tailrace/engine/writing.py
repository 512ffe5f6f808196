"""Writes clients' rows and messages to topics: INSERT VALUES, insert streams and `produce`."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from threading import Lock
from typing import Any

from tailrace import formats, functions
from tailrace.errors import (
    BadRecord,
    Denied,
    Fenced,
    LimitExceeded,
    Rejected,
    TailraceError,
    TooLargeForTopic,
)
from tailrace.formats.logical import dumps
from tailrace.log import MAX_RECORD_BYTES, Headers, Log, Producer
from tailrace.log.limits import Limits
from tailrace.log.names import INTERNAL_PREFIXES
from tailrace.log.retention import Retention
from tailrace.plan.inserts import Insert
from tailrace.runtime.expressions import evaluate
from tailrace.schema import Format, Row, Source

# Room for the framing that Kafka adds to a record.
_RECORD_OVERHEAD = 128


class Writer:
    """Each call is one transaction, so that a failed one can be repeated with nothing doubled."""

    def __init__(
        self, log: Log, retention: Retention, transactional_id: str, written: Callable[[str], None]
    ) -> None:
        self._log = log
        self._retention = retention
        self._options: dict[str, str] = {}
        self._transactional_id = transactional_id
        self._written = written
        self._producer: Producer | None = None
        self._lock = Lock()

    def produce(
        self,
        topic: str,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None,
        headers: Sequence[Headers] | None = None,
    ) -> None:
        if topic.startswith(INTERNAL_PREFIXES):
            raise Denied(f"'{topic}' is an internal topic")
        if self._log.topic(topic) is None:
            self._retention.create_topic(topic, 1, None, {})
        self.write(topic, values, keys, headers=headers)

    def write(
        self,
        topic: str,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None,
        timestamps: Sequence[int] | None = None,
        headers: Sequence[Headers] | None = None,
    ) -> None:
        write = partial(self._write, topic, values, keys, timestamps, headers)
        with self._lock:
            # After either error it is certain that nothing was committed.
            try:
                write()
            except Fenced:
                # Brokers forget a transactional id that has been idle for a week.
                write()
            except TooLargeForTopic:
                self._options = Limits.of(self._log.settings(topic)).producer_options
                write()
        self._written(topic)

    def _write(
        self,
        topic: str,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None,
        timestamps: Sequence[int] | None,
        headers: Sequence[Headers] | None,
    ) -> None:
        if self._producer is None:
            self._producer = self._log.producer(self._transactional_id, options=self._options)
        producer = self._producer
        try:
            producer.begin()
            producer.send(topic, values, keys, timestamps=timestamps, headers=headers)
            producer.commit()
        except BaseException:
            self._discard(producer)
            raise

    def close(self) -> None:
        with self._lock:
            if self._producer:
                self._producer.close()

    def _discard(self, producer: Producer) -> None:
        self._producer = None
        try:
            producer.abort()
        except TailraceError:
            pass  # Taking the transactional id again ends the transaction.
        finally:
            producer.close()


class RowEncoder:
    """Turns a source's keys and rows into messages."""

    def __init__(self, target: Source, schemas: formats.Registry) -> None:
        self._target = target
        self._keys = formats.open_codec(formats.Side.key_of(target), schemas)
        self._values = formats.open_codec(formats.Side.value_of(target), schemas)

    def key(self, key: Row) -> bytes | None:
        return self._keys.encode(key)

    def encode(self, key: Row, value: Row) -> tuple[bytes | None, bytes | None]:
        has_key = any(part is not None for part in key)
        if self._target.kind == "TABLE" and not has_key:
            names = ", ".join(field.name for field in self._target.key_fields)
            raise Rejected(f"a row of the table {self._target.name} needs its key: {names}")
        try:
            encoded = self._keys.encode(key if has_key else None), self._values.encode(value)
        except BadRecord as error:
            raise Rejected(f"cannot write to {self._target.name}: {error.message}") from None
        if (
            size := sum(len(part or b"") for part in encoded)
        ) > MAX_RECORD_BYTES - _RECORD_OVERHEAD:
            raise LimitExceeded(f"the row takes {size:,} bytes; the limit is {MAX_RECORD_BYTES:,}")
        return encoded

    def check_readable(self, key: bytes | None, value: bytes | None) -> None:
        """Refuses what every reader would make a dead letter of, such as a time out of range."""
        try:
            self._keys.decode(key)
            self._values.decode(value)
        except BadRecord as error:
            raise Rejected(f"cannot write to {self._target.name}: {error.message}") from None


def encode_inserts(
    inserts: Sequence[Insert], schemas: formats.Registry, registry: functions.Registry
) -> list[tuple[bytes | None, bytes | None, int]]:
    """The key, value and timestamp of each row of an INSERT ... VALUES."""
    encoder, now, encoded = RowEncoder(inserts[0].target, schemas), int(time.time() * 1000), []
    for insert in inserts:
        key, value = (tuple(evaluate(e, registry) for e in p) for p in (insert.key, insert.value))
        timestamp = evaluate(insert.timestamp, registry) if insert.timestamp else None
        if timestamp is not None and timestamp < 0:
            raise Rejected(f"ROWTIME cannot be negative, as {timestamp} is")
        message = encoder.encode(key, value)
        encoder.check_readable(*message)
        encoded.append((*message, now if timestamp is None else timestamp))
    return encoded


class Inserter:
    """Writes JSON objects to a stream or table, with the coercions of the JSON format."""

    def __init__(self, target: Source, schemas: formats.Registry, writer: Writer) -> None:
        self._target = target
        self._writer = writer
        self._encoder = RowEncoder(target, schemas)
        fields = target.key_fields + target.value_fields
        self._names = {field.name for field in fields}
        side = formats.Side(target.topic, Format("JSON"), fields, False)
        self._reader = formats.open_codec(side, schemas)

    def insert(self, rows: Sequence[Mapping[str, Any]]) -> list[TailraceError | None]:
        """For each row, why it was refused or None. The others are durable on return."""
        errors: list[TailraceError | None] = []
        messages = []
        for row in rows:
            try:
                messages.append(self._message(row))
                errors.append(None)
            except Rejected as error:
                errors.append(error)
        if messages:
            keys, values = zip(*messages, strict=True)
            self._writer.write(self._target.topic, values, keys)
        return errors

    def _message(self, row: Mapping[str, Any]) -> tuple[bytes | None, bytes | None]:
        named = {self._column(name): value for name, value in row.items()}
        try:
            values = self._reader.decode(dumps(named)) or ()
        except BadRecord as error:
            raise Rejected(error.message) from None
        keys = len(self._target.key_fields)
        return self._encoder.encode(values[:keys], values[keys:])

    def _column(self, name: str) -> str:
        for spelling in (name.strip('`"'), name.upper()):
            if spelling in self._names:
                return spelling
        raise Rejected(f"{self._target.name} has no column {name}")
