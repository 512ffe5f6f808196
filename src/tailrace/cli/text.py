"""Reads a file or standard input as text, in whichever encoding an editor saved it."""

import codecs
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tailrace.errors import LimitExceeded, Rejected

_CHUNK_BYTES = 1 << 18
MAX_LINE_CHARACTERS = 256 << 20

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_UNMARKED = {
    rb"[^\0]\0\0\0": "utf-32-le",
    rb"\0\0\0[^\0]": "utf-32-be",
    rb"([^\0]\0){2}": "utf-16-le",
    rb"(\0[^\0]){2}": "utf-16-be",
}
_NOT_TEXT = {
    b"\x1f\x8b": "compressed with gzip",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"PK\x03\x04": "a ZIP archive or an Excel workbook",
    b"PAR1\x15": "a Parquet file",
    b"Obj\x01": "an Avro file",
}
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\n|\r)|[^\r\n]+")


def name_of(file: Path | None) -> str:
    return "standard input" if is_standard_input(file) else str(file)


def is_standard_input(file: Path | None) -> bool:
    return file is None or str(file) == "-"


def read_text(file: Path | None) -> str:
    return "".join(line for lines in read_lines(file) for line in lines)


def read_lines(file: Path | None, encoding: str | None = None) -> Iterator[list[str]]:
    """The lines that have arrived so far, again and again, each with its own line break."""
    count, pending, size = 0, [""], 0
    try:
        for text in _decoded(file, encoding):
            pending.append(text)
            size += len(text)
            if size > MAX_LINE_CHARACTERS:
                raise LimitExceeded(f"line {count + 1} of {name_of(file)} is longer than 256 MiB")
            if "\n" not in text and "\r" not in text:
                continue
            lines = _LINE.findall("".join(pending))
            # A last CR may be half of a CRLF.
            pending = [] if lines[-1].endswith("\n") else [lines.pop()]
            count, size = count + len(lines), sum(map(len, pending))
            if lines:
                yield _unmarked(lines)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, errors="ignore")
        line = count + before.count("\n") + 1
        raise Rejected(
            f"line {line} of {name_of(file)} is not {error.encoding.upper()} text",
            hint="save it as UTF-8, or give `tailrace produce` an --encoding such as cp1252",
        ) from None
    if rest := _LINE.findall("".join(pending)):
        yield _unmarked(rest)


def _unmarked(lines: list[str]) -> list[str]:
    """Files that were joined have a byte order mark at the start of each."""
    return [line.removeprefix("\ufeff") for line in lines]


def _decoded(file: Path | None, encoding: str | None) -> Iterator[str]:
    with _opened(file) as descriptor:
        chunk = os.read(descriptor, _CHUNK_BYTES)
        while 0 < len(chunk) < 4 and not chunk.endswith(b"\n"):
            if not (more := os.read(descriptor, _CHUNK_BYTES)):
                break
            chunk += more
        try:
            decoder = codecs.getincrementaldecoder(encoding or _detect(chunk, file))()
        except LookupError:
            raise Rejected(f"there is no encoding called {encoding}") from None
        while chunk:
            yield decoder.decode(chunk)
            chunk = os.read(descriptor, _CHUNK_BYTES)
        yield decoder.decode(b"", final=True)


@contextmanager
def _opened(file: Path | None) -> Iterator[int]:
    try:
        if file is None or is_standard_input(file):
            yield sys.stdin.fileno()
        else:
            with file.open("rb", buffering=0) as stream:
                yield stream.fileno()
    except OSError as error:
        raise Rejected(f"cannot read {name_of(file)}: {error.strerror}") from None


def _detect(start: bytes, file: Path | None) -> str:
    for magic, what in _NOT_TEXT.items():
        if start.startswith(magic):
            raise Rejected(f"{name_of(file)} is {what}, not text", hint="unpack or export it first")
    marked = (name for mark, name in _MARKS.items() if start.startswith(mark))
    unmarked = (name for pattern, name in _UNMARKED.items() if re.match(pattern, start))
    return next(marked, None) or next(unmarked, "utf-8")
