"""The shell on a real pseudo-terminal."""

import os
import pty
import subprocess
import termios
from contextlib import suppress
from threading import Thread

import pytest

from tests.support.doors import create_stream, push_queries
from tests.support.node import TAILRACE, environment
from tests.support.waiting import eventually

READING_KEYS = "\x1b[?2004h"
"""Bracketed paste, which the shell turns on at each prompt."""


class Terminal:
    def __init__(self, descriptor):
        self.descriptor = descriptor
        self.seen = b""
        self._position = 0
        self.reader = Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        with suppress(OSError):
            while output := os.read(self.descriptor, 65536):
                self.seen += output

    def type(self, keys):
        os.write(self.descriptor, keys.encode())

    def expect(self, text):
        def shown():
            assert text.encode() in self.seen[self._position :]
            return True

        eventually(shown)
        self._position = self.seen.index(text.encode(), self._position) + len(text.encode())

    def enter(self, keys):
        self.expect(READING_KEYS)
        self.type(keys)


@pytest.fixture
def terminal(node, tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 120))
    variables = {"XDG_STATE_HOME": str(tmp_path), "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    command = ["setsid", "--ctty", "--wait", TAILRACE, "sql", "--url", node.url]
    with subprocess.Popen(
        command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment(**variables)
    ) as shell:
        os.close(theirs)
        terminal = Terminal(ours)
        yield terminal
        shell.kill()
    terminal.reader.join()
    os.close(ours)


def test_ctrl_c_stops_only_the_query(node, terminal, unique, tmp_path):
    stream, before = create_stream(node, unique()), push_queries(node)
    terminal.enter(f"SELECT name FROM {stream}\rEMIT CHANGES;\r")
    terminal.expect("│ NAME")
    with node.connect() as connection:
        connection.produce(stream, [{"name": "\x1b]0;title\x07"}])
    terminal.expect(r"\u001b]0;title\u0007")
    terminal.type("\x03")
    eventually(lambda: push_queries(node) <= before)

    mark = unique("slow")
    running = (
        f"SELECT count() FROM system.processes WHERE query LIKE '%{mark[:4]}' || '{mark[4:]}%';"
    )
    terminal.enter(f"SELECT count() AS {mark} FROM system.numbers WHERE NOT sleep(0.1);\r")
    terminal.expect("Ctrl-C stops it")
    eventually(lambda: node.sql(running) == [(1,)])
    terminal.type("\x03")
    eventually(lambda: node.sql(running) == [(0,)])

    terminal.enter("SELECT 6 * 7 AS password;\r")
    terminal.expect(" 42 │")
    assert b"\x1b]0;title" not in terminal.seen
    assert "a request failed" not in node.log
    history = (tmp_path / "tailrace" / "history").read_text()
    assert ("EMIT CHANGES;" in history, "password" in history) == (True, False)
