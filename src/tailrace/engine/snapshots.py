"""Copies a running node's data directory as of one moment, for a backup."""

import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tailrace.config.node import NodeSettings
from tailrace.delivery.ingestion import Ingestion
from tailrace.errors import Unavailable, Unsupported
from tailrace.warehouse.executor import Executor
from tailrace.warehouse.freezing import freeze

# Queries' state and tables' caches are left out, since a node restores them from topics.
_DATABASES = ("ingestion.sqlite", "cluster.sqlite", "topics/log.sqlite")


class Snapshots:
    def __init__(self, node: NodeSettings, executor: Executor, ingestion: Ingestion) -> None:
        self._node = node
        self._executor = executor
        self._ingestion = ingestion
        self._folder = node.data_dir / "snapshot"
        self._taken = threading.Lock()
        shutil.rmtree(self._folder, ignore_errors=True)

    @contextmanager
    def take(self) -> Iterator[Path]:
        """A data directory of its own, which is deleted when the block ends."""
        if self._node.zookeeper:
            raise Unsupported(
                "a node with replicated tables cannot be backed up",
                hint="export its tables with SELECT ... FORMAT Native",
            )
        if not self._taken.acquire(blocking=False):
            raise Unavailable("another backup of this node is under way")
        try:
            try:
                self._copy()
            except (OSError, sqlite3.Error) as error:
                raise Unavailable(f"cannot take a snapshot in {self._folder}: {error}") from None
            yield self._folder
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._taken.release()

    def _copy(self) -> None:
        data, copy = self._node.data_dir, self._folder
        copy.mkdir()
        shutil.copy(data / "tailrace.json", copy)
        with ExitStack() as opened:
            pinned = {}
            # No block lands meanwhile, so the tables hold just what their offsets say.
            with self._executor.keeping_definitions(), self._ingestion.changing():
                for name in _DATABASES:
                    if (data / name).exists():
                        pinned[name] = opened.enter_context(closing(sqlite3.connect(data / name)))
                        # A transaction's first read fixes what it sees, while others write on.
                        pinned[name].execute("BEGIN")
                        pinned[name].execute("SELECT count(*) FROM sqlite_master").fetchall()
                freeze(self._executor.warehouse.store, copy / "warehouse")
            for name, database in pinned.items():
                (copy / name).parent.mkdir(exist_ok=True)
                with closing(sqlite3.connect(copy / name)) as target:
                    database.backup(target)
