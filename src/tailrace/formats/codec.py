"""What every format offers: the bytes of a key or a value to a row, and back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from itertools import tee
from operator import call, itemgetter
from typing import Any, TypeVar

from tailrace.errors import BadRecord
from tailrace.schema import (
    ArrayType,
    DecimalType,
    Field,
    Format,
    MapType,
    Row,
    Source,
    SqlType,
    StructType,
)

In = TypeVar("In")
Out = TypeVar("Out")

Failures = dict[int, BadRecord]
"""The records of a batch that were refused, by index. Their place in the result holds None."""

Convert = Callable[[Any], Any]
"""Turns one value into another, or raises `Misfit`."""

Check = Callable[[Any], str | None]
"""Takes a value that is not NULL, and says what in it does not fit."""


@dataclass(frozen=True)
class Side:
    """The keys or the values of one topic."""

    topic: str
    format: Format
    fields: tuple[Field, ...]
    is_key: bool = False
    derived: bool = False
    """Whether a query made the topic, so that its schemas are ours to choose."""

    @classmethod
    def key_of(cls, source: Source) -> "Side":
        return cls(source.topic, source.key_format, source.key_fields, True, source.derived)

    @classmethod
    def value_of(cls, source: Source) -> "Side":
        return cls(source.topic, source.value_format, source.value_fields, False, source.derived)

    @property
    def noun(self) -> str:
        return "key" if self.is_key else "value"

    @property
    def bare(self) -> bool:
        """Whether a message is the lone column itself, not an object that holds it."""
        return len(self.fields) == 1 and not self.format.wrapped

    @property
    def ignored(self) -> bool:
        """With no columns a value is still an empty object, where its format has those."""
        flat = self.format.name in ("NONE", "KAFKA", "DELIMITED")
        return not self.fields and (self.is_key or flat)

    @property
    def type(self) -> SqlType:
        """The type of a whole message."""
        return self.fields[0].type if self.bare else StructType(self.fields)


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


REFUSED = (Misfit, RecursionError, UnicodeError)
"""What a reader or a writer raises when the record is at fault."""


class Codec(ABC):
    """Reads and writes one side of a topic. None is a null key or a tombstone.

    With `columns`, decoded rows hold only the fields at those indexes. The others are still
    checked, so every query on a source refuses the same records. One thread uses a codec.

    A format defines the careful way to convert one record, and may add a quick way for many. The
    quick way is lazy, and raises anything at all for a record that it is not sure of.
    """

    def __init__(self, side: Side, columns: Sequence[int] | None = None) -> None:
        self.side = side
        everything = tuple(range(len(side.fields)))
        self.columns = everything if columns is None else tuple(columns)
        self._narrow = None if self.columns == everything else picker(self.columns)
        self._oversized = row_check(side.fields)

    def decode(self, data: bytes | None) -> Row | None:
        if data is None:
            return None
        try:
            row = self._read(data)
        except REFUSED as error:
            raise refusal("read", self.side.noun, self.side.format.name, error) from None
        return self._narrow(row) if self._narrow and row is not None else row

    def encode(self, row: Row | None) -> bytes | None:
        if row is None:
            return None
        try:
            return self._write(self._checked(row))
        except REFUSED as error:
            raise refusal("write", self.side.noun, self.side.format.name, error) from None

    def decode_batch(self, messages: Sequence[bytes | None]) -> tuple[list[Row | None], Failures]:
        return _convert(messages, self._read_many, self.decode)

    def encode_batch(self, rows: Sequence[Row | None]) -> tuple[list[bytes | None], Failures]:
        if self._oversized is None:
            return _convert(rows, self._write_many, self.encode)
        return _convert(rows, lambda rest: self._write_many(map(self._checked, rest)), self.encode)

    def _checked(self, row: Any) -> Any:
        if self._oversized and (fault := self._oversized(row)):
            raise Misfit(fault)
        return row

    @abstractmethod
    def _read(self, data: bytes) -> Row | None:
        """Every column of one message. Raises `Misfit`."""

    @abstractmethod
    def _write(self, row: Row) -> bytes | None:
        """Raises `Misfit`."""

    def _read_many(self, messages: Iterator[Any]) -> Iterator[Row] | None:
        """The chosen columns of each message, or None if there is no quick way just now."""
        return None

    def _write_many(self, rows: Iterator[Any]) -> Iterator[bytes] | None:
        return None

    def _narrowed(self, rows: Iterator[Row]) -> Iterator[Row]:
        return map(self._narrow, rows) if self._narrow else rows


def refusal(verb: str, noun: str, format: str, error: Exception) -> BadRecord:
    """The reason that a dead letter gives for one of the `REFUSED` errors."""
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
    return BadRecord(f"cannot {verb} the {noun} as {format}: {cause}")


def _convert(
    items: Sequence[In],
    quick: Callable[[Iterator[In]], Iterator[Out] | None],
    careful: Callable[[In], Out | None],
) -> tuple[list[Out | None], Failures]:
    results: list[Out | None] = []
    failures: Failures = {}
    rest = iter(items)
    while len(results) < len(items):
        if (run := quick(rest)) is None:
            next(rest)
        else:
            try:
                # The loop runs in C, and what it appended before an exception stays.
                results.extend(run)
                break
            except Exception:
                pass
        try:
            results.append(careful(items[len(results)]))
        except BadRecord as error:
            failures[len(results)] = error
            results.append(None)
    return results, failures


def picker(indexes: Sequence[int]) -> Callable[[Row], Row]:
    """Picks from a row. Unlike a plain `itemgetter`, it gives a tuple for any number of indexes."""
    if len(indexes) > 1:
        return itemgetter(*indexes)
    return itemgetter(slice(indexes[0], indexes[0] + 1) if indexes else slice(0))


def across(getters: Sequence[Convert], items: Iterator[Any]) -> Iterator[Row]:
    """For each item, what every getter makes of it, with no Python loop."""
    if not getters:
        return (() for _ in items)
    return zip(*map(map, getters, tee(items, len(getters))), strict=False)


def each(names: Iterable[str], converters: Iterable[Convert], values: Iterable[Any]) -> Row:
    """Converts values in step, and says in a `Misfit` which of them it was."""
    results: list[Any] = []
    try:
        results.extend(map(call, converters, values))
    except Misfit as misfit:
        raise misfit.inside(list(names)[len(results)]) from None
    return tuple(results)


def row_check(fields: Sequence[Field]) -> Check | None:
    """Finds a decimal that has outgrown its column, as a sum can. None if there is no decimal."""
    checks = [(i, f.name, check) for i, f in enumerate(fields) if (check := _check(f.type))]

    def check_row(row: Sequence[Any]) -> str | None:
        for index, name, check in checks:
            if row[index] is not None and (fault := check(row[index])):
                return f"column {name}: {fault}"
        return None

    return check_row if checks else None


def _check(wanted: SqlType) -> Check | None:
    match wanted:
        case DecimalType(precision, scale):
            limit = Decimal(f"1e{precision - scale}")
            return lambda n: None if n.copy_abs() < limit else f"{n} does not fit {wanted}"
        case ArrayType(item) | MapType(_, item) if each := _check(item):
            return partial(_first_fault, each)
        case StructType(fields) if whole := row_check(fields):
            return lambda struct: whole(list(struct.values()))
    return None


def _first_fault(check: Check, values: list[Any] | dict[Any, Any]) -> str | None:
    items = values.values() if isinstance(values, dict) else values
    return next(filter(None, (check(item) for item in items if item is not None)), None)
