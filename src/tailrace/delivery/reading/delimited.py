"""Reads CSV and TSV: one pattern proves that most messages are one clean row."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from tailrace.delivery.reading.dialects import NULL, Dialect, Field
from tailrace.delivery.reading.json_rows import documents
from tailrace.delivery.reading.reader import enabled, falsy, not_utf8, shown, text_of
from tailrace.delivery.reading.records import EXACT_PARSING, Columns, RecordReader
from tailrace.errors import BadRecord
from tailrace.formats.codec import Misfit
from tailrace.warehouse.names import unescape

_CONTAINERS = ("Array", "Map", "Tuple")
_LITERAL_TOKEN = re.compile(
    r"""'((?:[^'\\]++|\\.)*+)'|"(?:[^"\\]++|\\.)*+"|[()]|[-+.\w]++(\s*+:)?""", re.DOTALL
)
_LITERAL_WORDS = {
    "(": "[",
    ")": "]",
    "NULL": "null",
    "nan": "NaN",
    "inf": "Infinity",
    "-inf": "-Infinity",
}
_OTHER_DELIMITERS = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas"}


class DelimitedReader(RecordReader):
    """Fields fill the columns in order, or by name where each message starts with a header."""

    def __init__(
        self,
        columns: Columns,
        settings: Mapping[str, object],
        dialect: Dialect,
        row_delimiter: str,
        header_rows: int,
        with_defaults: Collection[str],
    ) -> None:
        super().__init__(columns, settings)
        prefix = f"input_format_{dialect.format.lower()}"
        self._dialect = dialect
        self._row_delimiter = row_delimiter
        self._header_rows = header_rows
        self._skipped_lines = int(str(settings.get(f"{prefix}_skip_first_lines", 0)))
        self._ragged = enabled(settings, f"{prefix}_allow_variable_number_of_columns", False)
        self._detects_header = enabled(settings, f"{prefix}_detect_header", True) and (
            len(columns) > 1 or self._rules[columns[0][0]].clean_text is not None
        )
        self._empty_is_default = False
        self._nested = {name for name, kind in self._types.items() if kind.core.name in _CONTAINERS}
        self._when_missing = {
            name: dialect.write(rule.for_null)
            for name, rule in self._rules.items()
            if isinstance(rule.for_null, str) and name not in with_defaults
        }
        self._is_clean = None
        if not (self._nested or header_rows or self._skipped_lines or row_delimiter.strip()):
            self._is_clean = re.compile(self._clean_row().encode()).fullmatch
            self.format = dialect.format
            self.settings = {**EXACT_PARSING, **dialect.settings}
            self.blank = self._write({})

    def _clean_row(self) -> str:
        dialect, mark = self._dialect, re.escape(self._dialect.delimiter)
        fields: list[str] = []
        for name, rule in self._rules.items():
            pattern = dialect.any_text if rule.clean_text is None else rule.clean_text
            if rule.clean_text and dialect.delimiter not in ",;|\t":
                pattern = "(?!)"  # The delimiter may be part of a clean value.
            if self._types[name].nullable and dialect.null == NULL:
                pattern += r"|\\N"
            if fields and dialect.empty_is_default and name not in self._when_missing:
                pattern += "|"
            own_null = f"(?!{re.escape(dialect.null)}(?:{mark}|$))" if dialect.null != NULL else ""
            fields.append(f"{own_null}(?:{pattern})")
        names = "|".join(map(re.escape, self._types))
        header = f'(?!(?i:"?(?:{names})"?(?:{mark}|$)))' if self._might_be_all_text() else ""
        return header + mark.join(fields)

    def _might_be_all_text(self) -> bool:
        """Whether a header could pass for a clean row."""
        return all(
            rule.clean_text is None or self._types[name].core.name.startswith(("Enum", "Fixed"))
            for name, rule in self._rules.items()
        )

    def _trim(self, values: list[bytes | None]) -> Iterable[bytes | None]:
        # A producer ends all of its messages in the same way, so one shows whether this pays.
        if values and values[-1] and values[-1].endswith((b"\n", b"\r")):
            return [value and value.removesuffix(b"\n").removesuffix(b"\r") for value in values]
        return values

    def _suspects(self, values: list[bytes | None]) -> Iterable[int]:
        if not self._is_clean:
            return range(len(values))
        present = [value or b"" for value in values]
        found = set(falsy(map(self._is_clean, present)))
        return found.union(not_utf8(b"\n".join(present), values))

    def _write(self, row: dict[str, Any]) -> bytes:
        if not self._is_clean:
            return super()._write(row)
        fields = [self._written(name, row) for name in self._types]
        return self._dialect.delimiter.join(fields).encode(errors="surrogateescape")

    def _written(self, name: str, row: dict[str, Any]) -> str:
        if name not in row:
            return self._when_missing.get(name, "")
        if (value := row[name]) is None:
            return NULL
        if isinstance(value, str) and value not in ("nan", "inf", "-inf"):
            return self._dialect.write(value)
        return str(value).lower()

    def _records(self, value: bytes) -> Iterator[dict[str, Any]]:
        text = (
            text_of(value).removesuffix(self._row_delimiter).removesuffix("\n").removesuffix("\r")
        )
        text = text.split("\n", self._skipped_lines)[-1] if self._skipped_lines else text
        rows = self._dialect.rows(text)
        names = list(self._types)
        if self._header_rows:
            names = [self._dialect.meaning(name) for name, _ in next(rows)]
            if not any(name.casefold() in self._folded for name in names):
                raise BadRecord("the message does not start with a row of column names")
        for row in islice(rows, max(0, self._header_rows - 1), None):
            if (row != [("", False)] or len(names) == 1) and not self._is_header(row):
                yield self._record(names, row)

    def _is_header(self, row: list[Field]) -> bool:
        if not self._detects_header or row[0][0].strip().casefold() not in self._folded:
            return False
        names = [text.strip().casefold() for text, _ in row]
        if names != list(self._folded) and sorted(names) == sorted(self._folded):
            raise BadRecord(
                f"the header has the columns in another order than {', '.join(self._types)}; "
                "fields are read in the table's order"
            )
        return names == list(self._folded)

    def _record(self, names: Sequence[str], row: list[Field]) -> dict[str, Any]:
        if len(row) > 1 and not any(text or quoted for text, quoted in row):
            raise BadRecord("every field of a row is empty")
        while len(row) > len(names) and row[-1] == ("", False):
            row.pop()
        if len(row) != len(names) and not self._ragged:
            raise BadRecord(f"a row has {len(row)} fields, not {len(names)}{self._advice(row)}")
        record: dict[str, Any] = {}
        for name, (text, quoted) in zip(names, row, strict=False):
            column = name if name in self._types else self._folded.get(name.casefold())
            if not quoted and text == self._dialect.null:
                record[name] = None
            elif column in self._nested and text:
                record[name] = _literal(name, text)
            elif text or (column and self._keeps_empty(column, quoted)):
                record[name] = self._dialect.meaning(text)
        return record

    def _keeps_empty(self, column: str, quoted: bool) -> bool:
        is_text = self._rules[column].clean_text is None
        return is_text and (quoted or not self._dialect.empty_is_default)

    def _advice(self, row: list[Field]) -> str:
        for mark, plural in _OTHER_DELIMITERS.items():
            if mark != self._dialect.delimiter and any(mark in text for text, _ in row):
                return f"; if {plural} separate them, use CSV with format_csv_delimiter = {mark!r}"
        return ""


def _literal(column: str, text: str) -> Any:
    """An array, a map or a tuple, written as ClickHouse or as JSON writes it."""
    try:
        [(_, value)] = documents(_LITERAL_TOKEN.sub(_as_json, text))
    except (BadRecord, ValueError):
        raise Misfit(f"{shown(text)} is not an array, a map or a tuple").inside(column) from None
    return value


def _as_json(token: re.Match[str]) -> str:
    if token[1] is not None:
        return json.dumps(unescape(token[1]))
    if token[2]:
        return json.dumps(token[0].removesuffix(token[2])) + ":"
    return _LITERAL_WORDS.get(token[0], token[0])
