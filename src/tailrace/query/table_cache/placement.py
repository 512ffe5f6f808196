"""Where a key belongs: in which of a table's partitions, and where among a cache's entries."""

from threading import local

from tailrace.formats import Registry, features
from tailrace.log import partition_for
from tailrace.runtime import values
from tailrace.schema import Row, Source
from tailrace.sources.reader import SourceReader

Share = frozenset[int] | None
"""Some of a table's partitions, or with None all."""

_NUMBER_BYTES = 4


class Placement:
    """Thread-safe. It goes by the decoded key, wherever a producer has put the record."""

    def __init__(self, source: Source, registry: Registry) -> None:
        self._source = source
        self._registry = registry
        self._decoders = local()
        self._keys_have_schema = features(source.key_format.name).infers

    def prefix(self, key: Row) -> bytes:
        """Of the key's entries. Raises `BadRecord` for a key that the table cannot have."""
        # Equal keys can be spelled in several ways and sit in several partitions, so they are
        # written again. Writing in a format with a schema would register one.
        written = (
            values.encode(key) if self._keys_have_schema else self._decoder.key_codec.encode(key)
        )
        written = written or b""
        return self.placed(partition_for(written, self._source.partitions), written)

    def placed(self, partition: int, written: bytes) -> bytes:
        if self._source.window:
            written = written.replace(b"\0", b"\0\1") + b"\0\0"
        return start_of(partition) + written

    @property
    def _decoder(self) -> SourceReader:
        try:
            decoder: SourceReader = self._decoders.decoder
        except AttributeError:
            decoder = self._decoders.decoder = SourceReader(self._source, self._registry)
        return decoder


def start_of(partition: int) -> bytes:
    return partition.to_bytes(_NUMBER_BYTES)


def partition_of(entry_key: bytes) -> int:
    return int.from_bytes(entry_key[:_NUMBER_BYTES])


def covers(share: Share, asked: Share) -> bool:
    return share is None or (asked is not None and asked <= share)
