"""ClickHouse's backslash escapes, as TSV and quoted literals use them."""

import re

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
