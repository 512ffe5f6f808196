"""The formats whose messages name a registered schema: AVRO, PROTOBUF and JSON_SR."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import tee
from operator import call, itemgetter
from typing import Any, NamedTuple

from tailrace.errors import BadRecord, Rejected
from tailrace.formats.codec import Codec, Failures, Misfit, Side
from tailrace.formats.json.codec import JsonCodec
from tailrace.formats.properties import features
from tailrace.formats.registry.frames import FRAME_SIZE, frame, frame_size, split_frame
from tailrace.formats.registry.interface import (
    Forbidden,
    Registry,
    Schema,
    SchemaId,
    SchemaKind,
    subject_of,
)
from tailrace.formats.schema_rules import Writer
from tailrace.formats.schemas.languages import LANGUAGES
from tailrace.formats.schemas.subjects import language_of, open_writer
from tailrace.formats.values import refuse
from tailrace.schema import Row

_CACHED_READERS = 256
_frame_of = itemgetter(slice(FRAME_SIZE))


class _Output(NamedTuple):
    frame: bytes
    write: Writer
    own_schema: bool


_Read = Callable[[bytes], Any]


class FramedReader:
    """Reads each message with the registered schema that it names.

    `make` compiles a reader from a parsed schema, and `make_quick` another for `read_many`.
    Aliases and defaults come from the schema `pinned`, or else from the subject's latest.
    """

    def __init__(
        self,
        registry: Registry,
        kind: SchemaKind,
        subject: str,
        make: Callable[[Any], _Read],
        make_quick: Callable[[Any], _Read] | None = None,
        pinned: int | None = None,
    ) -> None:
        self._subject = subject
        self._pinned = pinned
        self._registry = registry
        self._kind = kind
        self._make = make
        self._make_quick = make_quick
        self._readers: dict[bytes, _Read] = {}
        self._quick_readers: dict[bytes, _Read] = {}

    def read(self, data: bytes) -> Any:
        """Raises `Misfit`."""
        if (head := data[: frame_size(data)]) not in self._readers:
            opened = self._open(_schema_id(data))
            if len(self._readers) >= _CACHED_READERS:
                oldest = next(iter(self._readers))
                del self._readers[oldest], self._quick_readers[oldest]
            self._readers[head], self._quick_readers[head] = opened
        # A reader steps over as many bytes as the frame of an id has.
        return self._readers[head](data[len(head) - FRAME_SIZE :])

    def read_many(self, messages: Iterator[Any]) -> Iterator[Any]:
        """Lazy, with no Python loop. It raises at a message whose schema `read` has not met."""
        heads, bodies = tee(messages)
        return map(call, map(self._quick_readers.__getitem__, map(_frame_of, heads)), bodies)

    def _open(self, schema_id: SchemaId) -> tuple[_Read, _Read]:
        schema = self._registry.by_id(schema_id, self._subject)
        if schema is None:
            # It may yet be registered, so this refusal is not cached.
            raise Misfit(f"it names schema {schema_id}, which the registry does not have")
        if schema.kind != self._kind:
            refusal = refuse(f"it names schema {schema_id}, which is {schema.kind}")
            return refusal, refusal
        try:
            parsed = LANGUAGES[self._kind].parse(schema, self._registry)
            self._resolve(parsed, schema)
            read = self._make(parsed)
            return read, self._make_quick(parsed) if self._make_quick else read
        except Rejected as error:
            refusal = refuse(f"schema {schema_id} cannot be used: {error.message}")
            return refusal, refusal

    def _resolve(self, parsed: Any, written: Schema) -> None:
        language = LANGUAGES[self._kind]
        if language.resolve is None:
            return
        # A message can be read without a later schema that is invalid or closed to this user.
        with suppress(Rejected, Forbidden):
            if self._pinned is not None:
                later = self._registry.by_id(self._pinned, self._subject)
            else:
                latest = self._registry.latest(self._subject)
                later = latest.schema if latest else None
            if later and later.kind == self._kind and later != written:
                language.resolve(parsed, language.parse(later, self._registry))


class FramedCodec(Codec):
    """Reads each message with the schema that wrote it. It registers its own on the first write."""

    def __init__(
        self, side: Side, registry: Registry, columns: Sequence[int] | None = None
    ) -> None:
        super().__init__(side, columns)
        self._registry = registry

    @cached_property
    def _output(self) -> _Output:
        schema_id, schema, write = open_writer(self.side, self._registry)
        own = schema == language_of(self.side.format).describe(self.side)
        return _Output(frame(schema_id), write, own)

    @cached_property
    def _input(self) -> FramedReader:
        kind, make = features(self.side.format.name).kind, language_of(self.side.format).reader
        assert kind
        assert make
        return FramedReader(
            self._registry,
            kind,
            subject_of(self.side.topic, self.side.is_key, self.side.format),
            lambda schema: make(schema, self.side, range(len(self.side.fields))),
            (lambda schema: make(schema, self.side, self.columns)) if self._narrow else None,
            self.side.format.schema_id,
        )

    def _read(self, data: bytes) -> Row | None:
        row: Row | None = self._input.read(data)
        return row

    def _write(self, row: Row) -> bytes | None:
        if self.side.bare and row[0] is None:
            return None
        return self._output.frame + self._output.write(row)

    def _read_many(self, messages: Iterator[Any]) -> Iterator[Row] | None:
        return self._input.read_many(messages)

    def _write_many(self, rows: Iterator[Any]) -> Iterator[bytes] | None:
        if self.side.bare:
            return None
        return map(self._output.frame.__add__, map(self._output.write, rows))


class FramedJsonCodec(FramedCodec):
    """JSON describes itself, so reading needs no schema."""

    def __init__(
        self, side: Side, registry: Registry, columns: Sequence[int] | None = None
    ) -> None:
        super().__init__(side, registry, columns)
        self._json = JsonCodec(side, columns)

    def _read(self, data: bytes) -> Row | None:
        _schema_id(data)
        return self._json._read(data)

    def _read_many(self, messages: Iterator[Any]) -> Iterator[Row] | None:
        return self._json._read_many(map(_payload, messages))

    def encode_batch(self, rows: Sequence[Row | None]) -> tuple[list[bytes | None], Failures]:
        if not self._output.own_schema:
            return super().encode_batch(rows)
        messages, failures = self._json.encode_batch(rows)
        return [data and self._output.frame + data for data in messages], failures


def _schema_id(data: bytes) -> SchemaId:
    try:
        return split_frame(data)[0]
    except BadRecord as error:
        raise Misfit(error.message) from None


def _payload(data: bytes) -> bytes:
    return split_frame(data)[1]
