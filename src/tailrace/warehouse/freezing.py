"""Copies chDB's data directory while it runs. Parts never change, so they are only linked."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tailrace.errors import Unavailable
from tailrace.warehouse.names import TableName
from tailrace.warehouse.staging.landing import find_targets
from tailrace.warehouse.staging.script import STAGING
from tailrace.warehouse.store import Connection, Store

_REFRESH_SECONDS = 60
_MADE_AT_START = {"status", "engine.xml", "tmp", "shadow", "metadata_dropped"}


def freeze(store: Store, copy: Path) -> None:
    """The caller keeps definitions from changing. `copy` is new, and on the same file system."""
    with store.connect() as connection, _pausing_refreshes(connection):
        _link(store, copy)


@contextmanager
def _pausing_refreshes(connection: Connection) -> Iterator[None]:
    """A refresh replaces its target, or appends to it a part at a time."""
    listed = "SELECT database, view FROM system.view_refreshes WHERE status"
    with ExitStack() as paused:
        for view in map(TableName._make, connection.rows(f"{listed} != 'Disabled'")):
            paused.callback(connection.execute, f"SYSTEM START VIEW {view.sql}")
            connection.execute(f"SYSTEM PAUSE VIEW {view.sql}")
        deadline = time.monotonic() + _REFRESH_SECONDS
        while running := connection.rows(f"{listed} != 'Disabled'"):
            if time.monotonic() > deadline:
                view = TableName._make(running[0])
                raise Unavailable(
                    f"waited {_REFRESH_SECONDS} s for the refresh of {view} to finish"
                )
            time.sleep(0.05)
        yield


def _link(store: Store, copy: Path) -> None:
    with store.connect() as connection:
        tables = find_targets(connection)
    with store.frozen(table.name for table in tables) as frozen:
        with store.connect() as connection:
            kept = connection.rows(
                "SELECT toString(uuid) FROM system.databases "
                f"UNION ALL SELECT toString(uuid) FROM system.tables WHERE database != '{STAGING}' "
                "UNION ALL SELECT toString(uuid) FROM system.detached_tables"
            )
        of_parts, ids = {table.detached.parent for table in tables}, {id for (id,) in kept}

        def left_out(folder: str, names: list[str]) -> set[str]:
            path = Path(folder)
            if path == store.path:
                return _MADE_AT_START
            if path in of_parts:
                beside_parts = ("detached", "deduplication_logs")
                return {n for n in names if n not in beside_parts and not n.endswith(".txt")}
            # Dropped tables are deleted in the background.
            return set(names) - ids if path.parent == store.path / "store" else set()

        shutil.copytree(store.path, copy, symlinks=True, ignore=left_out)
        if frozen.exists():
            shutil.copytree(frozen, copy, copy_function=os.link, dirs_exist_ok=True)
