import re
import sys

import pytest

from tailrace.cli.output import run_script
from tailrace.client.protocol import Column, End, Rows, SessionState, Start

END = End(None, SessionState())
LIVE = Start("", "ksql", [Column("K", "STRING"), Column("N", "INTEGER")], endless=True, key=[0])


class Replayed:
    def __init__(self, frames):
        self._frames = frames

    def frames(self, sql):
        yield from self._frames


@pytest.fixture
def screen(capsys, monkeypatch):
    """What a terminal of nine lines shows after some frames, without the rules."""

    def show(*frames):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        for name, value in {"LINES": "9", "COLUMNS": "80", "TERM": "xterm"}.items():
            monkeypatch.setenv(name, value)
        run_script(Replayed([*frames, END]), "", "table")
        lines = []
        for line in capsys.readouterr().out.splitlines():
            if up := re.match(r"\x1b\[(\d+)F\x1b\[J", line):
                lines, line = lines[: -int(up[1])], line[up.end() :]
            lines.append(line)
        return [" ".join(line.replace("│", "").split()) for line in lines if "─" not in line]

    return show


def test_a_live_table_updates_its_rows_in_place(screen):
    changes = Rows([["a", 1], ["b", 1], ["c", 1]]), Rows([["a", 2], ["b", None]], deleted=[1])
    assert screen(LIVE, *changes) == ["K N", "a 2", "c 1"]


def test_a_live_table_that_outgrows_the_screen_lists_its_changes(screen):
    changes = Rows([[key, 1] for key in "abcd"]), Rows([["a", 2], ["b", None]], deleted=[1])
    assert screen(LIVE, *changes) == ["K N", "a 1", "b 1", "c 1", "d 1", "a 2", "b <deleted>"]


def test_only_a_lone_cell_is_shown_as_lines_of_text(screen):
    start, row = Start("", "clickhouse", [Column("s", "String")]), Rows([["a\nb\x1b"]])
    assert screen(start, row) == ["a", r"b\u001b"]
    assert screen(start, row, Rows([["c"]])) == ["s", r"a\nb\u001b", "c"]
