"""INSERT and DELETE on any replica: the rows become parts in private, and those are committed."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from tailrace.cluster.replication.commits import Destination, TableParts, commit
from tailrace.cluster.replication.positions import Positions
from tailrace.cluster.replication.replicas import Replicas
from tailrace.cluster.replication.transactions import Contended, InDoubt
from tailrace.errors import Fenced, TailraceError, Unavailable
from tailrace.warehouse.catalog import unique
from tailrace.warehouse.catalog.snapshot import Table
from tailrace.warehouse.execute import reading, writing
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.execute.results import Result
from tailrace.warehouse.names import TableName, literal
from tailrace.warehouse.staging.graph import Graph, graph_below
from tailrace.warehouse.staging.part_limits import PartLimits
from tailrace.warehouse.staging.script import STAGING, Copies
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree
from tailrace.warehouse.warehouse import Warehouse

T = TypeVar("T")

_TIMEOUT_SECONDS = 30.0
_MAX_IDLE = 8


class _Copy:
    """A private copy of a table and of all that its views write. Rows stream through it."""

    def __init__(self, warehouse: Warehouse, graph: Graph, shards: Sequence[int]) -> None:
        self.graph = graph
        self.catalog = warehouse.catalog
        self._connection = warehouse.store.connect({"fsync_metadata": 0, "max_query_size": 1 << 26})
        self.copies = Copies(self._connection, warehouse.parser, shards)
        try:
            self.source = self.copies.linked(graph)
            stored = list(self.copies.staged.values())
            self.part_limits = PartLimits(self._connection, stored) if stored else None
        except BaseException:
            self.close()
            raise

    def parts(self, copy: TableName) -> list[Path]:
        found = self._connection.rows(
            f"SELECT path FROM system.parts WHERE database = {literal(STAGING)} "
            f"AND table = {literal(copy.name)} AND active AND rows > 0 "
            "ORDER BY min_block_number"
        )
        return [Path(path) for (path,) in found]

    def clear(self) -> None:
        for copy in self.copies.staged:
            self._connection.execute(f"TRUNCATE TABLE {copy.sql}")

    def close(self) -> None:
        # Whatever is left goes at the next start.
        with suppress(TailraceError), closing(self._connection):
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
            into = copy.source
            tree["database"], tree["table"] = map(trees.identifier, into)
            settings = unique.write_settings(copy.graph.reached)
            trees.put_settings(tree, "settings_ast", settings)
            return writing.insert(context, tree, replace(table, name=into, inlet=None))

        return self._write(context, table.inlet or table.name, stage)

    def delete(self, context: Context, tree: Tree, table: Table) -> Result:
        """From a unique table, where a delete is a row."""

        def stage(copy: _Copy) -> Result:
            insert = unique.deletion(table, tree["predicate"], context.parser, copy.copies.lead)
            insert["database"], insert["table"] = map(trees.identifier, copy.source)
            reading.resolve_lasting(context, insert, reading.find_references(context, insert))
            return context.execute(insert)

        self._replicas.of(table.id).catch_up(_TIMEOUT_SECONDS)
        return self._write(context, table.name, stage)

    def _write(
        self, context: Context, source: TableName, stage: Callable[[_Copy], Result]
    ) -> Result:
        graph = graph_below(source, context.catalog)
        replicas = {t.name: self._replicas.of(t.id) for t in graph.stored + graph.routed}
        structures = {name: replica.structure for name, replica in replicas.items()}
        for replica in replicas.values() if graph.reads_its_targets else ():
            replica.catch_up(_TIMEOUT_SECONDS)
        with self._copy_of(graph) as copy:
            copies = copy.copies
            if copy.part_limits:
                copy.part_limits.check()
            earlier = _retrying(context, partial(self._replicas.last_sequence, graph))
            copies.rank_after(earlier or 0, graph)
            with self._warehouse.store.checking_writes():
                result = stage(copy)
            sequence = 0 if earlier is None else copies.last_sequence()
            staged = [
                (name, copies.shard_of.get(each), parts)
                for each, name in copies.staged.items()
                if (parts := copy.parts(each))
            ]

            def commit_staged() -> dict[Destination, int]:
                writes = []
                for name, shard, parts in staged:
                    to = self._replicas.destination(replicas[name].table.id, shard)
                    if to.structure != structures[name]:
                        why = (
                            "was altered while the rows were read"
                            if shard is None
                            else f"has other columns or keys on shard {shard}"
                        )
                        raise Unavailable(f"nothing was written: {name} {why}")
                    writes.append(TableParts(to, structures[name], parts, sequence))
                with self._replicas.producer() as producer:
                    return commit(producer, writes, self._positions)

            written = _retrying(context, commit_staged) if staged else {}
        for destination, offset in written.items():
            # The rows are committed, so an error would invite the client to write them twice.
            with suppress(Unavailable):
                destination.reach(offset, _TIMEOUT_SECONDS)
        return result

    @contextmanager
    def _copy_of(self, graph: Graph) -> Iterator[_Copy]:
        """Making a copy takes longer than a small insert, so the last few are kept."""
        shards = self._replicas.shards(graph)
        with self._lock:
            current = (c for c in self._idle if c.catalog is self._warehouse.catalog)
            found = next(
                (c for c in current if c.graph == graph and c.copies.shards == shards), None
            )
            self._idle = [other for other in self._idle if other is not found]
        copy = found or _Copy(self._warehouse, graph, shards)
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


def _retrying(context: Context, attempt: Callable[[], T]) -> T:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        context.run.check()
        try:
            return attempt()
        except InDoubt as error:
            message = f"the rows may have been written, all or none: {error.message}"
            raise Unavailable(message, hint="look for them before writing them again") from None
        except (Contended, Fenced) as error:
            if time.monotonic() > deadline:
                raise Unavailable(f"nothing was written: {error.message}") from None
        time.sleep(0.05)
