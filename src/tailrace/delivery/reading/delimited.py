"""Reads CSV and TSV: one pattern proves that most messages are one clean row."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from tailrace.delivery.reading.json_rows import documents
from tailrace.delivery.reading.reader import enabled, falsy, not_utf8, shown, text_of
from tailrace.delivery.reading.records import EXACT_PARSING, Columns, RecordReader
from tailrace.errors import BadRecord, Rejected
from tailrace.formats.codec import Misfit
from tailrace.warehouse.names import escape, unescape

Field = tuple[str, bool]
"""A field's text as it stands between delimiters, and whether it was in quotes."""

NULL = r"\N"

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


class Dialect(ABC):
    format: str
    delimiter: str
    null: str
    empty_is_default: bool
    settings: Mapping[str, object]
    """What ClickHouse must know to read clean rows. Other settings only apply here."""
    any_text: str
    """A pattern for the string fields that ClickHouse reads as `rows` and `meaning` do."""

    @abstractmethod
    def rows(self, text: str) -> Iterator[list[Field]]: ...

    @abstractmethod
    def meaning(self, text: str) -> str: ...

    @abstractmethod
    def write(self, text: str) -> str: ...


class Csv(Dialect):
    format = "CSV"

    def __init__(self, settings: Mapping[str, object]) -> None:
        self.delimiter = str(settings.get("format_csv_delimiter", ","))
        if not re.fullmatch(r"[\t !#-&(-*,/:-@^-`{-~\x01-\x08\x1c-\x1f]", self.delimiter):
            raise Rejected(f"format_csv_delimiter cannot be {self.delimiter!r}")
        self.null = str(settings.get("format_csv_null_representation", NULL))
        self.empty_is_default = enabled(settings, "input_format_csv_empty_as_default", True)
        self.settings = {
            "format_csv_delimiter": self.delimiter,
            "input_format_csv_allow_whitespace_or_tab_as_delimiter": int(self.delimiter in " \t"),
            "input_format_csv_trim_whitespaces": 0,
            "input_format_csv_detect_header": 0,
        }
        trims = enabled(settings, "input_format_csv_trim_whitespaces", True)
        self._padding = " \t".replace(self.delimiter, "") if trims else ""
        self._quotes = '"' * enabled(settings, "format_csv_allow_double_quotes", True)
        self._quotes += "'" * enabled(settings, "format_csv_allow_single_quotes", False)
        mark = re.escape(self.delimiter)
        pad = f"[{self._padding}]*+" if self._padding else ""
        quoted = "".join(f"{q}(?:[^{q}]++|{q}{q})*+{q}|" for q in self._quotes)
        self._field = re.compile(
            rf"{pad}(?:({quoted}(?!)){pad}|([^{mark}\r\n]*+))({mark}|\r\n?|\n|\Z)"
        )
        # A byte-order mark starts with 0xEF.
        self.any_text = rf"""[^{mark}\r\n"' \t\\\xef][^{mark}\r\n]*+(?<![ \t])"""
        if '"' in self._quotes:
            self.any_text += '|"(?:[^"]++|"")*+"'

    def rows(self, text: str) -> Iterator[list[Field]]:
        row: list[Field] = []
        # The pattern matches at every position, so the matches leave no gaps.
        for quoted, bare, end in self._field.findall(text):
            if quoted:
                row.append((quoted[1:-1].replace(quoted[0] * 2, quoted[0]), True))
            elif bare and bare[0] in self._quotes:
                raise BadRecord(f"the quotes of field {len(row) + 1} do not close at its end")
            else:
                row.append((bare.rstrip(self._padding), False))
            if end != self.delimiter:
                yield row
                row = []
            if not end:
                return

    def meaning(self, text: str) -> str:
        return text

    def write(self, text: str) -> str:
        return '"' + text.replace('"', '""') + '"'


class Tsv(Dialect):
    format = "TSV"
    delimiter = "\t"
    any_text = r"[^\t\r\n\\\xef][^\t\r\n\\]*+"
    _field = re.compile(r"((?:[^\t\r\n\\]++|\\.|\r(?!\n))*+)(\t|\r?\n|\\?\Z)", re.DOTALL)

    def __init__(self, settings: Mapping[str, object]) -> None:
        self.null = str(settings.get("format_tsv_null_representation", NULL))
        self.empty_is_default = enabled(settings, "input_format_tsv_empty_as_default", False)
        self.settings = {
            "input_format_tsv_detect_header": 0,
            "input_format_tsv_empty_as_default": 1,
        }

    def rows(self, text: str) -> Iterator[list[Field]]:
        row: list[Field] = []
        for field, end in self._field.findall(text):
            if end == "\\":
                raise BadRecord("the message ends in the middle of an escape")
            row.append((field, False))
            if end != self.delimiter:
                yield row
                row = []
            if not end:
                return

    def meaning(self, text: str) -> str:
        return unescape(text)

    def write(self, text: str) -> str:
        # An empty field asks for the default. Inside a longer field, \N stands for nothing.
        return escape(text) or NULL * 2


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
