"""Reads a file or standard input as lines of text."""

import codecs
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import webencodings

from tailrace.errors import LimitExceeded, Rejected

_CHUNK_BYTES = 1 << 18
MAX_LINE_CHARACTERS = 256 << 20

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\n|\r)|[^\r\n]+")


def name_of(file: Path | None) -> str:
    return "standard input" if is_standard_input(file) else str(file)


def is_standard_input(file: Path | None) -> bool:
    return file is None or str(file) == "-"


def read_text(file: Path | None, encoding: str | None) -> str:
    return "".join(line for lines in read_lines(file, encoding) for line in lines)


def read_lines(file: Path | None, encoding: str | None = None) -> Iterator[list[str]]:
    """The lines that have arrived so far, again and again, each with its own line break.

    With no `encoding`, the text is UTF-8 or what its byte order mark names.
    """
    count, pending, size = 0, [""], 0
    try:
        for text in _decoded(_chunks(file), encoding):
            # UTF-16 with no mark often decodes as UTF-8, and would be sent as garbage.
            if encoding is None and "\0" in text:
                line = count + text.count("\n", 0, text.index("\0")) + 1
                raise _not_text(file, line, "has a NUL character, and may not be UTF-8")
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
        raise _not_text(file, line, f"is not {(encoding or error.encoding).upper()} text") from None
    except UnicodeError as error:
        raise _not_text(file, count + 1, f"cannot be decoded: {error}") from None
    if rest := _LINE.findall("".join(pending)):
        yield _unmarked(rest)


def _not_text(file: Path | None, line: int, problem: str) -> Rejected:
    return Rejected(
        f"line {line} of {name_of(file)} {problem}",
        hint="name its --encoding, such as cp1252, utf-16-le, utf-32 or utf-8",
    )


def _unmarked(lines: list[str]) -> list[str]:
    """Files that were joined have a byte order mark at the start of each."""
    return [line.removeprefix("\ufeff") for line in lines]


def _decoded(chunks: Iterator[bytes], encoding: str | None) -> Iterable[str]:
    if encoding is None:
        text: Iterable[str] = webencodings.iter_decode(chunks, "utf-8", "strict")[0]
        return text
    try:
        "".encode(encoding)
    except LookupError:
        raise Rejected(f"there is no encoding called {encoding}") from None
    return codecs.iterdecode(chunks, encoding)


def _chunks(file: Path | None) -> Iterator[bytes]:
    """Unbuffered, so that a pipe's lines are read as they arrive."""
    source = sys.stdin.fileno() if file is None or is_standard_input(file) else file
    try:
        with open(source, "rb", buffering=0, closefd=source is file) as stream:
            while chunk := os.read(stream.fileno(), _CHUNK_BYTES):
                yield chunk
    except OSError as error:
        raise Rejected(f"cannot read {name_of(file)}: {error.strerror}") from None
