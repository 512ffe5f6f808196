"""Finds the messages in a text: its lines, its JSON values or its CSV records."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Raw

from tailrace.cli import csv_records
from tailrace.cli.text import read_lines
from tailrace.errors import LimitExceeded, Rejected, did_you_mean

_MAX_DOCUMENT_CHARACTERS = 256 << 20
_SPACE = re.compile(r"\s*")
_ARRAY_OF_OBJECTS = re.compile(r"\s*\[\s*(\{|\]\s*$|$)")


@dataclass(frozen=True)
class Reading:
    layout: Literal["auto", "lines", "json", "csv"] = "auto"
    header: bool | None = None
    encoding: str | None = None
    key_field: str | None = None
    key_separator: str | None = None


class Message(NamedTuple):
    line: int
    key: str | None
    value: str | None


def read_messages(
    file: Path | None,
    reading: Reading,
    remark: Callable[[str], None],
    named: Callable[[list[str], str], None] = lambda header, delimiter: None,
) -> Iterator[Message]:
    """`remark` is told of whatever was guessed or left out, and `named` of a CSV header."""
    if reading.key_field and reading.key_separator:
        raise Rejected("give either --key-field or --key-separator, not both")
    arriving = read_lines(file, reading.encoding)
    sample: list[str] = []
    while not _has_enough(sample) and (more := next(arriving, None)):
        sample += more
    lines = chain(sample, chain.from_iterable(arriving))
    layout = _layout(reading, file, sample)
    if layout == "csv":
        records = csv_records.read(lines, sample, reading.header, reading.key_field, remark, named)
        return (Message(*record) for record in records)
    messages = _documents(lines) if layout == "json" else _lines(lines)
    if reading.key_separator:
        return (_split(message, reading.key_separator) for message in messages)
    if reading.key_field:
        return (_keyed(message, reading.key_field) for message in messages)
    return messages


def _has_enough(sample: list[str]) -> bool:
    """A pipe may stay open, so wait for a second line only if the first is unfinished JSON."""
    lines = [line for line in sample if line.strip()]
    return len(lines) > 1 or (bool(lines) and not _is_unfinished(lines[0]))


def _layout(reading: Reading, file: Path | None, sample: list[str]) -> str:
    if reading.key_separator and reading.layout in ("json", "csv"):
        raise Rejected(f"--key-separator reads lines, not --format {reading.layout}")
    if reading.layout != "auto" or reading.key_separator:
        return "lines" if reading.key_separator else reading.layout
    if reading.header is not None or (file and file.suffix.lower() in (".csv", ".tsv")):
        return "csv"
    filled = [line for line in sample if line.strip()]
    if not filled or not filled[0].lstrip().startswith(("{", "[")):
        return "csv" if csv_records.looks_like_csv(sample) else "lines"
    if _ARRAY_OF_OBJECTS.match(filled[0]):
        return "json"
    # A damaged line among good ones is still a message: its readers make a dead letter of it.
    spread = len(filled) > 1 and _is_unfinished(filled[0]) and not _is_object(filled[1])
    return "json" if spread else "lines"


def _is_unfinished(line: str) -> bool:
    try:
        msgspec.json.decode(line, type=Raw)
    except msgspec.DecodeError as error:
        return line.lstrip().startswith(("{", "[")) and "truncated" in str(error)
    except RecursionError:
        pass
    return False


def _is_object(line: str) -> bool:
    return line.startswith("{") and line.rstrip().endswith("}")


def _lines(lines: Iterable[str]) -> Iterator[Message]:
    for number, line in enumerate(lines, 1):
        if not line.isspace() and line:
            yield Message(number, None, line.rstrip("\r\n"))


def _documents(lines: Iterable[str]) -> Iterator[Message]:
    """Each JSON value, or each item of an array, on one line and with its numbers as written."""
    text = _whole(lines)
    scanner, start, line = json.JSONDecoder(parse_int=str), 0, 1
    while (found := _SPACE.match(text, start)) and found.end() < len(text):
        line += text.count("\n", start, found.end())
        try:
            _, start = scanner.raw_decode(text, found.end())
            items = _items(text[found.end() : start])
        except json.JSONDecodeError as error:
            raise _not_json(f"line {error.lineno}, column {error.colno}", error.msg) from None
        except (msgspec.DecodeError, RecursionError) as error:
            raise _not_json(f"the value at line {line}", str(error)) from None
        yield from (Message(line, None, item) for item in items)
        line += text.count("\n", found.end(), start)


def _items(document: str) -> list[str]:
    compact = msgspec.json.format(document, indent=-1)
    if not compact.startswith("["):
        return [compact]
    return [bytes(item).decode() for item in msgspec.json.decode(compact, type=list[Raw])]


def _whole(lines: Iterable[str]) -> str:
    kept, size = [], 0
    for line in lines:
        kept.append(line)
        if (size := size + len(line)) > _MAX_DOCUMENT_CHARACTERS:
            raise LimitExceeded(
                "JSON that is not one message a line can be at most 256 MiB",
                hint="convert it first, as with jq -c '.[]'",
            )
    return "".join(kept)


def _not_json(where: str, cause: str) -> Rejected:
    return Rejected(
        f"{where} is not valid JSON: {cause}", hint="--format lines sends each line as it is"
    )


def _split(message: Message, separator: str) -> Message:
    """Nothing after the separator is a tombstone."""
    key, found, value = (message.value or "").partition("\t" if separator == r"\t" else separator)
    if not found:
        raise Rejected(f"line {message.line} has no {separator!r} after its key")
    return Message(message.line, key, value or None)


def _keyed(message: Message, name: str) -> Message:
    try:
        fields = msgspec.json.decode(message.value or "", type=dict[str, Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise Rejected(f"line {message.line} is not a JSON object: {error}") from None
    if name not in fields:
        raise Rejected(
            f"the message at line {message.line} has no field {name}",
            hint=did_you_mean(name, fields),
        )
    text = bytes(fields[name]).decode()
    return message._replace(key=msgspec.json.decode(text) if text[0] in '"n' else text)
