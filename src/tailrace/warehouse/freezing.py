"""Copies chDB's data directory while it runs. Parts never change, so they are only linked."""

import os
import shutil
from pathlib import Path
from uuid import uuid4

from tailrace.warehouse.names import literal
from tailrace.warehouse.staging.landing import find_targets
from tailrace.warehouse.staging.script import STAGING
from tailrace.warehouse.store import Store

_MADE_AT_START = {"status", "engine.xml", "tmp", "shadow", "metadata_dropped"}


def freeze(store: Store, copy: Path) -> None:
    """The caller keeps definitions from changing. `copy` is new, and on the same file system."""
    name = uuid4().hex
    shadow = store.path / "shadow"
    try:
        with store.connect() as connection:
            tables = find_targets(connection)
            for table in tables:
                # Merges go on, so only ClickHouse can say which parts make up the table.
                connection.execute(f"ALTER TABLE {table.name.sql} FREEZE WITH NAME {literal(name)}")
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
        if (shadow / name).exists():
            shutil.copytree(shadow / name, copy, copy_function=os.link, dirs_exist_ok=True)
    finally:
        shutil.rmtree(shadow, ignore_errors=True)
