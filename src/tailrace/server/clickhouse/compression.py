"""Content-Encoding of requests and responses, a bounded piece at a time."""

import io
import zlib
from collections.abc import Iterator
from typing import Any, Protocol

from tailrace.errors import Unsupported
from tailrace.server.clickhouse.blocks import packed
from tailrace.warehouse.failures import failure

_PIECE_BYTES = 1 << 20
# In order of preference. Arrow's reader of gzip reads deflate too.
_CODECS = {"zstd": "zstd", "lz4": "lz4", "gzip": "gzip", "deflate": "gzip", "br": "brotli"}
_ZLIB_WINDOWS = {"gzip": 31, "deflate": 15}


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
