"""How the cluster stores values, with a format version: in topics, in ZooKeeper and on disk."""

import sqlite3
import threading
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tailrace.errors import Unavailable, UnknownVersion

T = TypeVar("T")

VERSION = 1


def pack(value: object) -> bytes:
    return bytes([VERSION]) + msgspec.msgpack.encode(value)


def unpack(data: bytes | None, kind: type[T] | Any, what: str) -> T:
    if not data or data[0] != VERSION:
        raise UnknownVersion(what, data[0] if data else None, VERSION)
    value: T = msgspec.msgpack.decode(memoryview(data)[1:], type=kind)
    return value


def digest(*values: object) -> str:
    """A short name for plain values, which is legal in a topic's name and in a znode's."""
    return sha256(ascii(values).encode()).hexdigest()[:24]


class LocalState:
    """What a node remembers of its part in the cluster. Thread-safe, and every write is durable."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._database = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
        # A write-ahead log that was cut short would take facts back unnoticed.
        self._run("PRAGMA journal_mode = TRUNCATE")
        self._run("PRAGMA synchronous = FULL")
        self._run("CREATE TABLE IF NOT EXISTS facts (kind, key, value, PRIMARY KEY (kind, key))")

    def all(self, kind: type[T]) -> dict[str, T]:
        rows = self._run("SELECT key, value FROM facts WHERE kind = ?", kind.__name__)
        return {key: unpack(value, kind, str(self._path)) for key, value in rows}

    def put(self, key: str, value: object) -> None:
        """The name of the value's class is part of the stored key."""
        self._run("REPLACE INTO facts VALUES (?, ?, ?)", type(value).__name__, key, pack(value))

    def forget(self, key: str) -> None:
        self._run("DELETE FROM facts WHERE key = ?", key)

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _run(self, sql: str, *values: object) -> list[tuple[str, bytes]]:
        try:
            with self._lock:
                return self._database.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise Unavailable(f"cannot use {self._path}: {error}") from None
