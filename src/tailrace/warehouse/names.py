"""Names of tables, and quoting and backslash escapes for ClickHouse SQL and TSV."""

import re
from typing import NamedTuple

from tailrace.rights import STREAMS as STREAMS

HIDDEN = "_tailrace"
"""Our own database. Users see no database whose name starts with this."""

_ESCAPE = re.compile(rb"\\(x[0-9A-Fa-f]{2}|.)", re.DOTALL)
_MEANINGS = {
    **{
        bytes([name]): bytes([byte])
        for name, byte in zip(b"abefnrtv0", b"\a\b\x1b\f\n\r\t\v\0", strict=True)
    },
    **{bytes([byte]): bytes([byte]) for byte in b"\\'\"`/=\t\n\r"},
    b"N": b"",
}
_ESCAPED = str.maketrans({"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"})


def quote(name: str) -> str:
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`").replace("\0", "\\0") + "`"


def literal(value: str | bytes | bool | int | float) -> str:
    match value:
        case bool():
            return str(value).lower()
        case str():
            escaped = value.replace("\\", "\\\\").replace("'", "\\'").replace("\0", "\\0")
            return f"'{escaped}'"
        case bytes():
            return f"x'{value.hex()}'"
        case _:
            return repr(value)


def encode(text: str) -> bytes:
    """ClickHouse strings are bytes, so text keeps those that are not UTF-8 as surrogates."""
    return text.encode(errors="surrogateescape")


def decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


class TableName(NamedTuple):
    database: str
    name: str

    @property
    def sql(self) -> str:
        return f"{quote(self.database)}.{quote(self.name)}"

    @property
    def hidden(self) -> bool:
        return self.database.startswith(HIDDEN)

    def __str__(self) -> str:
        return f"{self.database}.{self.name}"


def unescape(text: str) -> str:
    if "\\" not in text:
        return text
    return _ESCAPE.sub(_meaning, text.encode()).decode(errors="surrogateescape")


def escape(text: str) -> str:
    return text.translate(_ESCAPED)


def _meaning(found: re.Match[bytes]) -> bytes:
    if len(found[1]) == 3:
        return bytes([int(found[1][1:], 16)])
    # As in ClickHouse, an unknown escape keeps its backslash.
    return _MEANINGS.get(found[1], found[0])
