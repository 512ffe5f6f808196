"""Compressed requests and responses, a bounded piece at a time.

Beside Content-Encoding there is ClickHouse's own framing, which `compress=1` and `decompress=1` ask
for. Its block is a checksum of the rest, a method, the size without the checksum, the size once
decompressed, and the data.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import Any, Protocol

from clickhouse_cityhash.cityhash import CityHash128

from tailrace.errors import Unsupported
from tailrace.warehouse.failures import failure

_PIECE_BYTES = 1 << 20
# In order of preference. Arrow's reader of gzip reads deflate too.
_CODECS = {"zstd": "zstd", "lz4": "lz4", "gzip": "gzip", "deflate": "gzip", "br": "brotli"}
_ZLIB_WINDOWS = {"gzip": 31, "deflate": 15}

_CHECKSUM = struct.Struct("<QQ")
_HEADER = struct.Struct("<BII")
_LZ4, _STORED = 0x82, 0x02
_BLOCK_CODECS = {_LZ4: "lz4_raw", 0x90: "zstd"}
_WRITTEN_BYTES = 1 << 20
MAX_BLOCK_BYTES = 1 << 27


class Compressor(Protocol):
    def compress(self, data: bytes, /) -> bytes: ...

    def flush(self) -> bytes:
        """Ends the stream."""


def decompressed(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    if encoding in ("", "identity"):
        return chunks
    if encoding not in _CODECS:
        hint = f"use one of {', '.join(_CODECS)}"
        raise Unsupported(f"the Content-Encoding {encoding!r} is not supported", hint=hint)
    return _inflate(chunks, encoding)


def _inflate(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    import pyarrow

    stream = pyarrow.CompressedInputStream(_Source(chunks), _CODECS[encoding])
    try:
        yield from iter(lambda: stream.read(_PIECE_BYTES), b"")
    except OSError as error:
        raise failure("CANNOT_DECOMPRESS", f"the body is not valid {encoding}: {error}") from None


def chosen_encoding(accepted: str) -> str | None:
    offers = (offer.replace(" ", "").partition(";q=") for offer in accepted.lower().split(","))
    names = {name for name, _, weight in offers if not weight or weight.strip("0.")}
    return next((name for name in _CODECS if name in names), None)


def compressor(encoding: str | None, *, in_blocks: bool = False) -> Compressor:
    if in_blocks:
        return _InBlocks(compressor(encoding))
    if encoding is None:
        return _Identity()
    if encoding in _ZLIB_WINDOWS:
        return zlib.compressobj(level=3, wbits=_ZLIB_WINDOWS[encoding])
    return _ArrowCompressor(_CODECS[encoding])


class _Identity:
    def compress(self, data: bytes) -> bytes:
        return data

    def flush(self) -> bytes:
        return b""


class _InBlocks:
    def __init__(self, outer: Compressor) -> None:
        self._outer = outer

    def compress(self, data: bytes) -> bytes:
        return self._outer.compress(packed(data))

    def flush(self) -> bytes:
        return self._outer.flush()


class _ArrowCompressor:
    def __init__(self, codec: str) -> None:
        import pyarrow

        self._sink = _Sink()
        self._stream = pyarrow.CompressedOutputStream(self._sink, codec)

    def compress(self, data: bytes) -> bytes:
        self._stream.write(data)
        return self._sink.take()

    def flush(self) -> bytes:
        self._stream.close()
        return self._sink.take()


class _Source(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


class _Sink(io.RawIOBase):
    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def packed(data: bytes) -> bytes:
    import pyarrow

    blocks: list[bytes] = []
    for start in range(0, len(data), _WRITTEN_BYTES):
        piece = data[start : start + _WRITTEN_BYTES]
        payload = pyarrow.compress(piece, _BLOCK_CODECS[_LZ4], asbytes=True)
        block = _HEADER.pack(_LZ4, _HEADER.size + len(payload), len(piece)) + payload
        blocks += _checksum(block), block
    return b"".join(blocks)


def unpacked(chunks: Iterator[bytes], *, verify: bool = True) -> Iterator[bytes]:
    held = bytearray()
    for chunk in chunks:
        held += chunk
        while (end := _end_of_block(held)) and end <= len(held):
            checksum, block = bytes(held[: _CHECKSUM.size]), bytes(held[_CHECKSUM.size : end])
            del held[:end]
            if verify and checksum != _checksum(block):
                raise _damaged("a checksum does not match")
            if data := _contents(block):
                yield data
    if held:
        raise _damaged("the last one is cut short")


def _end_of_block(held: bytearray) -> int | None:
    if len(held) < _CHECKSUM.size + _HEADER.size:
        return None
    method, size, plain_size = _HEADER.unpack_from(held, _CHECKSUM.size)
    if (method != _STORED and method not in _BLOCK_CODECS) or size < _HEADER.size:
        raise _damaged("one is not marked as LZ4, ZSTD or NONE")
    if max(size, plain_size) > MAX_BLOCK_BYTES:
        raise failure("TOO_MANY_BYTES", f"a block may have at most {MAX_BLOCK_BYTES:,} bytes")
    return _CHECKSUM.size + int(size)


def _contents(block: bytes) -> bytes:
    import pyarrow

    method, _, size = _HEADER.unpack_from(block)
    if method == _STORED:
        return block[_HEADER.size :]
    payload, codec = block[_HEADER.size :], pyarrow.Codec(_BLOCK_CODECS[method])
    try:
        data: bytes = codec.decompress(payload, size, asbytes=True)
    except OSError as error:
        raise _damaged(str(error)) from None
    if method == _LZ4 and size and _fits(payload, size - 1):
        raise _damaged("one holds less than its header says")
    return data


def _fits(payload: bytes, size: int) -> bool:
    """Arrow pads LZ4 data that falls short with whatever its buffer held, and does not say so."""
    import pyarrow

    try:
        pyarrow.decompress(payload, size, _BLOCK_CODECS[_LZ4])
    except OSError:
        return False
    return True


def _checksum(block: bytes) -> bytes:
    return _CHECKSUM.pack(*divmod(CityHash128(block), 1 << 64))


def _damaged(cause: str) -> Exception:
    return failure("CANNOT_DECOMPRESS", f"the body is not in compressed blocks: {cause}")
