"""What every format offers: the bytes of a key or a value to a row, and back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import TypeVar

from tailrace.errors import BadRecord
from tailrace.schema import Field, Format, Row, Source

In = TypeVar("In")
Out = TypeVar("Out")

Failures = dict[int, BadRecord]
"""The records of a batch that were refused, by index. Their place in the result holds None."""

MAX_DEPTH = 100
"""How deeply a schema or a message may nest."""


@dataclass(frozen=True)
class Side:
    """The keys or the values of one topic."""

    topic: str
    format: Format
    fields: tuple[Field, ...]
    is_key: bool = False

    @classmethod
    def key_of(cls, source: Source) -> "Side":
        return cls(source.topic, source.key_format, source.key_fields, is_key=True)

    @classmethod
    def value_of(cls, source: Source) -> "Side":
        return cls(source.topic, source.value_format, source.value_fields)

    @property
    def noun(self) -> str:
        return "key" if self.is_key else "value"

    @property
    def bare(self) -> bool:
        """Whether a message is the lone column itself, not an object that holds it."""
        return len(self.fields) == 1 and not self.format.wrapped


class Misfit(Exception):
    """A value does not fit its type. The path to it is gathered while the stack unwinds."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.path: list[str] = []

    def inside(self, name: str) -> "Misfit":
        self.path.insert(0, name)
        return self

    def __str__(self) -> str:
        return f"column {'->'.join(self.path)}: {self.reason}" if self.path else self.reason


class Codec(ABC):
    """Reads and writes one side of a topic. None is a null key or a tombstone.

    With `columns`, decoded rows hold only the fields at those indexes. The others are still
    checked, so every query on a source refuses the same records. One thread uses a codec.
    """

    def __init__(self, side: Side, columns: Sequence[int] | None = None) -> None:
        self.side = side
        everything = tuple(range(len(side.fields)))
        self.columns = everything if columns is None else tuple(columns)
        self._narrow = None if self.columns == everything else picker(self.columns)

    @abstractmethod
    def _read(self, data: bytes) -> Row | None:
        """Every column of one message. Raises `Misfit`."""

    @abstractmethod
    def _write(self, row: Row) -> bytes | None:
        """Raises `Misfit`."""

    def decode(self, data: bytes | None) -> Row | None:
        if data is None:
            return None
        try:
            row = self._read(data)
        except (Misfit, RecursionError) as error:
            raise self._refusal("read", error) from None
        return self._narrow(row) if self._narrow and row is not None else row

    def encode(self, row: Row | None) -> bytes | None:
        if row is None or (self.side.bare and row[0] is None):
            return None
        try:
            return self._write(row)
        except (Misfit, RecursionError, UnicodeEncodeError) as error:
            raise self._refusal("write", error) from None

    def decode_batch(self, messages: Sequence[bytes | None]) -> tuple[list[Row | None], Failures]:
        return one_by_one(self.decode, messages)

    def encode_batch(self, rows: Sequence[Row | None]) -> tuple[list[bytes | None], Failures]:
        return one_by_one(self.encode, rows)

    def _refusal(self, verb: str, error: Exception) -> BadRecord:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        return BadRecord(f"cannot {verb} the {self.side.noun} as {self.side.format.name}: {cause}")


def one_by_one(
    convert: Callable[[In], Out | None], items: Sequence[In]
) -> tuple[list[Out | None], Failures]:
    results: list[Out | None] = []
    failures: Failures = {}
    for item in items:
        try:
            results.append(convert(item))
        except BadRecord as error:
            failures[len(results)] = error
            results.append(None)
    return results, failures


def picker(indexes: Sequence[int]) -> Callable[[Row], Row]:
    """Picks from a row. Unlike a plain `itemgetter`, it gives a tuple for any number of indexes."""
    if len(indexes) > 1:
        return itemgetter(*indexes)
    return itemgetter(slice(indexes[0], indexes[0] + 1) if indexes else slice(0))
