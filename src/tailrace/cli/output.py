"""Runs a script and shows its results as they arrive: as tables, JSON lines or CSV."""

import os
import re
import shutil
import sys
from base64 import b64decode
from collections.abc import Iterable
from contextlib import closing
from decimal import Decimal
from typing import Any

import msgspec

from tailrace.cli.grid import Grid
from tailrace.cli.progress import StatusLine
from tailrace.cli.terminal import counted, note, visible, visible_lines
from tailrace.client.connection import Connection
from tailrace.client.protocol import End, Rows, Start
from tailrace.client.types import parse

_encode = msgspec.json.Encoder(decimal_format="number").encode
_NUMERIC = re.compile(r"U?INT\d+|INTEGER|BIGINT|DOUBLE|FLOAT\d+|DECIMAL")
_LIVE_COLUMN_WIDTH = 14


def run_script(connection: Connection, sql: str, output: str, *, timed: bool = False) -> None:
    with StatusLine() as status, closing(connection.frames(sql)) as frames:
        shown: _Shown | None = None
        try:
            for frame in frames:
                match frame:
                    case Start():
                        shown = _way_to_show(frame, output)(frame)
                        status.write(shown.head())
                    case Rows() if shown:
                        shown.count += len(frame.rows)
                        status.write(shown.rows(frame))
                    case End() if shown:
                        ended, shown = shown, None
                        status.write(ended.tail())
                        _conclude(ended, frame, status, timed)
                status.say(_activity(shown))
        finally:
            status.write(shown.tail() if shown and (shown.count or shown.endless) else [])


def _activity(shown: "_Shown | None") -> str:
    if shown is None:
        return "running"
    return f"{'waiting for changes' if shown.endless else 'running'}, {counted(shown.count, 'row')}"


def _conclude(shown: "_Shown", end: End, status: StatusLine, timed: bool) -> None:
    remarks = [end.message] if end.message else []
    if timed and shown.names:
        remarks.append(f"{counted(shown.count, 'row')} in {status.seconds:.2f} s")
    if not remarks and not shown.names:
        remarks = ["OK"] if isinstance(shown, _Table) else []
    status.restart()
    if isinstance(shown, _Table):
        status.write(map(visible_lines, remarks))
    elif remarks:
        # Standard output holds nothing but rows.
        with status.hidden():
            note("\n".join(remarks))


class _Shown:
    """One statement's result, as lines."""

    def __init__(self, start: Start) -> None:
        self.names = [column.name for column in start.columns]
        self.endless = start.endless
        self.count = 0

    def head(self) -> Iterable[str]:
        return []

    def rows(self, frame: Rows) -> Iterable[str]:
        raise NotImplementedError

    def tail(self) -> Iterable[str]:
        return []


class _Json(_Shown):
    def rows(self, frame: Rows) -> Iterable[str]:
        names, deleted = [_encode(name) for name in self.names], set(frame.deleted)
        for index, row in enumerate(frame.rows):
            fields = [name + b":" + _encode(value) for name, value in zip(names, row, strict=True)]
            fields += [b'"_deleted":true'] * (index in deleted)
            yield visible("{" + b",".join(fields).decode() + "}")


class _Csv(_Shown):
    """NULL is an empty field, and the empty string a quoted one."""

    def head(self) -> Iterable[str]:
        return [",".join(map(_csv_field, self.names))] if self.names else []

    def rows(self, frame: Rows) -> Iterable[str]:
        return (",".join(map(_csv_field, row)) for row in frame.rows)


class _Formatted(_Shown):
    """What a FORMAT clause asked for: byte for byte, except on a terminal."""

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        self.names = []
        self._unfinished = b""

    def rows(self, frame: Rows) -> Iterable[str]:
        data = b"".join(b64decode(piece) for (piece,) in frame.rows)
        if not sys.stdout.isatty():
            sys.stdout.buffer.write(data)
            return []
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        return map(_tabbed, lines)

    def tail(self) -> Iterable[str]:
        return [_tabbed(self._unfinished)] if self._unfinished else []


def _tabbed(line: bytes) -> str:
    return "\t".join(map(visible, line.decode(errors="replace").split("\t")))


class _Table(_Shown):
    def __init__(self, start: Start) -> None:
        super().__init__(start)
        self._numeric = [bool(_NUMERIC.fullmatch(parse(c.type).name)) for c in start.columns]
        self._grid = self._new_grid()
        self._lone: list[str] = []
        """A first and so far only cell that has several lines, such as SHOW CREATE gives."""

    def _new_grid(self) -> Grid:
        room = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        return Grid([visible(name) for name in self.names], self._numeric, room)

    def head(self) -> Iterable[str]:
        return self._grid.lines([], _LIVE_COLUMN_WIDTH) if self.endless else []

    def rows(self, frame: Rows) -> Iterable[str]:
        match frame.rows:
            case [[str(text)]] if self.count == 1 and "\n" in text and not self.endless:
                self._lone = [text]
                return []
        cells = [[_cell(value, "NULL") for value in row] for row in frame.rows]
        for index in frame.deleted:
            cells[index] = [_cell(value, "<deleted>") for value in frame.rows[index]]
        if cells and self._lone:
            cells.insert(0, [visible(self._lone.pop())])
        return self._grid.lines(cells) if cells else []

    def tail(self) -> Iterable[str]:
        if self._lone:
            return [visible_lines(self._lone[0])]
        heading = self._grid.lines([]) if self.names else []
        return heading + self._grid.end()


class _LiveTable(_Table):
    """Redraws a table's rows in place. Once they outgrow the screen, it lists each change."""

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        self._key = start.key
        self._current: dict[bytes, list[str]] | None = {}
        self._height = 0

    def head(self) -> Iterable[str]:
        return self.rows(Rows([]))

    def rows(self, frame: Rows) -> Iterable[str]:
        if (current := self._current) is None:
            return super().rows(frame)
        deleted = set(frame.deleted)
        for index, row in enumerate(frame.rows):
            key = _encode([row[column] for column in self._key])
            if index in deleted:
                current.pop(key, None)
            else:
                current[key] = [_cell(value, "NULL") for value in row]
        self._grid = self._new_grid()
        lines = self._grid.lines(list(current.values()), _LIVE_COLUMN_WIDTH)
        screen = shutil.get_terminal_size()
        # The bottom rule takes a line, and the status two while it is being erased.
        if len(lines) + 3 > screen.lines or len(lines[0]) > screen.columns:
            self._current = None
        else:
            lines += self._grid.end()
        if self._height:
            lines[0] = f"\x1b[{self._height}F\x1b[J{lines[0]}"
        self._height = len(lines)
        return lines

    def tail(self) -> Iterable[str]:
        return super().tail() if self._current is None else []


def _way_to_show(start: Start, output: str) -> type[_Shown]:
    if start.format:
        return _Formatted
    can_redraw = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    table = _LiveTable if start.key and can_redraw else _Table
    ways: dict[str, type[_Shown]] = {"table": table, "json": _Json, "csv": _Csv}
    return ways[output]


def _text(value: Any) -> str:
    if isinstance(value, Decimal) and abs(value.adjusted()) < 80:
        return format(value, "f")
    return value if isinstance(value, str) else _encode(value).decode()


def _cell(value: Any, null: str) -> str:
    return null if value is None else visible(_text(value))


def _csv_field(value: Any) -> str:
    if value is None:
        return ""
    text = visible(_text(value)) if sys.stdout.isatty() else _text(value)
    return '"' + text.replace('"', '""') + '"' if not text or re.search('[",\r\n]', text) else text
