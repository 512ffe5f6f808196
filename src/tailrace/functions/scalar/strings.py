"""Functions of text. Many work on BYTES too. Positions count UTF-16 units, from 1."""

import re
import uuid
from typing import AnyStr

from tailrace.functions.family import Family
from tailrace.functions.java.numbers import BLANKS
from tailrace.functions.java.utf16 import by_units
from tailrace.functions.values import MAX_LENGTH, check_size
from tailrace.schema import BYTES, INTEGER, STRING, ArrayType, MapType

family = Family("STRING")

_WORD = re.compile(r"\S+", re.ASCII)
_UTF16_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")


@family.function([STRING], STRING, inline="{0}.upper()")
def ucase(text: str) -> str:
    """The text in upper case."""
    return text.upper()


@family.function([STRING], STRING, inline="{0}.lower()")
def lcase(text: str) -> str:
    """The text in lower case."""
    return text.lower()


@family.function([STRING], STRING)
def initcap(text: str) -> str:
    """The text with each word in lower case but for its first letter. Blanks separate words."""
    return _WORD.sub(lambda word: word[0][0].upper() + word[0][1:], text.lower())


@family.function([STRING], STRING, inline=f"{{0}}.strip({BLANKS!r})")
def trim(text: str) -> str:
    """The text without the blanks and control characters at its ends."""
    return text.strip(BLANKS)


@family.function([BYTES], INTEGER, inline="len({0})")
@family.function([STRING], INTEGER, inline="len({0}) if {0}.isascii() else {call}")
@by_units
def len_(value: str | bytes) -> int:
    """The number of bytes, or of UTF-16 units: an emoji counts as two."""
    return len(value)


def _joined(count: int) -> str | None:
    return " + ".join(f"({{{at}}} or '')" for at in range(count)) if 0 < count <= 8 else None


@family.function([STRING], STRING, takes_nulls=True, inline=_joined)
def concat(*values: str | None) -> str:
    """The arguments joined together, without those that are NULL."""
    return "".join(filter(None, values))


@family.function([BYTES], BYTES, name="CONCAT", takes_nulls=True)
def concat_bytes(*values: bytes | None) -> bytes:
    return b"".join(filter(None, values))


@family.function([BYTES, BYTES], BYTES, takes_nulls=True)
@family.function([STRING, STRING], STRING, takes_nulls=True)
def concat_ws(separator: AnyStr | None, *values: AnyStr | None) -> AnyStr | None:
    """The values that are not NULL, with the separator between each two."""
    if separator is None or not values:
        return None
    check_size(len(separator) * len(values), MAX_LENGTH)
    return separator.join([value for value in values if value is not None])


def _sliced(count: int) -> str:
    return "{0}[{1} - ({1} > 0) :]" + "[: {2} * ({2} > 0)]" * (count == 3)


def _sliced_text(count: int) -> str:
    return _sliced(count) + " if {0}.isascii() else {call}"


@family.function([BYTES, INTEGER, INTEGER], BYTES, inline=_sliced)
@family.function([STRING, INTEGER, INTEGER], STRING, inline=_sliced_text)
@by_units
def substring(value: AnyStr, position: int, length: int | None = None) -> AnyStr:
    """The part from a position on, up to a length. A negative position counts from the end."""
    rest = value[position - (position > 0) :]
    return rest if length is None else rest[: max(0, length)]


@family.function([STRING, STRING, INTEGER, INTEGER], INTEGER, takes_nulls=True)
@by_units
def instr(text: str | None, part: str | None, position: int = 1, occurrence: int = 1) -> int:
    """Where a part occurs in the text, or 0. The search starts at the position, and goes
    backwards if that is negative."""
    if text is None or part is None or not 0 < abs(position) <= len(text) or occurrence < 1:
        return 0
    if position < 0:
        mirrored = _found(text[::-1], part[::-1], -position, occurrence)
        return mirrored and len(text) - len(part) - mirrored + 2
    return _found(text, part, position, occurrence)


