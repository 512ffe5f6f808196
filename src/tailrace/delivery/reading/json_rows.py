"""Reads JSONEachRow: one typed pass proves that most messages are one clean row."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from decimal import InvalidOperation
from typing import Any

import msgspec

from tailrace.delivery.reading.reader import not_utf8, raising, shown, text_of
from tailrace.delivery.reading.records import Columns, RecordReader
from tailrace.delivery.reading.rules import object_type
from tailrace.delivery.reading.scalars import Checked, WrittenNumber, clean_ticks
from tailrace.errors import BadRecord
from tailrace.formats.registry.frames import frame_size
from tailrace.warehouse.staging.column_types import ColumnType

_MAX_LEARNED_NAMES = 500
_MAX_NAME = 200
UNCLEAN = (msgspec.MsgspecError, TypeError, ValueError, RecursionError)
# ClickHouse reads no escapes in a time or a number, where .NET escapes the sign of a zone.
_ESCAPED_PLAIN = rb"\\u00(?:2[0BbDdEe]|3[0-9Aa]|[4-7])"
# Nor does it read them in the name of a tuple's element, which it then takes for unknown.
_ESCAPED_NAME = rb'\\.[^"\\]*+"\s*+:'


class JsonReader(RecordReader):
    """A message holds objects, one after another or in an array.

    The typed pass admits only the fields that it knows, since another might be a column in a
    different letter case. It learns a topic's names from messages that take the slow path.
    """

    def __init__(self, columns: Columns, settings: Mapping[str, object], delimiter: str) -> None:
        super().__init__(columns, settings)
        self._delimiter = delimiter
        self._learned: dict[str, str | None] = {}
        """The column, if any, of each field whose name is not a column's."""
        self._known = 0
        self._ticks = False
        # Until a message has passed, numbers may still be taken for seconds or for ticks.
        self._undecided = _has_only_plain_times(self._types.values())
        self._check = self._checker(ticks=False)
        has_tuple = any("Tuple" in kind or "Nested" in kind for _, kind in columns)
        escapes = [_ESCAPED_PLAIN, _ESCAPED_NAME] if has_tuple else [_ESCAPED_PLAIN]
        self._unread_escapes = [re.compile(escape).search for escape in escapes]

    def _checker(self, *, ticks: bool) -> Callable[[bytes], object]:
        fields = {name: self._clean_type(name, ticks) for name in self._types}
        fields |= {name: fields[c] if c else msgspec.Raw for name, c in self._learned.items()}
        return msgspec.json.Decoder(object_type(fields), dec_hook=_admit, float_hook=str).decode

    def _clean_type(self, column: str, ticks: bool) -> Any:
        kind, rule = self._types[column], self._rules[column]
        if ticks and kind.core.name.startswith("DateTime"):
            rule = replace(rule, clean_json=clean_ticks(kind.core))
        return rule.clean_or_null if kind.nullable or self._null_is_default else rule.clean_json

    def _note_field(self, name: str, column: str | None) -> None:
        super()._note_field(name, column)
        # ClickHouse folds only ASCII letters, and cannot choose between columns that fold alike.
        alike = column and not (name.isascii() and len(self._folded) == len(self._types))
        room = len(self._learned) < _MAX_LEARNED_NAMES and len(name) < _MAX_NAME
        if room and name.isprintable() and not alike:
            self._learned[name] = column

    def _suspects(self, values: list[bytes | None]) -> Iterable[int]:
        if self._known != len(self._learned):
            self._known, self._check = len(self._learned), self._checker(ticks=self._ticks)
        found = raising(self._check, values, UNCLEAN)
        if self._undecided and len(found) == len(values):
            found = self._try_ticks(values)
        self._undecided &= len(found) == len(values)
        joined = b"\n".join(filter(None, values))
        found += not_utf8(joined, values)
        for search in self._unread_escapes if b"\\" in joined else ():
            if search(joined):
                found += (at for at, value in enumerate(values) if value and search(value))
        return set(found)

    def _try_ticks(self, values: list[bytes | None]) -> list[int]:
        """Many producers write milliseconds, which ClickHouse can read in place of seconds."""
        check = self._checker(ticks=True)
        found = raising(check, values, UNCLEAN)
        if len(found) < len(values):
            self._ticks, self._check = True, check
            self.settings = {**self.settings, "input_format_read_datetime_number_as_raw_value": 1}
        return found

    def _records(self, value: bytes) -> Iterator[Any]:
        # A schema registry's JSON serializer puts a frame first.
        if (size := frame_size(value)) and value[size : size + 1] in (b"{", b"["):
            value = value[size:]
        for _, document in documents(text_of(value), self._delimiter):
            yield from document if isinstance(document, list) else [document]


class JsonArrayReader(RecordReader):
    """Reads JSONCompactEachRow, whose rows are arrays of values in the order of the columns."""

    def __init__(self, columns: Columns, settings: Mapping[str, object], delimiter: str) -> None:
        super().__init__(columns, settings)
        self._delimiter = delimiter

    def _records(self, value: bytes) -> Iterator[Any]:
        for _, row in documents(text_of(value), self._delimiter):
            if not isinstance(row, list) or len(row) != len(self._types):
                raise BadRecord(f"a row must be an array of {len(self._types)} values")
            yield dict(zip(self._types, row, strict=True))


def documents(text: str, delimiter: str = "") -> Iterator[tuple[str, Any]]:
    """The text and the value of each JSON document in a message."""
    gap = re.compile(rf"[\s,\ufeff{re.escape(delimiter)}]*")
    position = _past(gap, text, 0)
    if position == len(text):
        raise BadRecord("the message is not JSON: it holds nothing but separators")
    while position < len(text):
        try:
            document, end = _PARSER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            where = f"line {error.lineno}, column {error.colno}"
            raise BadRecord(f"the message is not JSON: {cause} at {where}") from None
        except (ValueError, InvalidOperation):
            raise BadRecord("the message holds a number with too many digits") from None
        yield text[position:end], document
        position = _past(gap, text, end)


def elements(array: str) -> list[str]:
    """The text of each element of a valid JSON array."""
    inside = array[1:-1]
    return [text for text, _ in documents(inside)] if inside.strip() else []


def _has_only_plain_times(types: Iterable[ColumnType]) -> bool:
    """Whether there is a DateTime64 column, and no time lies inside another type."""
    times = [kind.core.name for kind in types if "DateTime" in str(kind)]
    return "DateTime64" in times and all(name.startswith("DateTime") for name in times)


def _past(gap: re.Pattern[str], text: str, position: int) -> int:
    found = gap.match(text, position)
    return found.end() if found else position


def _admit(kind: type[Checked], value: Any) -> Checked:
    kind.admit(value)
    return kind()


def _unique_fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        seen: set[str] = set()
        for name, _ in pairs:
            if name in seen:
                raise BadRecord(f"the field {shown(name)} appears twice")
            seen.add(name)
    return fields


_PARSER = json.JSONDecoder(
    parse_float=WrittenNumber, object_pairs_hook=_unique_fields, strict=False
)
