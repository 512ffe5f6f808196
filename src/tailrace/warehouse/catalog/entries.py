"""What chDB's own metadata cannot say about a user's objects, kept in one file.

An entry is filed under its object's UUID, which we choose, and is stored before the object is
made. So a crash can leave an entry with no object, which is dropped at start, but never an
object with no entry, and a rename needs no second write.
"""

import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from tailrace.errors import damaged_file
from tailrace.versioned import decode_versioned
from tailrace.warehouse.catalog.snapshot import StreamInput
from tailrace.warehouse.names import TableName
from tailrace.warehouse.store import SettingValue, sync_path

VERSION = 1


class UniqueEntry(Struct, frozen=True):
    key: str
    version: str | None
    table_wide: bool
    order_by: str | None
    primary_key: str | None


class HaEntry(Struct, frozen=True, tag="ha", kw_only=True):
    engine: str
    """With its arguments, as SQL."""
    path: str
    """With the macros that name the table expanded, and those of the node not."""
    replica: str
    unique: UniqueEntry | None = None


class KafkaEntry(Struct, frozen=True, tag="kafka", kw_only=True):
    engine: str
    path: str
    replica: str
    settings: dict[str, SettingValue]


class ViewEntry(Struct, frozen=True, tag="view", kw_only=True):
    """A view, a materialized view or a dictionary, whose query may have been rewritten."""

    statement: str
    declared: str = ""
    """As it was written, but with every table's database. chDB's own text expands functions."""
    shapes: tuple[tuple[str, str, str], ...]
    """The database, name and shape of each table for which the query was rewritten or not."""
    target: tuple[str, str] | None = None
    stream: StreamInput | None = None
    stand_in: str = ""
    """The id in the name of the stream's hidden table, if that is not the view's own."""
    merges: tuple[tuple[str, str], ...] = ()
    """The database and pattern of each merge that it reads without FINAL."""


class DistributedEntry(Struct, frozen=True, tag="distributed", kw_only=True):
    engine: str
    remote: TableName


Entry = HaEntry | KafkaEntry | ViewEntry | DistributedEntry


class Filling(Struct, frozen=True, tag="filling"):
    """A CREATE that also writes rows."""

    id: str
    name: TableName
    replaces: str = ""
    """The id of the table that keeps the name until the new one is full."""


class Move(NamedTuple):
    source: TableName
    target: TableName


class Renaming(Struct, frozen=True, tag="renaming"):
    moves: tuple[Move, ...]
    exchanges: bool
    ids: tuple[tuple[TableName, str], ...]
    """Of the tables that had those names before."""


Unfinished = Filling | Renaming


class CollectedSetting(Struct, frozen=True):
    value: SettingValue
    overridable: bool


class _File(msgspec.Struct):
    entries: dict[str, Entry]
    collections: dict[str, dict[str, CollectedSetting]] = {}
    unfinished: Unfinished | None = None


class Entries:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = _File({})
        if path.exists():
            try:
                self._file = decode_versioned(path.read_bytes(), _File, VERSION, str(path))
            except msgspec.DecodeError as error:
                raise damaged_file(path, error) from None

    @property
    def by_id(self) -> Mapping[str, Entry]:
        return self._file.entries

    @property
    def collections(self) -> Mapping[str, dict[str, CollectedSetting]]:
        return self._file.collections

    @property
    def unfinished(self) -> Unfinished | None:
        """The statement that is running, if it takes several steps."""
        return self._file.unfinished

    def put(self, id: str, entry: Entry) -> None:
        self._store(entries={**self.by_id, id: entry})

    def keep_only(self, ids: Collection[str]) -> None:
        self._store(entries={id: entry for id, entry in self.by_id.items() if id in ids})

    def put_collection(self, name: str, settings: dict[str, CollectedSetting] | None) -> None:
        """None removes it."""
        others = {other: kept for other, kept in self.collections.items() if other != name}
        self._store(collections=others if settings is None else others | {name: settings})

    def note(self, unfinished: Unfinished | None) -> None:
        self._store(unfinished=unfinished)

    def _store(self, **changes: object) -> None:
        if (changed := msgspec.structs.replace(self._file, **changes)) == self._file:
            return
        draft = self._path.with_suffix(".new")
        # Settings of HaKafka tables may hold passwords.
        with open(draft, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            json.dump({"version": VERSION, **msgspec.to_builtins(changed)}, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)
        sync_path(self._path.parent)
        self._file = changed
