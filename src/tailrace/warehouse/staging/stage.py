"""Step 1: turns a block of rows into parts that nobody can see yet."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from tailrace.errors import BadRecord, LimitExceeded, TailraceError, Unavailable
from tailrace.warehouse.catalog.snapshot import Table
from tailrace.warehouse.catalog.unique import write_settings
from tailrace.warehouse.failures import ClickHouseError
from tailrace.warehouse.names import TableName, literal
from tailrace.warehouse.staging.graph import Graph, input_columns
from tailrace.warehouse.staging.landing import StagedPart, find_targets
from tailrace.warehouse.staging.loading import Loader, Rows, insert_rows
from tailrace.warehouse.staging.part_limits import PartLimits
from tailrace.warehouse.staging.screening import Screen
from tailrace.warehouse.staging.script import STAGING, Copies, Script, used_virtuals
from tailrace.warehouse.store import SettingValue, Store
from tailrace.warehouse.syntax.parser import Parser

_SETTINGS: dict[str, SettingValue] = {
    # The order of rows is the order of writes, which unique tables go by.
    "max_threads": 1,
    "max_insert_threads": 1,
    "insert_allow_materialized_columns": 1,
    # A block may be staged twice before it is committed once, and must not count as a duplicate.
    "deduplicate_insert": "disable",
    "deduplicate_insert_select": "disable",
    "async_insert": 0,
    "max_partitions_per_insert_block": 1000,
    "max_query_size": 1 << 26,
    "fsync_metadata": 0,
}
# Errors of the node or its disk, which no message has caused.
_NODE_FAULTS = re.compile(
    "CANNOT_(OPEN|CLOSE|FSYNC|FSTAT|STAT|SEEK|LINK|UNLINK|RMDIR|CREATE_(FILE|DIR)|ALLOCATE|SCHEDULE"
    "|(READ_FROM|WRITE_TO)_FILE).*|.*(SPACE|TIMEOUT|CANCELLED|ABORTED|DEADLOCK|CORRUPT|CHECKSUM).*"
    "|(STD|POCO|UNKNOWN)_EXCEPTION|SYSTEM_ERROR|(FILE|DIRECTORY)_DOESNT_EXIST|TABLE_IS_.*"
)
_MAX_REASON = 500


class TooLarge(BadRecord):
    """The block spans too many partitions. Its halves may not."""


def reset_staging(store: Store) -> None:
    """Discards whatever an earlier process staged."""
    with store.connect({"max_table_size_to_drop": 0}) as connection:
        connection.execute(f"DROP DATABASE IF EXISTS {STAGING} SYNC")
        connection.execute(f"CREATE DATABASE {STAGING}")


class Stage:
    """A private copy of a graph and of the table that takes its rejects. One thread uses it.

    A fault that rows may have caused raises `BadRecord`. Any other error is the node's own.
    """

    def __init__(
        self, store: Store, parser: Parser, graph: Graph, rejects: Table, shards: Sequence[int] = ()
    ) -> None:
        self._connection = store.connect({**_SETTINGS, **write_settings(graph.reached)})
        self._copies = Copies(self._connection, parser, shards)
        self.shards = shards
        self._store = store
        self._graph = graph
        self._parser = parser
        self._dirty = False
        try:
            self._script = Script(graph, self._copies, self._connection, parser)
            self._rejects = self._copies.on_disk(rejects.name)
            self._reject_columns = [name for name, _ in input_columns(rejects)]
            self._loader = Loader(
                self._connection, graph.source, self._script.entry.sql, used_virtuals(graph)
            )
            real = {target.name: target for target in find_targets(self._connection)}
            self._targets = {copy.name: real[name] for copy, name in self._copies.staged.items()}
            self._part_limits = PartLimits(self._connection, list(self._copies.staged.values()))
        except BaseException:
            self.close()
            raise
        self._written: set[str] = set()

    def write(self, rows: Rows, rejects: Rows | None) -> list[StagedPart]:
        """The parts stay until the next `write` or `clear`."""
        self.clear()
        self._part_limits.check()
        self._written = set(self._targets)
        with self._store.checking_writes():
            if rows.count:
                self._run(rows, trial=False)
            if rejects:
                try:
                    insert_rows(self._connection, self._rejects.sql, self._reject_columns, rejects)
                except BadRecord as error:
                    raise Unavailable(f"cannot store dead letters: {error}") from None
        found = self._connection.rows(
            f"SELECT table, path FROM system.parts WHERE database = {literal(STAGING)} "
            f"AND table IN ({', '.join(map(literal, self._targets))}) AND active AND rows > 0 "
            "ORDER BY table, min_block_number"
        )
        self._written = {table for table, _ in found}
        shard_of = {copy.name: shard for copy, shard in self._copies.shard_of.items()}
        return [StagedPart(self._targets[t], Path(path), shard_of.get(t)) for t, path in found]

    @property
    def copies(self) -> dict[TableName, TableName]:
        """For each stored table, the private one that holds what `write` has staged for it."""
        return {
            name: copy
            for copy, name in self._copies.staged.items()
            if copy not in self._copies.shard_of
        }

    def rank_after(self, sequence: int) -> None:
        self._copies.rank_after(sequence, self._graph)

    def last_sequence(self) -> int:
        return self._copies.last_sequence()

    def attempt(self, rows: Rows) -> None:
        """Runs rows through the views and stores nothing. With no rows, it runs every view."""
        self._run(rows, trial=True)

    def foresee(self, rows: Rows) -> dict[int, str]:
        """Why some of the rows, by their numbers, are certain to fail. Others may fail too."""
        if not self._screen:
            return {}
        self._load(rows)
        found = self._screen.failures()
        self._clear_memory()
        return found

    @cached_property
    def _screen(self) -> Screen:
        columns = [column.name for column in self._graph.source.all_columns]
        script = self._script
        return Screen(self._connection, self._parser, script.entry, columns, script.conversions)

    def clear(self) -> None:
        for copy in self._copies.staged:
            if copy.name in self._written:
                self._connection.execute(f"TRUNCATE TABLE {copy.sql}")
        self._written = set()

    def close(self) -> None:
        # Whatever is left goes at the next start.
        with suppress(TailraceError):
            self._copies.drop()
        self._connection.close()

    def _load(self, rows: Rows) -> None:
        self._clear_memory()
        self._dirty = True
        with _classifying_errors(""):
            self._loader.load(rows)

    def _run(self, rows: Rows, *, trial: bool) -> None:
        self._load(rows)
        filled = {self._script.entry}
        for step in self._script.steps:
            # A view that receives nothing does not run, or an aggregate would make a row of it.
            if step.reads in filled or not rows.count:
                with _classifying_errors(f"{step.subject}: "):
                    if self._connection.execute(step.sql(trial)).written_rows:
                        filled.add(step.into)
        self._clear_memory()

    def _clear_memory(self) -> None:
        if self._dirty:
            for copy in self._copies.memory:
                self._connection.execute(f"TRUNCATE TABLE {copy.sql}")
            self._dirty = False


@contextmanager
def _classifying_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except ClickHouseError as error:
        cause = re.split(r"[:,]? \(?(?:while executing|While executing|at row)", error.message)[0]
        reason = prefix + cause[:_MAX_REASON]
        if "Too many partitions" in cause:
            raise TooLarge(reason) from None
        if error.name == "MEMORY_LIMIT_EXCEEDED":
            raise LimitExceeded(reason) from None
        if isinstance(error, Unavailable) or _NODE_FAULTS.fullmatch(error.name):
            raise Unavailable(reason) from None
        raise BadRecord(reason) from None
