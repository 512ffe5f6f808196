"""A registry kept in one of the node's own topics.

Every process applies the topic's entries in order, so all agree on ids and versions without a
leader. An entry names the version that its writer checked it against. If another writer got in
first, everyone skips the entry, and its writer checks again.
"""

from contextlib import closing
from threading import RLock

import msgspec

from tailrace.errors import LimitExceeded, Rejected
from tailrace.formats.registry.interface import MAX_SCHEMA_BYTES, Registered, Schema, SchemaId
from tailrace.formats.registry.memory import MemoryRegistry
from tailrace.formats.schemas.languages import LANGUAGES
from tailrace.log import Follower, Log, Partition
from tailrace.log.interface import KEEP_FOREVER
from tailrace.versioned import decode_versioned

_VERSION = 1


class _Entry(msgspec.Struct):
    version: int
    subject: str
    schema: Schema | None
    """None deletes the subject."""
    after: int = 0


class TopicRegistry:
    """A new version must be able to read data written with the one before it."""

    def __init__(self, log: Log, topic: str) -> None:
        self._log = log
        self._partition = Partition(topic, 0)
        self._lock = RLock()
        self._applied = MemoryRegistry()
        self._next_offset = 0

    def by_id(self, schema_id: SchemaId, subject: str | None = None) -> Schema | None:
        return self._applied.by_id(schema_id) or self._current().by_id(schema_id)

    def latest(self, subject: str) -> Registered | None:
        return self._current().latest(subject)

    def version(self, subject: str, version: int) -> Registered | None:
        return self._applied.version(subject, version) or self._current().version(subject, version)

    def incompatibilities(self, subject: str, schema: Schema) -> list[str]:
        current = self._current()
        return (
            []
            if current.find(subject, schema)
            else self._conflicts(schema, current.latest(subject))
        )

    def register(self, subject: str, schema: Schema) -> int:
        if len(schema.text.encode()) > MAX_SCHEMA_BYTES:
            raise LimitExceeded(f"a schema may have at most {MAX_SCHEMA_BYTES} bytes")
        with self._lock:
            while not (found := self._current().find(subject, schema)):
                latest = self._applied.latest(subject)
                if conflicts := self._conflicts(schema, latest):
                    raise Rejected(
                        f"the schema is incompatible with {subject}: {'; '.join(conflicts)}"
                    )
                self._append(_Entry(_VERSION, subject, schema, latest.version if latest else 0))
            return found.id

    def delete_subject(self, subject: str) -> None:
        if self.latest(subject):
            self._append(_Entry(_VERSION, subject, None))

    def close(self) -> None:
        """Connections are only held during a call, and the log is the caller's to close."""

    def _conflicts(self, schema: Schema, latest: Registered | None) -> list[str]:
        language = LANGUAGES[schema.kind]
        new = language.parse(schema, self)
        if latest is None:
            return []
        if latest.schema.kind != schema.kind:
            return [f"the subject holds {latest.schema.kind} schemas, not {schema.kind}"]
        return language.conflicts(new, language.parse(latest.schema, self))

    def _append(self, entry: _Entry) -> None:
        self._log.create_topic(self._partition.topic, 1, config=KEEP_FOREVER)
        with closing(self._log.producer()) as producer:
            producer.send(self._partition.topic, [msgspec.json.encode(entry)], partition=0)
            producer.flush()

    def _current(self) -> MemoryRegistry:
        with self._lock:
            if self._next_offset or self._log.topic(self._partition.topic):
                end = self._log.ends([self._partition])[self._partition]
                if end > self._next_offset:
                    self._read_to(end)
            return self._applied

    def _read_to(self, end: int) -> None:
        with closing(Follower(self._log, {self._partition: self._next_offset})) as follower:
            for batch in follower.read_to({self._partition: end}):
                for record in batch.records():
                    self._apply(record.value or b"")
                    self._next_offset = record.offset + 1

    def _apply(self, data: bytes) -> None:
        entry = decode_versioned(data, _Entry, _VERSION, f"an entry of {self._partition.topic}")
        latest = self._applied.latest(entry.subject)
        if entry.schema is None:
            self._applied.delete_subject(entry.subject)
        elif entry.after == (latest.version if latest else 0):
            self._applied.register(entry.subject, entry.schema)
