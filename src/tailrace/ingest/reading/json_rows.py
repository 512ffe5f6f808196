"""Reads JSONEachRow: one typed pass proves that most messages are one clean row."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

from tailrace.errors import BadRecord
from tailrace.ingest.reading.numbers import Checked
from tailrace.ingest.reading.reader import not_utf8, raising, shown, text_of
from tailrace.ingest.reading.records import Columns, RecordReader
from tailrace.ingest.reading.rules import object_type, or_null

_MAX_IGNORED_FIELDS = 200
UNCLEAN = (msgspec.MsgspecError, TypeError, ValueError, RecursionError)
# .NET escapes the plus sign of a time zone, and ClickHouse reads no escapes in a time.
_ESCAPED_PLUS = rb"\u002B"


class JsonReader(RecordReader):
    """A message holds objects, one after another or in an array."""

    def __init__(self, columns: Columns, settings: Mapping[str, object], delimiter: str) -> None:
        super().__init__(columns, settings)
        self._delimiter = delimiter
        # An unknown field might be a column in another letter case, so each name is looked at once.
        self._ignored: set[str] = set()
        self._known = 0
        self._check = self._checker()

    def _checker(self) -> msgspec.json.Decoder[Any]:
        fields: dict[str, Any] = dict.fromkeys(self._ignored, msgspec.Raw)
        for name, rule in self._rules.items():
            kind = self._types[name]
            # ClickHouse reads a null as the number 0, which an enum may not have.
            defaults = self._null_is_default and not kind.core.name.startswith("Enum")
            fields[name] = (
                or_null(rule.clean_json) if kind.nullable or defaults else rule.clean_json
            )
        return msgspec.json.Decoder(object_type(fields), dec_hook=_admit, float_hook=str)

    def _ignore(self, name: str) -> None:
        super()._ignore(name)
        if len(self._ignored) < _MAX_IGNORED_FIELDS and name.isprintable() and len(name) < 200:
            self._ignored.add(name)

    def _suspects(self, values: list[bytes | None]) -> Iterable[int]:
        if self._known != len(self._ignored):
            self._known, self._check = len(self._ignored), self._checker()
        found = raising(self._check.decode, values, UNCLEAN)
        joined = b"\n".join(filter(None, values))
        found += not_utf8(joined, values)
        if b"\\" in joined and _ESCAPED_PLUS in joined:
            found += (at for at, value in enumerate(values) if value and _ESCAPED_PLUS in value)
        return set(found)

    def _records(self, value: bytes) -> Iterator[Any]:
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


_PARSER = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=_unique_fields, strict=False)
