"""How keys and rows are written in state and in internal topics: as MessagePack.

Equal keys give equal bytes, whatever format they were read from, and no key is a prefix of
another. So those bytes serve to look a key up, to choose its partition and to start a range.
"""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from msgspec.msgpack import Decoder, Encoder, Ext

_DECIMAL = 1


def _write_decimal(number: Decimal) -> Ext:
    # A decimal zero may be negative in Python, but not in SQL.
    return Ext(_DECIMAL, str(number or number.copy_abs()).encode())


def _read_decimal(code: int, data: memoryview) -> Decimal:
    return Decimal(str(data, "ascii"))


def decoder_of(shape: Any) -> Callable[[bytes | memoryview], Any]:
    return Decoder(shape, ext_hook=_read_decimal).decode


encode = Encoder(decimal_format=_write_decimal).encode
decode = decoder_of(Any)
"""A row comes back as a list."""

NULL_KEY = encode((None,))


def has_null(key: bytes) -> bool:
    """Whether a part of a packed key is NULL, so that the key equals no other."""
    return 0xC0 in key and None in decode(key)


def after_prefix(prefix: bytes) -> bytes | None:
    """The first key past all those that start with `prefix`, if there is one."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else None
