"""The data directory: its lock, its format version, and whose data it holds."""

import fcntl
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec

from tailrace import migrations
from tailrace.config.node import NodeSettings
from tailrace.engine.backup.contents import FOLDER
from tailrace.errors import ConfigError, damaged_file
from tailrace.versioned import decode_versioned

VERSION = 2


class _Manifest(msgspec.Struct):
    version: int
    service_id: str
    embedded: bool
    shard: int


class DataDirectory:
    """Holds the directory for one node until it is closed, or the process ends."""

    def __init__(self, node: NodeSettings) -> None:
        self.path = node.data_dir
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = (self.path / "lock").open("a")
        except OSError as error:
            raise ConfigError(
                f"cannot use {self.path} as the data directory: {error.strerror}"
            ) from None
        try:
            self._acquire()
            self._claim(_Manifest(VERSION, node.service_id, not node.bootstrap_servers, node.shard))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._lock.close()

    def _acquire(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"the data directory {self.path} is in use by another node") from None

    def _claim(self, wanted: _Manifest) -> None:
        path = self.path / "tailrace.json"
        # A backup from Kafka belongs to whichever service and shard first starts from it.
        is_unused = (self.path / FOLDER).exists() and not (self.path / "warehouse").exists()
        if is_unused or not path.exists():
            _write_durably(path, msgspec.json.encode(wanted))
            return
        try:
            what = f"the data directory {self.path}"
            manifest = migrations.upgrade_directory(self.path, stored := path.read_bytes())
            found = decode_versioned(manifest, _Manifest, VERSION, what)
        except msgspec.DecodeError as error:
            raise damaged_file(path, error) from None
        # Stored offsets only mean something in the topics, and on the shard, that they came from.
        if found != wanted:
            raise ConfigError(
                f"the data directory {self.path} belongs to {_owner(found)}, not {_owner(wanted)}"
            )
        for database in (*self.path.glob("*.sqlite"), *self.path.glob("topics/*.sqlite")):
            _check_database(database)
        if manifest != stored:
            _write_durably(path, manifest)


def _check_database(path: Path) -> None:
    """SQLite takes an emptied file for a new one, and the node would begin again without a word."""
    if not path.stat().st_size:
        raise damaged_file(path, "it is empty")
    # Reading all of the topics would take too long. Their damage shows when they are read.
    check = "schema_version" if path.parent.name == "topics" else "quick_check(1)"
    try:
        with closing(sqlite3.connect(path)) as connection:
            (verdict,) = connection.execute(f"PRAGMA {check}").fetchone()
    except sqlite3.DatabaseError as error:
        raise damaged_file(path, error) from None
    if isinstance(verdict, str) and verdict != "ok":
        raise damaged_file(path, verdict)


def _owner(manifest: _Manifest) -> str:
    topics = "embedded topics" if manifest.embedded else "Kafka"
    return f"shard {manifest.shard} of service '{manifest.service_id}' on {topics}"


def _write_durably(path: Path, data: bytes) -> None:
    draft = path.with_suffix(".draft")
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
