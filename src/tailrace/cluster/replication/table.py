"""A replica's table on this node's disk, and how much of its topic the table holds."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from tailrace.cluster.replication.entries import IncomingParts, discard_incoming
from tailrace.cluster.stored import LocalState, digest
from tailrace.errors import NotFound
from tailrace.warehouse.names import TableName, literal
from tailrace.warehouse.staging.landing import LinkedPart, Target, attach
from tailrace.warehouse.store import Connection, Store


class Applied(Struct, frozen=True):
    offset: int = 0
    """Every block and barrier before this is in the table, or in `pending`."""
    command: int = 0
    """The last command that changed the table, or was skipped."""
    lost: str = ""
    """Why it cannot follow its topic until it has copied a snapshot."""
    pending: tuple[str, ...] = ()
    replacing: bool = False
    """Whether `pending` is a snapshot, and the old rows have yet to go."""
    sequence: int = 0
    """The greatest of its blocks'."""


class LocalTable:
    """`lock` is held around whatever changes the table or `applied`, and to take a snapshot.

    `replaced` is called with its id once a snapshot has landed, before the table may be read.
    """

    def __init__(
        self,
        id: str,
        store: Store,
        state: LocalState,
        applied: Applied,
        replaced: Callable[[str], None],
    ) -> None:
        self.id = id
        self.applied = applied
        self.lock = threading.RLock()
        self._store = store
        self._state = state
        self._replaced = replaced
        self._was_emptied = False
        with store.connect() as connection:
            self.target = self._find(connection)

    def record(self, **changes: object) -> None:
        with self.lock:
            if (applied := replace(self.applied, **changes)) != self.applied:
                self._state.put(self.id, applied)
                self.applied = applied

    def incoming(self) -> IncomingParts:
        return IncomingParts(self.target.detached)

    def recover(self) -> None:
        """Lands what was recorded, and removes what had only partly arrived."""
        with self.lock:
            discard_incoming(self.target.detached, self.applied.pending)
            self.land()

    def land(self) -> None:
        """Attaches the pending parts. Safe to repeat."""
        with self.lock:
            if not self.applied.pending and not self.applied.replacing:
                return
            with self._store.connect({"max_table_size_to_drop": 0}) as connection:
                self.target = self._find(connection)
                if self.applied.replacing:
                    connection.execute(f"TRUNCATE TABLE {self.target.name.sql}")
                    self._was_emptied = True
                    self.record(replacing=False)
                for name in self.applied.pending:
                    attach(LinkedPart(self.target, name), connection)
            if self._was_emptied:
                self._replaced(self.id)
                self._was_emptied = False
            # This need not be stored, since a part that has landed is not attached again.
            self.applied = replace(self.applied, pending=())

    @contextmanager
    def frozen(self) -> Iterator[tuple[Applied, list[Path]]]:
        """Links to all its parts, oldest first, which merges leave alone."""
        with ExitStack() as stack:
            with self.lock, self._store.connect() as connection:
                self.land()
                applied, table = self.applied, self._find(connection).name
                folder = stack.enter_context(self._store.frozen([table]))
            parts = folder.glob("store/*/*/*_*")
            yield applied, sorted(filter(Path.is_dir, parts), key=_first_block)

    def _find(self, connection: Connection) -> Target:
        found = connection.rows(
            "SELECT database, name, data_paths[1] FROM system.tables "
            f"WHERE uuid = {literal(self.id)}"
        )
        for database, name, path in found:
            return Target(TableName(database, name), self.id, Path(path, "detached"))
        raise NotFound("the table has been dropped")


def structure_of(id: str, store: Store) -> str:
    """Equal for tables that can hold each other's parts, and that merge them alike."""
    with store.connect() as connection:
        [[database, name, *keys]] = connection.rows(
            "SELECT database, name, engine, partition_key, sorting_key FROM system.tables "
            f"WHERE uuid = {literal(id)}"
        )
        columns = connection.rows(
            "SELECT name, type, default_kind, default_expression FROM system.columns "
            f"WHERE database = {literal(database)} AND table = {literal(name)} ORDER BY name"
        )
    return digest(keys, columns)


def _first_block(part: Path) -> int:
    return int(part.name.split("_")[1])
