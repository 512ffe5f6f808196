"""The formats whose messages name a registered schema: AVRO, PROTOBUF and JSON_SR."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import tee
from operator import call, itemgetter
from typing import Any, NamedTuple

from tailrace.errors import BadRecord, Rejected
from tailrace.formats.codec import Codec, Failures, Misfit, Side
from tailrace.formats.json.codec import JsonCodec
from tailrace.formats.properties import features
from tailrace.formats.registry.interface import FRAME_SIZE, Registry, frame, split_frame
from tailrace.formats.schemas import Reader, Writer
from tailrace.formats.subjects import language_of, open_writer
from tailrace.formats.values import refuse
from tailrace.schema import Row

_CACHED_READERS = 256
_frame_of = itemgetter(slice(FRAME_SIZE))


class _Output(NamedTuple):
    frame: bytes
    write: Writer
    own_schema: bool


class FramedCodec(Codec):
    """Reads each message with the schema that wrote it. It registers its own on the first write."""

    def __init__(
        self, side: Side, registry: Registry, columns: Sequence[int] | None = None
    ) -> None:
        super().__init__(side, columns)
        self._registry = registry
        self._readers: dict[bytes, Reader] = {}
        self._quick_readers: dict[bytes, Reader] = {}
        """They build only the chosen columns."""

    @cached_property
    def _output(self) -> _Output:
        schema_id, schema, write = open_writer(self.side, self._registry)
        own = schema == language_of(self.side.format).describe(self.side)
        return _Output(frame(schema_id), write, own)

    def _read(self, data: bytes) -> Row | None:
        if (head := data[:FRAME_SIZE]) not in self._readers:
            if len(self._readers) >= _CACHED_READERS:
                oldest = next(iter(self._readers))
                del self._readers[oldest], self._quick_readers[oldest]
            self._readers[head], self._quick_readers[head] = self._open_readers(_schema_id(data))
        return self._readers[head](data)

    def _open_readers(self, schema_id: int) -> tuple[Reader, Reader]:
        language = language_of(self.side.format)
        assert language.reader
        schema = self._registry.by_id(schema_id)
        if schema is None:
            raise Misfit(f"it names schema {schema_id}, which the registry does not have")
        if schema.kind != features(self.side.format.name).kind:
            refusal = refuse(f"it names schema {schema_id}, which is {schema.kind}")
            return refusal, refusal
        try:
            make = partial(language.reader, language.parse(schema, self._registry), self.side)
            whole = make(range(len(self.side.fields)))
            return whole, make(self.columns) if self._narrow else whole
        except Rejected as error:
            refusal = refuse(f"schema {schema_id} cannot be used: {error.message}")
            return refusal, refusal

    def _write(self, row: Row) -> bytes | None:
        if self.side.bare and row[0] is None:
            return None
        return self._output.frame + self._output.write(row)

    def _read_many(self, messages: Iterator[Any]) -> Iterator[Row] | None:
        heads, bodies = tee(messages)
        readers = map(self._quick_readers.__getitem__, map(_frame_of, heads))
        return map(call, readers, bodies)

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


def _schema_id(data: bytes) -> int:
    try:
        return split_frame(data)[0]
    except BadRecord as error:
        raise Misfit(error.message) from None


def _payload(data: bytes) -> bytes:
    return split_frame(data)[1]
