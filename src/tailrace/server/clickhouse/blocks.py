"""ClickHouse's own framing of compressed data, which `compress=1` and `decompress=1` ask for.

A block is a checksum of the rest, a method, the size without the checksum, the size once
decompressed, and the data.
"""

import struct
from collections.abc import Iterator

from clickhouse_cityhash.cityhash import CityHash128

from tailrace.warehouse.failures import failure

_CHECKSUM = struct.Struct("<QQ")
_HEADER = struct.Struct("<BII")
_LZ4, _STORED = 0x82, 0x02
_CODECS = {_LZ4: "lz4_raw", 0x90: "zstd"}
_WRITTEN_BYTES = 1 << 20
MAX_BLOCK_BYTES = 1 << 27


def packed(data: bytes) -> bytes:
    import pyarrow

    blocks: list[bytes] = []
    for start in range(0, len(data), _WRITTEN_BYTES):
        piece = data[start : start + _WRITTEN_BYTES]
        payload = pyarrow.compress(piece, _CODECS[_LZ4], asbytes=True)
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
    if (method != _STORED and method not in _CODECS) or size < _HEADER.size:
        raise _damaged("one is not marked as LZ4, ZSTD or NONE")
    if max(size, plain_size) > MAX_BLOCK_BYTES:
        raise failure("TOO_MANY_BYTES", f"a block may have at most {MAX_BLOCK_BYTES:,} bytes")
    return _CHECKSUM.size + int(size)


def _contents(block: bytes) -> bytes:
    import pyarrow

    method, _, size = _HEADER.unpack_from(block)
    if method == _STORED:
        return block[_HEADER.size :]
    payload, codec = block[_HEADER.size :], pyarrow.Codec(_CODECS[method])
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
        pyarrow.decompress(payload, size, _CODECS[_LZ4])
    except OSError:
        return False
    return True


def _checksum(block: bytes) -> bytes:
    return _CHECKSUM.pack(*divmod(CityHash128(block), 1 << 64))


def _damaged(cause: str) -> Exception:
    return failure("CANNOT_DECOMPRESS", f"the body is not in compressed blocks: {cause}")
