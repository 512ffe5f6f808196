"""INSERT and DELETE on any replica: the rows become parts in private, and those are committed."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import repeat
from pathlib import Path

from tailrace.cluster.replication.commits import TableParts, commit, last_sequence
from tailrace.cluster.replication.positions import Positions
from tailrace.cluster.replication.replica import Replica
from tailrace.cluster.replication.replicas import Replicas
from tailrace.cluster.replication.transactions import CLAIM_SECONDS, Contended, InDoubt
from tailrace.errors import Fenced, TailraceError, Unavailable
from tailrace.warehouse.catalog import unique
from tailrace.warehouse.catalog.snapshot import Table
from tailrace.warehouse.execute import reading, writing
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.execute.results import Result
from tailrace.warehouse.names import TableName, literal
from tailrace.warehouse.staging.graph import Graph, graph_below, is_stored
from tailrace.warehouse.staging.part_limits import PartLimits
from tailrace.warehouse.staging.script import STAGING, Copies
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree
from tailrace.warehouse.warehouse import Warehouse

_TIMEOUT_SECONDS = 30.0
_MAX_IDLE = 8


class _Copy:
    """A private copy of a table and of all that its views write. Rows stream through it."""

    def __init__(self, warehouse: Warehouse, graph: Graph) -> None:
        self.graph = graph
        self.catalog = warehouse.catalog
        self._connection = warehouse.store.connect({"fsync_metadata": 0, "max_query_size": 1 << 26})
        self.copies = copies = Copies(self._connection)
        self._views: list[TableName] = []
        try:
            self.names = {
                name: copies.on_disk(name) if is_stored(table) else copies.discarding(name)
                for name, table in graph.tables.items()
            }
            for view in graph.views:
                self._views.append(name := TableName(STAGING, secrets.token_hex(12)))
                select = warehouse.parser.format(view.reading(self.names[view.source]))
                self._connection.execute(
                    f"CREATE MATERIALIZED VIEW {name.sql} TO {self.names[view.target].sql} "
                    f"AS {select}"
                )
            self.part_limits = PartLimits(self._connection, [table.name for table in graph.stored])
        except BaseException:
            self.close()
            raise

    def parts(self, table: Table) -> list[Path]:
        found = self._connection.rows(
            f"SELECT path FROM system.parts WHERE database = {literal(STAGING)} "
            f"AND table = {literal(self.names[table.name].name)} AND active AND rows > 0 "
            "ORDER BY min_block_number"
        )
        return [Path(path) for (path,) in found]

    def clear(self) -> None:
        for copy in self.copies.staged:
            self._connection.execute(f"TRUNCATE TABLE {copy.sql}")

    def close(self) -> None:
        # Whatever is left goes at the next start.
        with suppress(TailraceError), closing(self._connection):
            for view in self._views:
                self._connection.execute(f"DROP TABLE IF EXISTS {view.sql} SYNC")
            self.copies.drop()


class Inserts:
    """Thread-safe. A write is visible on this replica when it returns."""

    def __init__(self, warehouse: Warehouse, replicas: Replicas, positions: Positions) -> None:
        self._warehouse = warehouse
        self._replicas = replicas
        self._positions = positions
        self._lock = threading.Lock()
        self._idle: list[_Copy] = []

    def insert(self, context: Context, tree: Tree, table: Table) -> Result:
        def stage(copy: _Copy) -> Result:
            into = copy.names[copy.graph.source.name]
            tree["database"], tree["table"] = map(trees.identifier, into)
            settings = unique.write_settings(list(copy.graph.tables.values()))
            trees.put_settings(tree, "settings_ast", settings)
            return writing.insert(context, tree, replace(table, name=into, inlet=None))

        return self._write(context, table.inlet or table.name, stage)

    def delete(self, context: Context, tree: Tree, table: Table) -> Result:
        """From a unique table, where a delete is a row."""

        def stage(copy: _Copy) -> Result:
            insert = unique.deletion(table, tree["predicate"], context.parser, copy.copies.lead)
            insert["database"], insert["table"] = map(trees.identifier, copy.names[table.name])
            reading.resolve_lasting(context, insert, reading.find_references(context, insert))
            return context.execute(insert)

        self._replicas.of(table.id).catch_up(_TIMEOUT_SECONDS)
        return self._write(context, table.name, stage)

    def _write(
        self, context: Context, source: TableName, stage: Callable[[_Copy], Result]
    ) -> Result:
        graph = graph_below(source, context.catalog)
        replicas = [self._replicas.of(table.id) for table in graph.stored]
        structures = [replica.structure for replica in replicas]
        for replica in replicas if graph.reads_its_targets else ():
            replica.catch_up(_TIMEOUT_SECONDS)
        with self._copy_of(graph) as copy:
            copy.part_limits.check()
            if ranked := [self._replicas.of(table.id) for table in graph.stored if table.unique]:
                copy.copies.rank_after(self._last_sequence(context, ranked), graph)
            result = stage(copy)
            sequence = repeat(copy.copies.last_sequence() if ranked else 0)
            writes = map(TableParts, replicas, structures, map(copy.parts, graph.stored), sequence)
            written = self._commit(context, [write for write in writes if write.parts])
        for replica, offset in written.items():
            # The rows are committed, so an error would invite the client to write them twice.
            with suppress(Unavailable):
                replica.reach(offset, _TIMEOUT_SECONDS)
        return result

    def _last_sequence(self, context: Context, replicas: list[Replica]) -> int:
        letters = self._replicas.of(self._replicas.dead_letters_id)
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while True:
            context.run.check()
            try:
                return last_sequence(replicas, letters, CLAIM_SECONDS)
            except Contended as error:
                if time.monotonic() > deadline:
                    raise Unavailable(f"nothing was written: {error.message}") from None
            time.sleep(0.05)

    def _commit(self, context: Context, writes: list[TableParts]) -> dict[Replica, int]:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while writes:
            context.run.check()
            try:
                with self._replicas.producer() as producer:
                    return commit(producer, writes, self._positions)
            except InDoubt as error:
                message = f"the rows may have been written, all or none: {error.message}"
                raise Unavailable(message, hint="look for them before writing them again") from None
            except (Contended, Fenced) as error:
                altered = any(write.structure != write.replica.structure for write in writes)
                if altered or time.monotonic() > deadline:
                    raise Unavailable(f"nothing was written: {error.message}") from None
            time.sleep(0.05)
        return {}

    @contextmanager
    def _copy_of(self, graph: Graph) -> Iterator[_Copy]:
        """Making a copy takes longer than a small insert, so the last few are kept."""
        with self._lock:
            catalog = self._warehouse.catalog
            found = next((c for c in self._idle if c.catalog is catalog and c.graph == graph), None)
            self._idle = [other for other in self._idle if other is not found]
        copy = found or _Copy(self._warehouse, graph)
        try:
            yield copy
        except BaseException:
            copy.close()
            raise
        self._keep(copy)

    def _keep(self, copy: _Copy) -> None:
        try:
            copy.clear()
        except TailraceError:
            copy.close()
            return
        with self._lock:
            idle = [*self._idle, copy]
            self._idle = [c for c in idle[-_MAX_IDLE:] if c.catalog is self._warehouse.catalog]
            spent = [other for other in idle if other not in self._idle]
        for other in spent:
            other.close()
