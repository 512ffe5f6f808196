"""Bytes to and from text and numbers, and digests."""

import hashlib
import re
import struct
from base64 import b64encode, encodebytes
from collections.abc import Callable
from typing import Any

from tailrace.functions.casts import from_base64
from tailrace.functions.family import Family
from tailrace.functions.signatures import Checked
from tailrace.schema import BIGINT, BOOLEAN, BYTES, DOUBLE, INTEGER, STRING, SqlType

family = Family("CONVERSIONS")

_QUOTED_HEX = re.compile(r"[xX]'(.*)'")
_BYTE_ORDERS = {"BIG_ENDIAN": ">", "LITTLE_ENDIAN": "<"}


def _from_hex(text: str) -> bytes:
    if text.startswith("0x"):
        text = "0" * (len(text) % 2) + text[2:]
    elif quoted := _QUOTED_HEX.fullmatch(text):
        text = quoted[1]
    return bytes.fromhex(text)


_ENCODINGS: dict[str, tuple[Callable[[str], bytes], Callable[[bytes], str]]] = {
    "hex": (_from_hex, bytes.hex),
    "utf8": (str.encode, lambda data: data.decode(errors="replace")),
    "ascii": (lambda text: text.encode("ascii", "replace"), lambda b: b.decode("ascii", "replace")),
    "base64": (from_base64, lambda data: b64encode(data).decode()),
}


def _encoding(name: str) -> tuple[Callable[[str], bytes], Callable[[bytes], str]]:
    if found := _ENCODINGS.get(name.lower()):
        return found
    raise ValueError(f"{name!r} is not one of {', '.join(_ENCODINGS)}")


def _byte_order(name: str) -> str:
    if found := _BYTE_ORDERS.get(name.upper()):
        return found
    raise ValueError(f"{name!r} is neither BIG_ENDIAN nor LITTLE_ENDIAN")


ENCODING = Checked(_encoding)


@family.function([STRING, ENCODING], BYTES)
def to_bytes(text: str, encoding: str) -> bytes:
    """The bytes that text in `hex`, `utf8`, `ascii` or `base64` stands for."""
    return _encoding(encoding)[0](text)


@family.function([BYTES, ENCODING], STRING)
def from_bytes(value: bytes, encoding: str) -> str:
    """The bytes as text in `hex`, `utf8`, `ascii` or `base64`, which has lines of 76 characters."""
    if encoding.lower() == "base64":
        return "\r\n".join(encodebytes(value).decode().split())
    text = _encoding(encoding)[1](value)
    return text.upper() if encoding.lower() == "hex" else text


@family.function([STRING, ENCODING, ENCODING], STRING)
def encode(text: str, from_encoding: str, to_encoding: str) -> str:
    """Converts text between `hex`, `utf8`, `ascii` and `base64`."""
    return _encoding(to_encoding)[1](to_bytes(text, from_encoding))


def _declare_number(name: str, type: SqlType, code: str) -> None:
    size = struct.calcsize(code)
    description = f"The {type} in exactly {size} bytes, `BIG_ENDIAN` or else `LITTLE_ENDIAN`."

    @family.function([BYTES, STRING], type, name=name, description=description)
    def number(value: bytes, byte_order: str = "BIG_ENDIAN") -> Any:
        return struct.unpack(_byte_order(byte_order) + code, value)[0]


_declare_number("INT_FROM_BYTES", INTEGER, "i")
_declare_number("BIGINT_FROM_BYTES", BIGINT, "q")
_declare_number("DOUBLE_FROM_BYTES", DOUBLE, "d")


@family.function([BOOLEAN], INTEGER, inline="+{0}")
def int_from_boolean(value: bool) -> int:
    """1 for true, and 0 for false."""
    return int(value)


@family.function([STRING], STRING)
def md5(text: str) -> str:
    """The MD5 digest of the text's UTF-8 bytes, in hex."""
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
