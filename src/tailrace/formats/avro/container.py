"""Avro container files: a header that holds the schema, then blocks of records."""

import bz2
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from tailrace.errors import Rejected
from tailrace.formats.avro.numbers import read_block_count, read_length, read_long
from tailrace.formats.avro.reader import BlockReader, block_reader
from tailrace.formats.avro.schema import parse
from tailrace.formats.codec import Misfit
from tailrace.formats.registry.interface import Schema
from tailrace.formats.registry.memory import MemoryRegistry
from tailrace.formats.schema_rules import Wanted
from tailrace.formats.values import refuse, shown

# A few bytes can claim any number of rows, and inflate to any size.
MAX_ROWS = 1_000_000
MAX_INFLATED_BYTES = 64 << 20

_MAGIC = b"Obj\x01"
_SYNC_SIZE = 16
_CACHED_SCHEMAS = 32
_INFLATERS: dict[bytes, Callable[[], Any]] = {
    b"deflate": lambda: zlib.decompressobj(-zlib.MAX_WBITS),
    b"bzip2": bz2.BZ2Decompressor,
    b"xz": lzma.LZMADecompressor,
}


class Header(NamedTuple):
    schema: Schema
    codec: bytes
    sync: bytes
    """The marker that ends every block."""
    size: int


def read_header(data: bytes) -> Header:
    if not data.startswith(_MAGIC):
        raise Misfit("it is not a container file")
    metadata: dict[bytes, bytes] = {}
    with _refusing_damage():
        count, at = read_block_count(data, len(_MAGIC))
        while count:
            for _ in range(count):
                name, at = _read_bytes(data, at)
                metadata[name], at = _read_bytes(data, at)
            count, at = read_block_count(data, at)
        schema = Schema("AVRO", metadata[b"avro.schema"].decode())
        if len(sync := data[at : at + _SYNC_SIZE]) < _SYNC_SIZE:
            raise IndexError
    return Header(schema, metadata.get(b"avro.codec", b"null"), sync, at + _SYNC_SIZE)


def container_reader(wanted: Wanted) -> Callable[[bytes], list[Any]]:
    """Gives a file's records as they were written. It raises `Misfit`."""

    @lru_cache(_CACHED_SCHEMAS)
    def reader_for(schema: Schema) -> BlockReader:
        try:
            return block_reader(parse(schema, MemoryRegistry()), wanted)
        except Rejected as error:
            refusal = refuse(f"its schema cannot be used: {error.message}")
            return lambda block, count: refusal(block)

    def read(data: bytes) -> list[Any]:
        header = read_header(data)
        read_block = reader_for(header.schema)
        records: list[Any] = []
        for count, block in _blocks(data, header):
            if len(records) + count > MAX_ROWS:
                raise Misfit(f"it has more than {MAX_ROWS:,} rows")
            records += read_block(block, count)
        return records

    return read


def _blocks(data: bytes, header: Header) -> Iterator[tuple[int, bytes]]:
    """Each block's number of records, and its bytes once they are inflated."""
    inflater = _INFLATERS.get(header.codec)
    if not inflater and header.codec != b"null":
        codec = shown(header.codec.decode(errors="replace"))
        raise Misfit(f"its codec is {codec}, not deflate, bzip2 or xz")
    at, room = header.size, MAX_INFLATED_BYTES
    while at < len(data):
        with _refusing_damage():
            count, at = read_long(data, at)
            block, at = _read_bytes(data, at)
            if count < 0 or not data.startswith(header.sync, at):
                raise IndexError
            if inflater:
                block = inflater().decompress(block, room + 1)
                room -= len(block)
        if room < 0:
            raise Misfit(f"it inflates to more than the limit of {MAX_INFLATED_BYTES:,} bytes")
        at += _SYNC_SIZE
        yield count, block


def _read_bytes(data: bytes, at: int) -> tuple[bytes, int]:
    length, at = read_length(data, at)
    return data[at : at + length], at + length


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    # bz2 raises OSError for damaged data.
    except (LookupError, UnicodeError, OSError, zlib.error, lzma.LZMAError):
        raise Misfit("the container file is cut short or damaged") from None
