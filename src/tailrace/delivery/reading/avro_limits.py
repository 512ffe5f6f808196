"""Refuses Avro in which a few bytes would grow without bound. fastavro has no such limits."""

import bz2
import lzma
import zlib
from collections.abc import Callable
from io import BytesIO
from typing import Any

import fastavro
from fastavro.read import HEADER_SCHEMA, SYNC_SIZE

MAX_INFLATED_BYTES = 64 << 20

_INFLATERS: dict[bytes, Callable[[], Any]] = {
    b"deflate": lambda: zlib.decompressobj(-zlib.MAX_WBITS),
    b"bzip2": bz2.BZ2Decompressor,
    b"xz": lzma.LZMADecompressor,
}


def check_container(data: bytes) -> None:
    """Raises ValueError, or for damaged bytes whatever reading them raises."""
    stream = BytesIO(data)
    header: Any = fastavro.schemaless_reader(stream, HEADER_SCHEMA)
    codec = header["meta"].get("avro.codec", b"null")
    if codec == b"null":
        return
    if codec not in _INFLATERS:
        raise ValueError(f"its codec is {codec.decode()}, not deflate, bzip2 or xz")
    room = MAX_INFLATED_BYTES
    while stream.tell() < len(data):
        fastavro.schemaless_reader(stream, "long")
        block = fastavro.schemaless_reader(stream, "bytes")
        room -= len(_INFLATERS[codec]().decompress(block, room + 1))
        if room < 0:
            raise ValueError(f"it inflates to more than the limit of {MAX_INFLATED_BYTES:,} bytes")
        stream.read(SYNC_SIZE)


def check_schema(schema: Any) -> None:
    """An array of items that take no bytes can claim any length. Raises ValueError."""
    _is_empty(schema, {"null"})


def _is_empty(schema: Any, empty: set[str]) -> bool:
    """Whether its values take no bytes. `empty` gathers the names of such types."""
    if isinstance(schema, str):
        return schema in empty
    if isinstance(schema, list):
        for branch in schema:
            _is_empty(branch, empty)
        return False
    match schema:
        case {"type": "array", "items": items}:
            if _is_empty(items, empty):
                raise ValueError("its schema has an array whose items hold nothing")
            return False
        case {"type": "map", "values": values}:
            _is_empty(values, empty)
            return False
        case {"type": "record" | "error" | "fixed", "name": name}:
            fields = [_is_empty(field["type"], empty) for field in schema.get("fields", ())]
            if all(fields) and not schema.get("size"):
                empty.add(name)
            return name in empty
    return _is_empty(schema["type"], empty)
