"""The DELIMITED format: one line of comma-separated values a message."""

import re
from collections.abc import Sequence

from tailrace.doubles import double_text
from tailrace.formats.codec import Codec, Convert, Misfit, Side, each
from tailrace.formats.values import as_text, text_parser
from tailrace.schema import BOOLEAN, BYTES, DOUBLE, DecimalType, Primitive, Row, SqlType


class DelimitedCodec(Codec):
    def __init__(self, side: Side, columns: Sequence[int] | None = None) -> None:
        super().__init__(side, columns)
        self._delimiter = side.format.delimiter or ","
        self._names = [field.name for field in side.fields]
        self._parsers = [_cell_parser(field.type) for field in side.fields]
        self._printers = [_cell_printer(field.type) for field in side.fields]
        mark = re.escape(self._delimiter)
        self._cell = re.compile(
            rf'(?:"((?:[^"]++|"")*+)"(?:(?!{mark})[ \t])*+|(?!")([^{mark}\r\n]*+))({mark}|\Z)'
        )
        # ksqlDB quotes more than CSV needs, and equal keys must have equal bytes.
        awkward = rf'["\r\n{mark}]|\A[\0-#]|[\0- ]\Z'
        self._needs_quotes = re.compile(awkward).search
        self._first_needs_quotes = re.compile(rf"{awkward}|\A(?![0-9A-Za-z])").search
        self._may_need_quotes = re.compile(rf"\A(?![0-9A-Za-z])|[\0-#](?<!{mark})").search

    def _read(self, data: bytes) -> Row:
        line = data.decode().removeprefix("\ufeff").rstrip("\r\n")
        plain = '"' not in line and "\n" not in line and "\r" not in line
        cells = line.split(self._delimiter) if plain else self._split(line)
        if len(cells) != len(self._names):
            raise Misfit(f"it has {len(cells)} fields, but there are {len(self._names)} columns")
        return each(self._names, self._parsers, cells)

    def _split(self, line: str) -> list[str]:
        cells, at = [], 0
        while cell := self._cell.match(line, at):
            quoted, plain, delimiter = cell.groups()
            cells.append(plain if quoted is None else quoted.replace('""', '"'))
            if not delimiter:
                return cells
            at = cell.end()
        raise Misfit(
            f"field {len(cells) + 1} has an unbalanced quote, or a line break outside quotes"
        )

    def _write(self, row: Row) -> bytes:
        cells = [
            "" if value is None else text(value)
            for text, value in zip(self._printers, row, strict=True)
        ]
        line = self._delimiter.join(cells)
        if line.count(self._delimiter) < len(cells) and not self._may_need_quotes(line):
            return line.encode()
        for index, value in enumerate(row):
            needs_quotes = self._needs_quotes if index else self._first_needs_quotes
            if value is not None and needs_quotes(cells[index]):
                cells[index] = '"' + cells[index].replace('"', '""') + '"'
        return self._delimiter.join(cells).encode()


def _cell_parser(wanted: SqlType) -> Convert:
    assert isinstance(wanted, Primitive | DecimalType)
    parse = text_parser(wanted)
    return lambda text: parse(text) if text else None


def _cell_printer(given: SqlType) -> Convert:
    if isinstance(given, DecimalType):
        return "{:f}".format
    return double_text if given == DOUBLE else as_text if given in (BOOLEAN, BYTES) else str
