"""Wakes consumers in other processes, so that an idle one costs nothing.

Each consumer holds a named pipe open. A pipe that nobody holds also shows that its process died.
"""

import errno
import os
import select
import sqlite3
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_FOLDER = "bells"


class WakeupPipe:
    def __init__(self, folder: Path) -> None:
        self.name = uuid.uuid4().hex
        self._path = folder / _FOLDER / self.name
        self._path.parent.mkdir(exist_ok=True)
        os.mkfifo(self._path)
        # Holding the writing end too keeps the pipe from reporting its end after each wake-up.
        self._pipe = os.open(self._path, os.O_RDWR | os.O_NONBLOCK)
        self._poller = select.poll()
        self._poller.register(self._pipe, select.POLLIN)

    def wait(self, seconds: float) -> bool:
        """Whether it was woken since the last call."""
        if not self._poller.poll(max(seconds, 0) * 1000):
            return False
        os.read(self._pipe, 65536)
        return True

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._pipe)


def is_held(folder: Path, name: str, signal: bytes = b"") -> bool:
    """Whether a live consumer has the pipe open. If so, `signal` is written to it."""
    try:
        pipe = os.open(f"{folder}/{_FOLDER}/{name}", os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        return error.errno not in (errno.ENXIO, errno.ENOENT)
    # A full pipe will wake its consumer anyway.
    with suppress(BlockingIOError, BrokenPipeError):
        os.write(pipe, signal)
    os.close(pipe)
    return True


def wake(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        is_held(folder, name, b"!")


def listening_to(connection: sqlite3.Connection, topics: Iterable[str]) -> set[str]:
    query = "SELECT bell FROM listeners WHERE topic = ?"
    return {name for topic in topics for (name,) in connection.execute(query, (topic,))}


def forget_dead(connection: sqlite3.Connection, folder: Path) -> None:
    known = connection.execute("SELECT bell FROM listeners UNION SELECT bell FROM members")
    for (name,) in known.fetchall():
        if not is_held(folder, name):
            forget(connection, name)
            (folder / _FOLDER / name).unlink(missing_ok=True)


def forget(connection: sqlite3.Connection, name: str) -> None:
    connection.execute("DELETE FROM listeners WHERE bell = ?", (name,))
    connection.execute("DELETE FROM members WHERE bell = ?", (name,))