def _found(text: str, part: str, position: int, occurrence: int) -> int:
    found = position - 1
    for _ in range(occurrence):
        if not (found := text.find(part, found) + 1):
            break
    return found


@family.function([STRING, STRING, STRING], STRING)
def replace(text: str, old: str, new: str) -> str:
    """The text with every occurrence of one part replaced by another."""
    if len(new) > len(old) and len(text) * len(new) > MAX_LENGTH:
        check_size(len(text) + text.count(old) * (len(new) - len(old)), MAX_LENGTH)
    return text.replace(old, new)


def _filler(value: AnyStr, length: int, padding: AnyStr) -> AnyStr:
    check_size(length, MAX_LENGTH)
    missing = max(0, length - len(value))
    return (padding * (missing // len(padding) + 1))[:missing]


@family.function([BYTES, INTEGER, BYTES], BYTES)
@family.function([STRING, INTEGER, STRING], STRING)
@by_units
def lpad(value: AnyStr, length: int, padding: AnyStr) -> AnyStr | None:
    """The value, cut to a length or padded on the left to reach it."""
    return _filler(value, length, padding) + value[:length] if padding and length >= 0 else None


@family.function([BYTES, INTEGER, BYTES], BYTES)
@family.function([STRING, INTEGER, STRING], STRING)
@by_units
def rpad(value: AnyStr, length: int, padding: AnyStr) -> AnyStr | None:
    """The value, cut to a length or padded on the right to reach it."""
    return value[:length] + _filler(value, length, padding) if padding and length >= 0 else None


@family.function([BYTES, BYTES], ArrayType(BYTES))
@family.function([STRING, STRING], ArrayType(STRING))
def split(value: AnyStr, delimiter: AnyStr) -> list[AnyStr]:
    """The parts between delimiters. An empty delimiter gives each character or byte."""
    if delimiter:
        return value.split(delimiter)
    return [value[at : at + 1] for at in range(len(value) or 1)]


@family.function([STRING, STRING, STRING], MapType(STRING, STRING))
def split_to_map(text: str, entry_delimiter: str, key_delimiter: str) -> dict[str, str] | None:
    """Reads text such as `a=1,b=2`. An entry with no key delimiter is left out."""
    if not entry_delimiter or not key_delimiter or entry_delimiter == key_delimiter:
        return None
    entries = (entry.split(key_delimiter) for entry in text.split(entry_delimiter))
    return {entry[0]: entry[1] for entry in entries if len(entry) > 1}


@family.function([INTEGER, STRING], STRING, takes_nulls=True)
def elt(position: int | None, *values: str | None) -> str | None:
    """The value at a position among the other arguments, or NULL."""
    return values[position - 1] if position and 0 < position <= len(values) else None


@family.function([STRING, STRING], INTEGER, takes_nulls=True)
def field(text: str | None, *values: str | None) -> int:
    """The position of the text among the other arguments, or 0."""
    return values.index(text) + 1 if text is not None and text in values else 0


@family.function([INTEGER], STRING)
def chr_(code_point: int) -> str | None:
    """The character with a code point."""
    is_character = 0 <= code_point <= 0x10FFFF and not 0xD800 <= code_point <= 0xDFFF
    return chr(code_point) if is_character else None


@family.function([STRING], STRING, name="CHR")
def chr_escaped(escape: str) -> str | None:
    r"""Text such as `\u00e9` gives the character in UTF-16."""
    if not _UTF16_ESCAPES.fullmatch(escape):
        return None
    return bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be")


@family.function([], STRING, volatile=True)
def uuid_() -> str:
    """A random UUID."""
    return str(uuid.uuid4())


@family.function([BYTES], STRING, name="UUID")
def uuid_of_bytes(value: bytes) -> str | None:
    """Given 16 bytes, it writes those as a UUID."""
    return str(uuid.UUID(bytes=value)) if len(value) == 16 else None
