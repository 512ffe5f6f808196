"""Steps 2 and 4: puts staged parts beside their tables, and makes them visible exactly once."""

import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from tailrace.warehouse.names import TableName, literal
from tailrace.warehouse.staging.script import STAGING
from tailrace.warehouse.store import Connection, sync_path

# A part of ours is known by a block number that no table reaches. ATTACH gives it a real one.
_FIRST_NUMBER = 9 * 10**18
_OURS = re.compile(r"(?:attaching_)?(.+_(90[0-9]{17})_\2_0)")


class Target(NamedTuple):
    name: TableName
    id: str
    detached: Path


class StagedPart(NamedTuple):
    target: Target
    path: Path
    shard: int | None = None
    """Where a Distributed table has routed it."""


class LinkedPart(NamedTuple):
    target: Target
    name: str

    @property
    def path(self) -> Path:
        return self.target.detached / self.name


def find_targets(connection: Connection) -> list[Target]:
    found = connection.rows(
        "SELECT database, name, uuid, data_paths[1] FROM system.tables "
        f"WHERE engine LIKE '%MergeTree' AND database != {literal(STAGING)}"
    )
    return [Target(TableName(db, name), id, Path(path, "detached")) for db, name, id, path in found]


def link(parts: Iterable[StagedPart]) -> list[LinkedPart]:
    """On return the parts survive a loss of power."""
    linked: list[LinkedPart] = []
    try:
        for part in parts:
            partition = part.path.name.rsplit("_", 3)[0]
            number = _FIRST_NUMBER + secrets.randbelow(10**17)
            linked.append(LinkedPart(part.target, f"{partition}_{number}_{number}_0"))
            _link_folder(part.path, linked[-1].path)
        for folder in {part.target.detached for part in linked}:
            sync_path(folder)
    except OSError:
        discard(linked)
        raise
    return linked


def attach(part: LinkedPart, connection: Connection) -> None:
    """Safe to repeat: attaching consumes the folder, so whatever is still there has not landed."""
    interrupted = part.path.with_name(f"attaching_{part.name}")
    if interrupted.exists():
        interrupted.rename(part.path)
    if part.path.exists():
        connection.execute(f"ALTER TABLE {part.target.name.sql} ATTACH PART {literal(part.name)}")


def discard(parts: Iterable[LinkedPart]) -> None:
    for part in parts:
        shutil.rmtree(part.path, ignore_errors=True)


def discard_uncommitted(targets: Iterable[Target], committed: Collection[str]) -> None:
    """Removes the parts that were linked just before a crash. The user's own are left alone."""
    for target in targets:
        for folder in target.detached.glob("*_0"):
            if (ours := _OURS.fullmatch(folder.name)) and ours[1] not in committed:
                shutil.rmtree(folder)


def _link_folder(source: Path, copy: Path) -> None:
    copy.mkdir()
    for entry in list(os.scandir(source)):
        if entry.is_dir():
            _link_folder(Path(entry.path), copy / entry.name)
        else:
            sync_path(entry.path)
            os.link(entry.path, copy / entry.name)
    sync_path(copy)
