"""A node's part in a backup: it holds its writes for a moment, and copies its columnar tables."""

import logging
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Literal

from msgspec import Struct

from tailrace.cluster.rpc.network import Network
from tailrace.cluster.stored import pack, unpack
from tailrace.delivery.ingestion import Ingestion
from tailrace.engine.backup.archive import archive
from tailrace.engine.backup.contents import SavedFeed
from tailrace.engine.clustering import Clustering
from tailrace.engine.columnar import Columnar
from tailrace.engine.services import Services
from tailrace.errors import TailraceError, Unavailable
from tailrace.warehouse.freezing import freeze

logger = logging.getLogger(__name__)

ROUTE = "backup"

# Queries' state and tables' caches are left out, since a node restores them from topics.
_DATABASES = ("ingestion.sqlite", "cluster.sqlite", "topics/log.sqlite")
_HOLD_SECONDS = 120.0
_KEEP_SECONDS = 86_400.0
_WATCH_SECONDS = 0.5

Step = Literal["writes", "work", "copy", "release", "send", "end"]


class Order(Struct, frozen=True):
    step: Step
    id: str
    caller: str
    """The hash of the token of the process that takes the backup."""


class Answer(Struct, frozen=True):
    commands: int = 0
    feeds: tuple[SavedFeed, ...] = ()


class _Hold:
    """Its locks belong to one thread. It ends by itself if whoever asked for it goes away."""

    def __init__(self, folder: Path, is_wanted: Callable[[], bool]) -> None:
        self.folder = folder
        self.in_force = True
        self.ended = threading.Event()
        self._held = ExitStack()
        self._thread = ThreadPoolExecutor(1, "backup")
        self._watcher = threading.Thread(target=self._watch, args=(is_wanted,), daemon=True)
        self._watcher.start()

    def run(self, step: Callable[[ExitStack], Answer]) -> Answer:
        def unless_released() -> Answer:
            if not self.in_force:
                raise Unavailable(f"a backup may hold up a node for {_HOLD_SECONDS:g} s at most")
            return step(self._held)

        return self._thread.submit(unless_released).result()

    def release(self) -> None:
        def let_go() -> None:
            self.in_force = False
            self._held.close()

        self._thread.submit(let_go).result()

    def end(self) -> None:
        self.ended.set()
        self._watcher.join()

    def _watch(self, is_wanted: Callable[[], bool]) -> None:
        began = time.monotonic()
        try:
            while not self.ended.wait(_WATCH_SECONDS) and is_wanted():
                if (age := time.monotonic() - began) > _KEEP_SECONDS:
                    break
                if age > _HOLD_SECONDS and self.in_force:
                    self.release()
            self.release()
        except TailraceError as error:
            logger.warning("cannot go on cleanly after a backup: %s", error)
        finally:
            self.ended.set()
            self._thread.shutdown()
            shutil.rmtree(self.folder, ignore_errors=True)


class Holds:
    """Carries out the orders of whichever node takes a backup, this one included."""

    def __init__(
        self,
        services: Services,
        columnar: Columnar,
        ingestion: Ingestion,
        clustering: Clustering,
        peers: Network,
    ) -> None:
        self.folder = services.config.node.data_dir / "snapshot"
        self._services = services
        self._columnar = columnar
        self._ingestion = ingestion
        self._clustering = clustering
        self._peers = peers
        self._holds: dict[str, _Hold] = {}
        self._lock = threading.Lock()
        shutil.rmtree(self.folder, ignore_errors=True)
        peers.serve(ROUTE, self._serve)

    def copy_alone(self, copy: Path) -> None:
        """For embedded topics, which are themselves read as of one moment."""
        with ExitStack() as held:
            self._hold_writes(held)
            self._hold_tables(held)
            self._copy(copy, held.close)
        shutil.copy(self._services.config.node.data_dir / "tailrace.json", copy)

    def close(self) -> None:
        for hold in self._holds.values():
            hold.end()

    def _serve(self, request: bytes) -> Iterator[bytes]:
        order: Order = unpack(request, Order, "an order for a backup")
        hold = self._begin(order) if order.step == "writes" else self._holds.get(order.id)
        answer = Answer()
        if hold is None or hold.ended.is_set():
            if order.step != "end":
                raise Unavailable("its part in the backup has ended")
        elif order.step == "writes":
            answer = hold.run(self._hold_writes)
        elif order.step == "work":
            answer = hold.run(self._hold_work)
        elif order.step == "copy":
            answer = hold.run(lambda _: self._copy_shard(hold.folder))
        elif order.step == "release":
            hold.release()
        elif order.step == "send":
            yield from archive(hold.folder)
            return
        else:
            hold.end()
        yield pack(answer)

    def _begin(self, order: Order) -> _Hold:
        def is_wanted() -> bool:
            members = self._peers.members.known()
            return any(m.alive and m.presence.token_hash == order.caller for m in members)

        with self._lock:
            holds = {id: hold for id, hold in self._holds.items() if not hold.ended.is_set()}
            if any(hold.in_force for hold in holds.values()):
                raise Unavailable("another backup is under way")
            self._holds = holds | {order.id: _Hold(self.folder / order.id, is_wanted)}
            return self._holds[order.id]

    def _hold_writes(self, held: ExitStack) -> Answer:
        """It comes first on all nodes, since a DELETE may wait for others to run its command."""
        held.enter_context(self._columnar.pausing_writes())
        return Answer()

    def _hold_work(self, held: ExitStack) -> Answer:
        accepted = held.enter_context(self._services.commands.holding())
        self._hold_tables(held)
        held.enter_context(self._services.definitions.pausing_queries())
        return Answer(accepted)

    def _hold_tables(self, held: ExitStack) -> None:
        """No block lands meanwhile, so the tables hold just what their offsets say."""
        held.enter_context(self._columnar.executor.keeping_definitions())
        held.enter_context(self._ingestion.changing())

    def _copy_shard(self, copy: Path) -> Answer:
        self._clustering.catch_up()
        self._copy(copy, lambda: None)
        read = self._ingestion.topics_read()
        return Answer(feeds=tuple(SavedFeed(table, topics) for table, topics in read.items()))

    def _copy(self, copy: Path, pinned: Callable[[], None]) -> None:
        """`pinned` is called once later changes can no longer reach the copy."""
        data, warehouse = self._services.config.node.data_dir, self._columnar.executor.warehouse
        for table in warehouse.catalog.tables.values():
            if table.id in warehouse.incomplete.damaged:
                raise Unavailable(f"the table {table.name} is damaged, so a backup would lack rows")
        with storing(copy), ExitStack() as opened:
            copy.mkdir(parents=True)
            databases = {
                name: opened.enter_context(closing(sqlite3.connect(data / name)))
                for name in _DATABASES
                if (data / name).exists()
            }
            for database in databases.values():
                # A transaction's first read fixes what it sees, while others write on.
                database.execute("BEGIN")
                database.execute("SELECT count(*) FROM sqlite_master").fetchall()
            freeze(warehouse.store, copy / "warehouse")
            pinned()
            for name, database in databases.items():
                (copy / name).parent.mkdir(exist_ok=True)
                with closing(sqlite3.connect(copy / name)) as target:
                    database.backup(target)
                database.rollback()


@contextmanager
def storing(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise Unavailable(f"cannot take a snapshot in {folder}: {error}") from None
