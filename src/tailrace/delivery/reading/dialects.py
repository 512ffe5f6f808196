"""How CSV and TSV write their fields."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

from tailrace.delivery.reading.reader import enabled
from tailrace.errors import BadRecord, Rejected
from tailrace.warehouse.names import escape, unescape

Field = tuple[str, bool]
"""A field's text as it stands between delimiters, and whether it was in quotes."""

NULL = r"\N"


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
