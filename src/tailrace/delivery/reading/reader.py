"""What every format's reader offers, and the loop that gives clean messages the short way."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, count
from operator import length_hint, not_
from typing import Any

from tailrace.errors import BadRecord
from tailrace.log import Batch

Payload = Any
"""The rows of one message, in the form that its reader's `pack` takes."""

_SHOWN = 60


@dataclass
class Reading:
    """What some messages hold. Messages are known by their index."""

    payloads: list[Payload] = field(default_factory=list)
    counts: dict[int, int] = field(default_factory=dict)
    """The rows of each message that has other than one."""
    failures: dict[int, str] = field(default_factory=dict)
    tombstones: set[int] = field(default_factory=set)
    size: int = 0
    """Bytes of values."""

    def refuse(self, index: int, reason: str) -> None:
        self.counts[index] = 0
        self.failures[index] = reason

    def extend(self, other: "Reading") -> None:
        shift = len(self.payloads)
        self.payloads += other.payloads
        self.size += other.size
        self.counts.update((index + shift, rows) for index, rows in other.counts.items())
        self.failures.update((index + shift, why) for index, why in other.failures.items())
        self.tombstones.update(index + shift for index in other.tombstones)


class Reader(ABC):
    """Turns messages into input for one INSERT."""

    format: str
    settings: Mapping[str, object] = {}
    packs_in_pieces = False
    """Whether what `pack` gives for one batch after another is also one valid input."""

    @abstractmethod
    def read(self, batch: Batch) -> Reading: ...

    @abstractmethod
    def pack(self, payloads: Sequence[Payload]) -> bytes: ...

    def superseded(self, payloads: Sequence[Payload], counts: Sequence[int]) -> Sequence[int]:
        """The payloads that a later one replaces. One whose count is 0 replaces nothing."""
        return ()


class ValueReader(Reader):
    """Reads the values of messages. A tombstone is one row of defaults."""

    blank: bytes
    """A row in which every column is missing."""

    def read(self, batch: Batch) -> Reading:
        return self.read_values(batch.values())

    def read_values(self, values: list[bytes | None]) -> Reading:
        reading = Reading(list(self._trim(values)), size=size_of(values))
        for index in self._suspects(reading.payloads):
            if (value := values[index]) is None:
                reading.payloads[index] = self.blank
                reading.tombstones.add(index)
                continue
            try:
                rows = self._rewrite(value)
            except (BadRecord, RecursionError) as error:
                deep = isinstance(error, RecursionError)
                reading.refuse(index, "the message is nested too deeply" if deep else str(error))
                continue
            reading.payloads[index] = self._join(rows)
            if len(rows) != 1:
                reading.counts[index] = len(rows)
        return reading

    def pack(self, payloads: Sequence[Payload]) -> bytes:
        return b"\n".join([*payloads, b""])

    def _join(self, rows: Sequence[bytes]) -> Payload:
        return b"\n".join(rows)

    def _trim(self, values: list[bytes | None]) -> Iterable[bytes | None]:
        return values

    def _suspects(self, values: list[bytes | None]) -> Iterable[int]:
        """The messages that are not known to be one clean row."""
        return range(len(values))

    @abstractmethod
    def _rewrite(self, value: bytes) -> list[bytes]:
        """The clean rows of one message. Raises `BadRecord`."""


def raising(
    check: Callable[[Any], object], values: list[Any], errors: tuple[type[Exception], ...]
) -> list[int]:
    """The indexes of the values on which `check` raises. The loop over the others runs in C."""
    found = []
    remaining = iter(values)
    while True:
        try:
            deque(map(check, remaining), maxlen=0)
        except errors:
            found.append(len(values) - length_hint(remaining) - 1)
        else:
            return found


def size_of(values: list[bytes | None]) -> int:
    return sum(map(len, filter(None, values)))


def falsy(results: Iterable[object]) -> Iterator[int]:
    return compress(count(), map(not_, results))


def not_utf8(joined: bytes, values: list[bytes | None]) -> list[int]:
    """The values that are not UTF-8, given all of them in one piece."""
    if joined.isascii() or not raising(bytes.decode, [joined], (UnicodeDecodeError,)):
        return []
    return raising(bytes.decode, values, (UnicodeDecodeError, TypeError))


def text_of(value: bytes) -> str:
    """A message's text, without a byte-order mark."""
    try:
        text = value.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadRecord(
            f"the message is not UTF-8 text: it has 0x{error.object[error.start]:02X} at byte "
            f"{error.start}"
        ) from None
    if not text.strip("\r\n "):
        raise BadRecord("the message is empty")
    return text


def shown(value: object) -> str:
    """A value as an error message quotes it."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "an array"
    text = repr(value[: _SHOWN + 1]) if isinstance(value, str | bytes) else str(value)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."


def enabled(settings: Mapping[str, object], name: str, default: bool) -> bool:
    return str(settings.get(name, default)).lower() in ("1", "true")
